"""The conversation and its verdict, drawn again whenever a run of it moves on."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from markupsafe import Markup

from ui.compare.chat import Chat, without_system
from ui.compare.transcript import Transcript, runs_of
from ui.compare.visibility import as_shown_to, is_under_way, run_if_visible
from ui.rendering import render
from ui.run.answers import render_verdict
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Run

Frame = list[Any]
"""The verdict's HTML, a name for the evidence on show, the pictures' HTML, and each Chatbot's messages."""
_FEW_CHARACTERS = 20_000


class Screen:
    def __init__(
        self, runner: Runner, viewer: Viewer, chat: Chat, engines: Sequence[str], text_form: str, columns: int
    ) -> None:
        self._runner, self._viewer, self._chat = runner, viewer, chat
        self._transcript = Transcript(chat.turns, engines, text_form, columns)
        self._turns: dict[int, str] = {}
        self._runs: dict[str, Run] = {}
        self._drawn: Mapping[str, object] | None = None
        self._verdict = ""

    async def frames(self) -> AsyncIterator[Frame]:
        """Until nothing that this tab started or shows is under way."""
        found = await runs_of(self._runner, self._viewer, self._chat.turns)
        self._turns = {at: run.id for at, run in found.items()}
        self._runs = {run.id: run for run in reversed(found.values())}
        for run_id in {self._chat.turns.run, *self._chat.left} - {None, *self._runs}:
            if (run := await run_if_visible(self._runner, self._viewer, run_id)) and is_under_way(run):
                self._runs[run.id] = run
        if not self._under_way():
            yield await self._frame()
        while under_way := self._under_way():
            try:
                async with aclosing(self._runner.watch(under_way[0].id)) as moments:  # type: ignore[type-var]
                    async for moment in moments:
                        self._runs[moment.id] = as_shown_to(self._viewer, moment)
                        await self._refresh(under_way[1:])
                        yield await self._frame()
            except NotFoundError:
                await self._refresh(under_way[:1])
                yield await self._frame()

    def _under_way(self) -> list[Run]:
        return [run for run in self._runs.values() if is_under_way(run)]

    async def _refresh(self, runs: list[Run]) -> None:
        for run in runs:
            if run.id in self._runs and is_under_way(self._runs[run.id]):
                try:
                    self._runs[run.id] = as_shown_to(self._viewer, await self._runner.get(run.id))
                except NotFoundError:
                    del self._runs[run.id]

    async def _frame(self) -> Frame:
        turns = {at: self._runs[run_id] for at, run_id in self._turns.items() if run_id in self._runs}
        shown = next((run for run in turns.values() if run.id == self._chat.shown), None)
        shown = shown or next(reversed(turns.values()), None)
        states = {
            run.id: ([result.status for result in run.results], run.notes) if run.state == "running" else run
            for run in self._runs.values()
        }

        def draw() -> tuple[str, list[Any]]:
            return self._draw_verdict(turns, shown), self._transcript.columns(turns)

        before, self._drawn = self._drawn, states
        if states == before:
            columns = self._transcript.columns(turns)
        elif shown and _is_quick_to_draw(shown) and states == {**(before or {}), shown.id: states[shown.id]}:
            self._verdict, columns = draw()  # In a thread, an answer's end would wait behind diagnoses.
        else:
            self._verdict, columns = await asyncio.to_thread(draw)
        settled = shown and shown.state != "running"
        on_show = (
            f"{shown.id} {shown.state} {len(shown.experiments) * (shown.state == 'done')}" if shown else ""
        )
        return [self._verdict, on_show if settled else "", self._transcript.pictures, *columns]

    def _draw_verdict(self, turns: dict[int, Run], shown: Run | None) -> str:
        chat, messages = self._chat, without_system(self._chat.turns.messages)
        reduced = shown and chat.reducing and chat.reducing[0] == shown.id and not is_under_way(shown)
        return render(
            "compare/verdict.html",
            chat=chat,
            turns={1 + sum(m.role == "assistant" for m in messages[:at]): run for at, run in turns.items()},
            shown=shown,
            verdict=Markup(render_verdict(shown)) if shown else "",
            unanswered=bool(messages) and len(messages) not in turns,
            left=[run for run in self._under_way() if run.id not in self._turns.values()],
            busy=any(is_under_way(run) for run in turns.values()),
            reduced=shown.reduction.run_id
            if shown and chat.reducing and reduced and shown.reduction.run_id != chat.reducing[1]
            else None,
        )


def _is_quick_to_draw(run: Run) -> bool:
    texts = (one.text + one.reasoning for one in run.results)
    asked = (message.text for message in run.request.conversation.messages)
    return run.state == "running" and sum(map(len, (*texts, *asked))) < _FEW_CHARACTERS
