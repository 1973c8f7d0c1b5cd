"""One event's view of a tab, and the steps that its actions share."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import gradio as gr

from ui.compare import settings
from ui.compare.chat import (
    Chat,
    Messages,
    Turns,
    answer_in,
    paste_digests,
    turns_of,
    wanted,
    with_one_history,
    with_system,
    without_system,
)
from ui.compare.editing import Typed
from ui.compare.layout import SETTINGS
from ui.compare.uploads import Uploads
from ui.compare.visibility import ancestry, is_under_way, run_if_visible, visible_run
from ui.i18n import _
from ui.identity import allowance_of, viewer_of
from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.inputs.media import MediaPart
from vlmdiff.runs.reruns import carried_over
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import PASTED_COLUMN, Column, Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import say
from vlmdiff.values import Value


class Click(Value):
    """The `data-` attributes of a button in a message or in the verdict."""

    action: str
    run: str = ""
    column: str = ""
    index: int = 0


class Tab:
    def __init__(
        self, runner: Runner, uploads: Uploads, request: gr.Request, given: Mapping[str, Any]
    ) -> None:
        self.runner, self.uploads, self.given = runner, uploads, given
        self.viewer, self.allowance = viewer_of(request, "compare"), allowance_of(request)
        self.chat = Chat.read(given.get("chat"), self.viewer.name) or Chat(viewer=self.viewer.name)
        self.changes: dict[str, Any] = {}

    async def run(self, click: Click) -> Run:
        return await visible_run(self.runner, self.viewer, click.run)

    async def run_if_any(self, run_id: str | None) -> Run | None:
        return await run_if_visible(self.runner, self.viewer, run_id)

    async def last_run(self) -> Run | None:
        """None if it was deleted. The conversation can still be run."""
        return await self.run_if_any(self.chat.turns.run)

    async def media(self, typed: Typed) -> list[MediaPart]:
        return await asyncio.to_thread(self.uploads.parts, self.viewer, typed.files) if typed.files else []

    def system(self) -> str | None:
        text = str(self.given["system"] or "")
        return text if text or self.given["empty_system"] else None

    def messages(self) -> Messages:
        return with_system(self.chat.turns.messages, self.system())

    def show_messages(self, messages: Messages) -> None:
        self.chat = self.chat.with_messages(messages)
        self.changes |= system_fields(messages)

    def set_aside(self, turns: Turns | None = None) -> None:
        self.chat = self.chat.replace(aside=(*self.chat.aside[-10:], turns or self.chat.turns))

    def answer(self, last: Run | None) -> Message | None:
        turns = self.chat.turns
        if not last or without_system(last.request.conversation.messages) != without_system(turns.messages):
            return None
        if last.state == "running":
            raise InputError(_("The engines are still answering. Wait, or press Stop."))
        return answer_in(last, turns.follow, bool(self.given["each_its_own"]))

    async def start(
        self,
        messages: Messages,
        parent: Run | None,
        only_if_changed: bool = False,
        set_aside: Turns | None = None,
    ) -> None:
        if missing := wanted(messages):
            raise InputError(ask_for(missing))
        decoding, samples = settings.read(self.given)
        if not self.given["each_its_own"]:
            messages = with_one_history(messages)
        conversation, blobs = await asyncio.to_thread(self.uploads.resolve, self.viewer, messages)
        columns = await self._columns(conversation, parent)
        asked = Request(conversation=conversation, decoding=decoding, columns=columns, samples=samples)
        if only_if_changed and parent and asked == parent.request and parent.answered:
            return
        if parent and parent.state == "running":
            raise InputError(_("The engines are still answering. Wait, or press Stop."))
        origin = self._origin(parent, asked)
        run = await self.runner.start(asked, blobs, origin, notes=self.chat.turns.notes)
        if set_aside:
            self.set_aside(set_aside)
        self._go_on_to(run, parent)

    def _go_on_to(self, run: Run, parent: Run | None) -> None:
        same_turn = without_system(run.request.conversation.messages) == without_system(
            self.chat.turns.messages
        )
        moved = self.chat.moved_to(
            turns_of(run).replace(follow=self.chat.turns.follow if same_turn else None)
        )
        moved = moved.replace(pasted_for=_pasted_for(run))
        ended = parent.id if parent and not is_under_way(parent) else None
        self.chat = moved.replace(left=tuple(run_id for run_id in moved.left if run_id != ended))

    async def _columns(self, conversation: Conversation, parent: Run | None) -> tuple[Column, ...]:
        """A column keeps its fixes and its planted fault from the last run that it was in."""
        names, pasted = self.given["engines"], str(self.given["pasted"] or "")
        if not (names and isinstance(names, list)):
            raise InputError(say("Pick at least one engine."))
        kept: dict[str, Column] = {}
        async for run in ancestry(self.runner, self.viewer, parent):
            kept |= {name: one for name, one in carried_over(run, conversation).items() if name not in kept}
            if all(str(name) in kept for name in names):
                break
        order = dict.fromkeys(map(str, (*kept, *self.runner.pool.backends, *names)))
        columns = [kept.get(name) or self.runner.pool.columns([name])[0] for name in order if name in names]
        if self.paste_was_judged() and paste_digests(pasted, conversation.messages) != self.chat.pasted_for:
            pasted = self.changes["pasted"] = ""  # It answers another question.
        if pasted:
            columns.append(Column.parse({"name": PASTED_COLUMN, "pasted": pasted}, say("The paste")))
        return tuple(columns)

    def paste_was_judged(self) -> bool:
        judged, pasted = self.chat.pasted_for, str(self.given["pasted"] or "")
        return judged is not None and paste_digests(pasted, ())[0] == judged[0]

    def _origin(self, parent: Run | None, asked: Request) -> Origin:
        planted = any(column.planted for column in asked.columns)
        example = parent.origin.example if parent and planted else None
        return Origin(author=self.viewer.name, parent_id=parent.id if parent else None, example=example)

    async def rerun(self, run: Run, changed: Callable[[Run], Request]) -> None:
        blobs = await asyncio.to_thread(self.runner.store.blobs, run.blob_names())
        asked = changed(run)
        again = await self.runner.start(asked, blobs, self._origin(run, asked))
        if run.id != self.chat.turns.run or self.chat.turns.unsent:
            self.set_aside()
        self._show_settings(again)
        self._go_on_to(again, run)

    def open(self, run: Run) -> None:
        self._show_settings(run)
        self.chat = self.chat.leaving_for(turns_of(run)).replace(pasted_for=_pasted_for(run))

    def _show_settings(self, run: Run) -> None:
        request, engines = run.request, [column.name for column in run.request.columns if column.backend]
        theirs = settings.as_fields(request.decoding, request.samples) | {"pasted": _pasted_in(run)}
        theirs |= system_fields(request.conversation.messages) | {"engines": engines}
        if any(message.by_column for message in request.conversation.messages):
            theirs["each_its_own"] = True
        own = self.own_settings()
        borrowed = {name: (own[name], value) for name, value in theirs.items() if value != own[name]}
        self.chat = self.chat.replace(borrowed=borrowed)
        self.changes |= theirs
        self.show_engines(engines)

    def own_settings(self) -> dict[str, Any]:
        """Without what a run put in the form. What the person has changed since is their own."""
        own = {name: self.given[name] for name in SETTINGS} | (
            {"pasted": ""} if self.paste_was_judged() else {}
        )
        return own | {
            name: before
            for name, (before, lent) in self.chat.borrowed.items()
            if name in own and self.given[name] == lent
        }

    def show_engines(self, ticked: list[str]) -> None:
        """An example has columns of its own, beside the configured ones."""
        names = dict.fromkeys((*self.runner.pool.backends, *ticked))
        self.changes["engines"] = gr.update(choices=[(name, name) for name in names], value=ticked)


def ask_for(missing: list[MediaPart]) -> str:
    return _(
        "vlmdiff never fetches a URL or opens a path. Attach {files} below, with no text, and send.",
        files=", ".join(part.name or _("the image") for part in missing),
    )


def _pasted_for(run: Run) -> tuple[str, str] | None:
    return paste_digests(pasted, run.request.conversation.messages) if (pasted := _pasted_in(run)) else None


def _pasted_in(run: Run) -> str:
    return next((column.pasted for column in run.request.columns if column.pasted), "")


def system_fields(messages: Messages) -> dict[str, Any]:
    system = Conversation(messages=messages).system
    return {"system": system or "", "empty_system": system == ""}
