"""A conversation as each engine's Chatbot shows it: every turn, with the answer that the engine gave."""

from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any

from ui.compare.chat import WANTED_NAME, Messages, Turns, with_one_history, without_system
from ui.compare.visibility import ancestry, run_if_visible
from ui.rendering import macros
from ui.run.answers import can_ask_again
from ui.run.text import shown_as
from vlmdiff.auth.viewer import Viewer
from vlmdiff.diff.alignment import first_difference
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Result, Run

Bubble = dict[str, Any]


async def runs_of(runner: Runner, viewer: Viewer, turns: Turns) -> dict[int, Run]:
    """The latest run that answered each start of the conversation, by its count of messages."""
    messages, found = with_one_history(without_system(turns.messages)), dict[int, Run]()
    answered = [at for at, message in enumerate(messages) if message.role == "assistant" and at]
    async for run in ancestry(runner, viewer, await run_if_visible(runner, viewer, turns.run)):
        asked = with_one_history(without_system(run.request.conversation.messages))
        at = len(asked)
        if asked == messages[:at] and (at == len(messages) or _source(run, messages[at]) is not None):
            found.setdefault(at, run)
        if all(at in found or at > len(asked) for at in answered) and (found or not answered):
            break
    return dict(sorted(found.items()))


def _source(run: Run, message: Message) -> list[str] | None:
    """The columns whose answer this message is, or None if somebody wrote it."""
    names = [result.backend for result in run.results if result.text == message.text]
    return names if names and message.role == "assistant" else None


class Transcript:
    """Only a run that has changed is drawn again."""

    def __init__(self, turns: Turns, engines: Sequence[str], text_form: str, most_columns: int) -> None:
        self._turns, self._engines, self._most = turns, engines, most_columns
        self._messages: Messages = without_system(turns.messages)
        self._show, self._draw = shown_as(text_form), macros("compare/messages.html")
        self._as_written = shown_as("spaces" if text_form == "spaces" else "raw")
        media = Conversation(messages=turns.messages).media()
        self._media = {part.sha256: part for part in media if part.sha256 != WANTED_NAME}
        self._numbers = {name: number for number, name in enumerate(self._media, 1)}
        self.pictures = str(self._draw.pictures(self._media.values(), self._numbers))
        self._heads: dict[object, Bubble] = {}
        self._written: dict[tuple[int, str | None], Bubble] = {}
        self._answers: dict[tuple[int, str], tuple[object, Bubble]] = {}

    def columns(self, runs: dict[int, Run]) -> list[list[Bubble]]:
        names = [result.backend for run in reversed(runs.values()) for result in run.results]
        names = list(dict.fromkeys(names if len(self._messages) in runs else (*self._engines, *names)))
        drawn = [self._column(name, runs) for name in names[: self._most] or [""]]
        return drawn + [[] for _ in range(self._most - len(drawn))]

    def _column(self, name: str, runs: dict[int, Run]) -> list[Bubble]:
        last = next((run for run in reversed(runs.values()) if _result(run, name)), None)
        is_reference = bool(runs) and name == runs[max(runs)].reference and not runs[max(runs)].checks
        bubbles = [self._head(name, is_reference, _result(last, name) if last else None)]
        if len(self._messages) < len(self._turns.messages):
            bubbles.append(self._message(-1, self._turns.messages[0], name))
        for at, message in enumerate((*self._messages, None)):
            if at in runs and (result := _result(runs[at], name)):
                bubbles.append(self._answer(at, runs[at], result, message))
            elif at in runs:
                sources = message and _source(runs[at], message)
                bubbles.append(_bubble("assistant", self._draw.not_asked(at, sources[0] if sources else "")))
            elif message:
                bubbles.append(self._message(at, message, name))
        return bubbles

    def _head(self, name: str, is_reference: bool, result: Result | None) -> Bubble:
        key = (name, is_reference, *(result.engine.heading if result and result.engine else ()))
        if key not in self._heads:
            self._heads[key] = _bubble("assistant", self._draw.head(name, is_reference, result))
        return self._heads[key]

    def _message(self, at: int, message: Message, name: str) -> Bubble:
        key = (at, name if name in message.by_column else None)
        if key not in self._written:
            own = message.replace(content=message.by_column.get(name, message.content))
            html = self._draw.message(own, at, WANTED_NAME, self._numbers, self._as_written)
            self._written[key] = _bubble("assistant" if message.role == "assistant" else "user", html)
        return self._written[key]

    def _answer(self, at: int, run: Run, result: Result, history: Message | None) -> Bubble:
        if result.status == "running":
            waited = int((datetime.now(UTC) - run.created_at).total_seconds())
            state: object = (result.activity, bool(result.reasoning), waited)
        else:
            state = (
                result.status,
                result.verdict,
                run.state,
                result.repeats,
                run.result(run.reference).status,
            )
        before, bubble = self._answers.get((at, result.backend), (None, {}))
        if state != before:
            if result.status == "running":
                bubble = _bubble("assistant", self._draw.waiting(run, result, waited))
            else:
                bubble = _bubble("assistant", self._ended(at, run, result, history))
            self._answers[at, result.backend] = state, bubble
        if result.status != "running":
            return bubble
        # The tag stays open, so that Gradio sends only the new text.
        opening = f'<div class="vd-text" data-column="{escape(result.backend)}" data-streaming>'
        return _bubble("assistant", opening + escape(result.text), bubble["content"][0]["text"])

    def _ended(self, at: int, run: Run, result: Result, history: Message | None) -> str:
        sources = history and not history.by_column and _source(run, history)
        return str(
            self._draw.answer(
                run,
                result,
                at,
                self._show,
                _first_difference(run, result),
                system=Conversation(messages=self._turns.messages).system,
                can_ask=can_ask_again(run),
                is_last=history is None,
                is_history=bool(sources) and result.backend in (sources or ()),
                followed=history is None and result.backend == (self._turns.follow or run.reference),
                went_on_from=sources[0] if sources and result.backend not in sources else "",
            )
        )


def _first_difference(run: Run, result: Result) -> int | None:
    """Where this answer leaves the reference's. For the reference, where the first of the others does."""
    answered = [one for one in run.results if one.has_answer]
    if run.state == "running" or not result.has_answer:
        return None
    reference = next((one for one in answered if one.backend == run.reference), answered[0])
    others = answered if result.backend == reference.backend else [result]
    places = (first_difference(run.answer(reference).text, run.answer(one).text) for one in others)
    return min((at for at in places if at is not None), default=None)


def _result(run: Run, name: str) -> Result | None:
    return next((result for result in run.results if result.backend == name), None)


def _bubble(role: str, *html: object) -> Bubble:
    return {"role": role, "content": [{"type": "text", "text": str(one)} for one in html]}
