"""Joins the components to the actions. The events are private, and pass Gradio's raw JSON."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from html import escape
from typing import Any
from weakref import WeakValueDictionary

import gradio as gr
from cachetools import TTLCache

from ui.compare import evidence, settings
from ui.compare.actions import composer, editor
from ui.compare.actions.buttons import BESIDE_THE_EDITOR, CLICKS, open_run
from ui.compare.actions.tab import Click, Tab
from ui.compare.chat import Chat, Turns
from ui.compare.editing import Typed
from ui.compare.frames import Frame, Screen
from ui.compare.layout import EDITOR, SETTINGS, Layout
from ui.compare.uploads import Uploads
from ui.compare.visibility import about_backends
from ui.i18n import speak, translated
from ui.identity import message_for, spend_gpu_quota_of, viewer_of
from ui.page import INTERNAL, handler, in_browser
from ui.rendering import render
from vlmdiff.errors import InputError, VlmdiffError
from vlmdiff.examples.catalog import EXAMPLES
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.runs.runner import Runner
from vlmdiff.sentences import say

Values = Mapping[str, Any]
Step = Callable[[Values, gr.Request, gr.EventData], Awaitable[Values]]
_RAW: dict[str, Any] = {"preprocess": False, "postprocess": False, **INTERNAL}
"""Gradio's own processing trims text, copies files to its cache, and takes a thread for each component."""
_KEPT = ("chat", "composer", "text_form", *EDITOR, *SETTINGS)
_DOUBLE_CLICK_SECONDS = 5
_SCRIPT = "compare/page.js"
_SECONDS_WHILE_STARTING, _SECONDS_WHEN_READY = 2, 30


class _Watch:
    latest: object


class Events:
    def __init__(self, runner: Runner, uploads: Uploads, notice: str, page: Layout) -> None:
        self._runner, self._uploads, self._notice, self._page = runner, uploads, notice, page
        self._watches: WeakValueDictionary[str | None, _Watch] = WeakValueDictionary()
        self._taken: TTLCache[tuple[str | None, str], bool] = TTLCache(10_000, _DOUBLE_CLICK_SECONDS)

    def attach(self, blocks: gr.Blocks) -> None:
        self._attach_actions()
        self._attach_views()
        page, everything = self._page, (*_KEPT, "editor", "problem", "notice", "examples")
        kept = [page[name] for name in _KEPT]
        arrive = in_browser(_SCRIPT, "arrive")
        load = self._on("load", blocks.load, self._load, ("kept", "link"), everything, arrive)
        for ended in (load.success, load.failure):
            ended(None, js=in_browser(_SCRIPT, "showControls"))
        for section in page.sections:
            self._in_browser([blocks.load], "folded", [], section)
        keep = f"(...values) => ({in_browser(_SCRIPT, 'keep')})({json.dumps(_KEPT)}, values)"
        gr.on([part.change for part in kept], None, kept, None, js=keep, show_progress="hidden")
        self._in_browser([blocks.load], "openIfWide", [page["engines"]], page["sidebar"])
        self._in_browser([page["open_settings"].click], "opened", [], page["sidebar"])
        pasted = [page["paste_request"].click, page["compare_pasted"].click]
        self._in_browser(pasted, "closeIfNarrow", [], page["sidebar"])

    def _attach_actions(self) -> None:
        page, given = self._page, ("chat", "composer", *EDITOR, *SETTINGS)
        everything = ("chat", "problem", "sent", "editor", "request", *EDITOR, *SETTINGS)
        lean = ("chat", "problem", "sent", "pasted")  # An output that is left alone still takes time.
        self._on(
            "send", page["composer"].submit, self._doing(composer.send), ("chat", "composer", *SETTINGS), lean
        )
        self._in_browser([page["sent"].change], "removeSent", [page["sent"]], None)
        self._on("stop", page["composer"].stop, self._doing(composer.stop_all), ("chat",), lean)
        self._on("click", page["verdict"].click, self._clicked, given, everything)
        self._on(
            "example", page["examples"].click, self._doing(composer.example), (*given, "examples"), everything
        )
        editing = (editor.save, editor.save_and_run, editor.insert, editor.delete, editor.cancel)
        for action in (composer.add, composer.reset, composer.compare_pasted, *editing):
            self._on(action.__name__, page[action.__name__].click, self._doing(action), given, everything)
        self._on("new", page["new"].click, self._doing(editor.close, composer.new), given, everything)
        pasting = self._doing(editor.close, composer.paste_request)
        self._on("paste_request", page["paste_request"].click, pasting, (*given, "request"), everything)

    def _attach_views(self) -> None:
        page = self._page
        redraw = [page["chat"].change, page["engines"].input, page["text_form"].input]
        watch = gr.on(
            redraw,
            handler(self._watch),
            [page[name] for name in ("chat", "engines", "text_form")],
            [page["verdict"], page["on_show"], page["pictures"], *page.chatbots],
            api_name="watch",
            js=in_browser(_SCRIPT, "showAddress"),
            trigger_mode="multiple",
            **_RAW,
        )
        watch.failure(None, page["chat"], page["chat"], js=in_browser(_SCRIPT, "tryAgain"))
        shown = [page["on_show"].change, page["panel"].change, page["tile"].input]
        self._on("evidence", shown, self._evidence, ("on_show", "panel", "tile"), evidence.OUTPUTS, last=True)
        self._in_browser([page["verdict"].select], "clickedPanel", [], page["panel"])
        typed = [name for name in settings.NAMES if hasattr(page[name], "blur")]
        checks = [page["problem"].change, *(page[name].blur for name in typed)]
        self._on("check", checks, self._check, settings.NAMES, (*typed, "more"), last=True)
        summary = f"(...values) => ({in_browser(_SCRIPT, 'changed')})({json.dumps(page.defaults)}, values)"
        fields = [page[name] for name in page.defaults]
        gr.on(
            [field.change for field in fields],
            None,
            fields,
            page["changed"],
            js=summary,
            show_progress="hidden",
        )
        self._on("states", page["timer"].tick, self._states, (), ("states", "timer"))

    def _on(
        self,
        name: str,
        triggers: Any,
        step: Step,
        inputs: Sequence[str],
        outputs: Sequence[str],
        js: str | None = None,
        last: bool = False,
    ) -> Any:
        async def event(request: gr.Request, data: gr.EventData, *values: Any) -> list[Any]:
            viewer_of(request, "compare")
            speak(request)
            given = dict(zip(inputs, values, strict=True))
            changes = _without_echoes(await step(given, request, data), given)
            return [changes.get(output, gr.skip()) for output in outputs]

        return gr.on(
            triggers,
            handler(event),
            [self._page[one] for one in inputs],
            [self._page[one] for one in outputs],
            api_name=name,
            js=js or (in_browser(_SCRIPT, "withoutFileReferences") if "composer" in inputs else None),
            trigger_mode="always_last" if last else "once",
            **_RAW,
        )

    def _in_browser(self, triggers: list[Any], function: str, inputs: list[Any], output: Any) -> None:
        gr.on(triggers, None, inputs, output, js=in_browser(_SCRIPT, function), show_progress="hidden")

    def _doing(self, *actions: Callable[[Tab], Awaitable[None]]) -> Step:
        async def step(given: Values, request: gr.Request, _: gr.EventData) -> Values:
            spend_gpu_quota_of(request)  # An event runs in a task of the queue, not of its request.
            tab = Tab(self._runner, self._uploads, request, given)
            key = (request.session_hash, tab.chat.step)
            if tab.chat.step and key in self._taken:
                return {}
            self._taken[key] = True
            try:
                for action in actions:
                    await action(tab)
            except VlmdiffError as error:
                self._taken.pop(key, None)
                return _problem(message_for(request, error))
            except BaseException:
                self._taken.pop(key, None)
                raise
            return _outcome(tab)

        return step

    async def _clicked(self, given: Values, request: gr.Request, data: gr.EventData) -> Values:
        async def act(tab: Tab) -> None:
            click = Click.parse(getattr(data, "click", None), say("The click"))
            if click.action not in CLICKS:
                raise InputError(say("There is no such page or event."))
            if CLICKS[click.action] not in BESIDE_THE_EDITOR:
                await editor.close(tab)
            await CLICKS[click.action](tab, click)

        return await self._doing(act)(given, request, data)

    async def _load(self, given: Values, request: gr.Request, _: gr.EventData) -> Values:
        """What the browser kept, and then the run that the address names."""
        viewer, kept = viewer_of(request), load_json(str(given["kept"] or "[]"), say("The draft"))
        values = (
            dict(zip(_KEPT, kept, strict=True)) if isinstance(kept, list) and len(kept) == len(_KEPT) else {}
        )
        if not Chat.read(values.get("chat"), viewer.name):
            values = {name: self._page[name].value for name in _KEPT}
        boxes = {name: Typed.read(values[name]).shown() for name in ("composer", "edited")}
        tab, problem = Tab(self._runner, self._uploads, request, values), {}
        configured = self._runner.pool.backends
        tab.show_engines([n for n in values["engines"] if n in configured or tab.chat.turns.run])
        if (turns := tab.chat.turns).run and not turns.unsent and not await tab.last_run():
            # It was deleted with its answers and images, so no message could follow its turns.
            tab.chat = tab.chat.replace(turns=turns.replace(unsent=True)).leaving_for(Turns())
        if given["link"] and given["link"] != tab.chat.turns.run:
            try:
                await editor.close(tab)
                await open_run(tab, Click(action="open", run=str(given["link"])))
            except VlmdiffError as error:
                problem = _problem(message_for(request, error))
        titles = gr.update(sample_labels=[translated(example.title) for example in EXAMPLES])
        notice = render("compare/notice.html", notice=about_backends(self._runner.pool, viewer, self._notice))
        return {**values, **boxes, **_outcome(tab), **problem, "notice": notice, "examples": titles}

    async def _watch(
        self, text: Any, engines: Any, text_form: Any, request: gr.Request
    ) -> AsyncIterator[Frame]:
        viewer, columns, sent = viewer_of(request, "compare"), len(self._page.chatbots), None
        chat = Chat.read(text, viewer.name) or Chat(viewer=viewer.name)
        watch = self._watches.setdefault(request.session_hash, _Watch())
        watch.latest = mine = object()
        names = list(map(str, engines)) if isinstance(engines, list) else []
        speak(request)
        screen = Screen(self._runner, viewer, chat, names, str(text_form), columns)
        async with aclosing(screen.frames()) as frames:  # type: ignore[type-var]
            async for frame in frames:
                if watch.latest is not mine:  # Gradio sends an event's last frame again as it ends.
                    yield [gr.skip() for _ in frame]
                    return
                if frame != sent:
                    yield list(sent := frame)
                    speak(request)

    async def _evidence(self, given: Values, request: gr.Request, _: gr.EventData) -> Values:
        return await evidence.evidence(self._runner, viewer_of(request), given)

    async def _check(self, given: Values, *_: Any) -> Values:
        wrong = settings.problems(given)
        changes = {
            name: gr.update(info=escape(wrong.get(name, "")), elem_classes=["wrong"] * (name in wrong))
            for name in settings.NAMES
        }
        return changes | ({"more": gr.update(open=True)} if wrong.keys() - {"max_tokens", "samples"} else {})

    async def _states(self, _given: Values, request: gr.Request, _: gr.EventData) -> Values:
        pool, viewer = self._runner.pool, viewer_of(request)
        states = {name: one.backend.status() for name, one in pool.backends.items()}
        states = {n: s.replace(detail=about_backends(pool, viewer, s.detail)) for n, s in states.items()}
        starting = any(status.state in ("installing", "starting") for status in states.values())
        seconds = _SECONDS_WHILE_STARTING if starting else _SECONDS_WHEN_READY
        return {"states": render("compare/states.html", states=states), "timer": seconds}


def _without_echoes(changes: Values, given: Values) -> Values:
    """A value that went back as it came would replace what the person has entered since."""
    news = dict(changes)
    for name in changes.keys() & given.keys():
        change, sent = changes[name], given[name]
        if change == sent:
            del news[name]
        elif isinstance(change, dict) and change.get("__type__") == "update":
            news[name] = {key: value for key, value in change.items() if (key, value) != ("value", sent)}
    return news


def _outcome(tab: Tab) -> dict[str, Any]:
    shown = gr.update(visible=tab.chat.editing is not None)
    return {**tab.changes, "chat": tab.chat.written(), "problem": "", "editor": shown}


def _problem(message: str) -> dict[str, Any]:
    sentence = escape(translated(message))
    return {"problem": f'<div class="vd"><p class="vd-error" role="alert" data-error>{sentence}</p></div>'}
