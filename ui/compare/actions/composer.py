"""The composer, the toolbar and the examples."""

import asyncio
import json
from typing import Any

from ui.compare import editing, settings
from ui.compare.actions.tab import Tab, ask_for, system_fields
from ui.compare.chat import (
    WANTED_NAME,
    Messages,
    Turns,
    wanted,
    without_system,
    written,
)
from ui.compare.editing import Typed
from ui.compare.visibility import is_under_way
from ui.i18n import _
from vlmdiff.errors import InputError
from vlmdiff.examples.catalog import example_request
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.openai_format import WANTED, parse_body
from vlmdiff.inputs.pasted import load_request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import edited, say


async def send(tab: Tab) -> None:
    typed, messages = Typed.read(tab.given["composer"]), tab.messages()
    last = await tab.last_run()
    media = await tab.media(typed)
    if missing := wanted(messages):
        if typed.text or len(media) != len(missing):
            raise InputError(ask_for(missing))
        await tab.start(editing.filled(messages, media), last)
    elif typed.text or media:
        messages = (*_answered(tab, messages, last), written("user", typed.text, tuple(media)))
        await tab.start(messages, last)
    elif messages or last:
        await tab.start(messages, last, only_if_changed=True)
    tab.changes["sent"] = _sent(tab, typed)


async def compare_pasted(tab: Tab) -> None:
    """With the last turn. Only the first question of a conversation is taken from the composer."""
    typed, messages = Typed.read(tab.given["composer"]), tab.messages()
    if not tab.given["pasted"]:
        raise InputError(_("Paste the answer first."))
    if without_system(messages):
        tab.chat = tab.chat.replace(
            pasted_for=None
        )  # It is meant for this turn, whichever it was for before.
        await tab.start(messages, await tab.last_run())
    elif typed.text or typed.files:
        await send(tab)
    else:
        raise InputError(_("Write the question that it answers in the message box, with its images."))


async def add(tab: Tab) -> None:
    """For a few-shot prompt: a question, or the answer to one that has none."""
    typed, messages, last = Typed.read(tab.given["composer"]), tab.messages(), await tab.last_run()
    if not (typed.text or typed.files):
        raise InputError(_("Write the turn first."))
    answer = tab.answer(last)
    role = "assistant" if messages and messages[-1].role in ("user", "tool") and not answer else "user"
    added = written(role, typed.text, tuple(await tab.media(typed)))
    tab.show_messages((*messages, *filter(None, [answer]), added))
    tab.changes["sent"] = _sent(tab, typed)


async def new(tab: Tab) -> None:
    own, configured = tab.own_settings(), list(tab.runner.pool.backends)
    tab.changes |= own
    tab.show_engines([name for name in configured if name in own["engines"]] or configured)
    tab.chat = tab.chat.leaving_for(Turns()).replace(borrowed={}, pasted_for=None)


async def reset(tab: Tab) -> None:
    tab.changes |= settings.as_fields(Decoding())


async def paste_request(tab: Tab) -> None:
    text, limits = str(tab.given["request"] or ""), tab.runner.pool.config.limits
    if not text.strip():
        raise InputError(say("Paste a chat-completions request first: its JSON, a curl command or Python."))

    def parse() -> tuple[Turns, dict[str, Any]]:
        body = parse_body(load_request(text.encode(errors="replace")), limits, lambda _: WANTED)
        body.blobs.pop(WANTED_NAME, None)
        with tab.allowance.upload(sum(map(len, body.blobs.values()))):
            tab.runner.store.add_upload(tab.viewer.name, body.blobs)
        notes = tuple(edited(note, lambda words: words[:2000]) for note in body.notes[:5])
        turns = Turns(messages=body.conversation.messages, unsent=True, notes=notes)
        return turns, settings.as_fields(body.decoding, body.samples)

    turns, fields = await asyncio.to_thread(parse)
    await new(tab)
    tab.chat = tab.chat.replace(turns=turns)
    tab.changes |= fields | system_fields(turns.messages) | {"request": ""}  # it may hold a key


async def example(tab: Tab) -> None:
    index = tab.given["examples"]
    index = index if isinstance(index, int) else -1
    title, asked, blobs = await asyncio.to_thread(example_request, index, tab.runner.pool)
    origin, admit = Origin(author=tab.viewer.name, example=title), tab.allowance.diagnosis
    tab.open(await tab.runner.start(asked, blobs, origin, "full", admissions=[admit]))


async def stop_all(tab: Tab) -> None:
    for run_id in dict.fromkeys((tab.chat.turns.run, tab.chat.shown)):
        if (run := await tab.run_if_any(run_id)) and is_under_way(run):
            await tab.runner.cancel(run.id)


def _answered(tab: Tab, messages: Messages, last: Run | None) -> Messages:
    if answer := tab.answer(last):
        return (*messages, answer)
    if messages and messages[-1].role == "user":
        raise InputError(
            _(
                "The last turn has no answer. Empty this message and send to run it, or write its answer "
                "and press Add without sending."
            )
        )
    return messages


def _sent(tab: Tab, typed: Typed) -> str:
    """For the browser to take out of the composer, where the person may have typed on."""
    return json.dumps({"text": typed.text, "files": len(typed.files), "step": tab.chat.step})
