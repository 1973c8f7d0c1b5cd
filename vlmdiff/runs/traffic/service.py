"""Admitting an app's request, and what follows its answer: the log, and the comparison."""

import asyncio
import logging
import random
import statistics
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from vlmdiff.errors import BusyError, EngineError, NotFoundError
from vlmdiff.inputs.openai_format import ParsedBody
from vlmdiff.retrying import RETRY_SECONDS
from vlmdiff.runs.live_run import LiveRun, new_run
from vlmdiff.runs.runner import Runner
from vlmdiff.runs.traffic import requests
from vlmdiff.runs.traffic.answer import Answer
from vlmdiff.runs.traffic.server_answer import ServerAnswer
from vlmdiff.runs.traffic.worker_answer import WorkerAnswer
from vlmdiff.runs.traffic.writer import Writer
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.relay import AppRequest
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import say

log = logging.getLogger(__name__)

_T = TypeVar("_T")
Upload = Callable[[int], AbstractContextManager[object]]
"""Reserves storage for so many bytes of a visitor's, or raises."""

MOST_UNLOGGED_BYTES = 500_000_000
"""In memory. It is reached only if neither the database nor the disk takes runs as fast as they come."""
_LEAST_BYTES_OF_A_RUN = 50_000
_NOT_SAMPLED = say(
    "The other backends were not asked: this request is not in the sample (traffic.sample_rate)."
)
_NO_ROOM = say("The other backends were not asked, so that no answer would be delayed.")
_ELSEWHERE = say("Backends on other machines were not asked, since traffic.compare_with does not name them.")
_NO_ANSWER = say("The other backends were not asked, since this one gave no whole answer.")
_LATE = say("It was logged late and was not compared, since the database was behind.")
_PAUSES, _PAUSE_SECONDS, _LATE_SECONDS = 7, 0.01, 0.004


class Traffic:
    """Use it with `async with`, inside the `async with` of its runner."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.pool, self.config = runner, runner.pool, runner.pool.config.traffic
        self._writer = Writer(runner)
        self._in_flight = self._unlogged_bytes = 0
        self._answering: set[Answer] = set()
        self._comparing: set[str] = set()
        self._reading = asyncio.Semaphore(2)
        """Reading for the log leaves the other threads to the answers."""
        self._unlogged: set[asyncio.Task[Any]] = set()
        self._dispensable: set[asyncio.Task[Any]] = set()
        """Those that a shutdown ends. It waits for `_unlogged`."""
        self._closing = False
        if self.config.backend:
            self.pool.get(self.config.backend)
        local = [name for name, one in self.pool.backends.items() if one.config.on_this_machine]
        named = local if self.config.compare_with is None else dict.fromkeys(self.config.compare_with)
        self._copied_to = [self.pool.get(name).name for name in named]

    async def __aenter__(self) -> "Traffic":
        _spawn(self._dispensable, self._writer.catch_up())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        while self._unlogged or self._dispensable:
            for answer in self._answering:
                answer.stop()
            for task in self._dispensable:
                task.cancel()
            await asyncio.wait(self._unlogged | self._dispensable, timeout=0.1)

    def backend_for(self, model: object) -> ConfiguredBackend:
        """The one of that name, else the configured one, else the only one that serves that model."""
        backends = self.pool.backends
        if isinstance(model, str) and model in backends:
            return backends[model]
        serving = [b for b in backends.values() if model and model in (b.config.model, b.config.served_name)]
        if self.config.backend or len(serving) == 1:
            return backends[self.config.backend or serving[0].name]
        raise NotFoundError(
            say(
                "Set model to the backend that should answer: {names}. Or set traffic.backend.",
                names=", ".join(backends),
            )
        )

    async def answer(self, request: AppRequest, author: str, upload: Upload) -> Answer:
        """Returns once the request is admitted. It then goes on by itself, and is logged at its end."""
        chosen = self.backend_for(request.body.get("model"))
        if self._in_flight >= self.pool.config.limits.runs_in_flight:
            raise BusyError(
                say(
                    "{count} runs are already under way (limits.runs_in_flight). Retry in a minute.",
                    count=self._in_flight,
                )
            )
        if self._unlogged_bytes > MOST_UNLOGGED_BYTES:
            raise BusyError(
                say("Too many answered requests wait to be logged. Check that the disk has room.")
            )
        origin = Origin(author=author, answered_by=chosen.name)
        self._in_flight += 1
        with ExitStack() as on_failure:
            on_failure.callback(self._landed)
            answer, reservations = await self._admit(chosen, request, origin, upload)
            on_failure.pop_all()
        _spawn(self._unlogged, self._answer_and_log(answer, origin, reservations))
        return answer

    def _landed(self) -> None:
        self._in_flight -= 1

    async def _admit(
        self, chosen: ConfiguredBackend, request: AppRequest, origin: Origin, upload: Upload
    ) -> tuple[Answer, ExitStack]:
        config = self.pool.config
        if chosen.config.url:  # Only then is it known what is at the address.
            with suppress(EngineError):
                await chosen.backend.ready()
        if chosen.backend.is_server and not chosen.config.url:
            requests.check_for_a_launched_server(request.body, config.limits)
        if chosen.backend.is_server and not request.from_a_visitor:
            return ServerAnswer(chosen, request, config), ExitStack()

        def check_and_reserve() -> tuple[ParsedBody, AppRequest, ExitStack]:
            most = config.access.visitors.max_tokens if request.from_a_visitor else self.config.max_tokens
            parsed = requests.read(request.body, config.limits, min(most, self.config.max_tokens))
            checked = request
            if chosen.backend.is_server:
                checked = replace(request, body=requests.of_a_visitor(request.body, parsed))
            else:
                requests.check_for_a_worker(request.body, parsed)
            run = self._request(parsed, self._columns(chosen.name))
            self.runner.check(run)
            admissions = [partial(admit, run, origin) for admit in self.runner.admissions]
            return (
                parsed,
                checked,
                _reserve([partial(upload, sum(map(len, parsed.blobs.values()))), *admissions]),
            )

        parsed, checked, reservations = await asyncio.to_thread(check_and_reserve)
        if chosen.backend.is_server:
            return ServerAnswer(chosen, checked, config), reservations
        return WorkerAnswer(chosen, checked, parsed, self.pool), reservations

    def _columns(self, chosen: str) -> list[str]:
        others = [name for name in self._copied_to if name != chosen]
        return [chosen, *others][: self.pool.config.limits.columns]

    def _request(self, parsed: ParsedBody, names: Sequence[str]) -> Request:
        columns = self.pool.columns(names)
        return Request(conversation=parsed.conversation, decoding=parsed.decoding, columns=columns)

    async def _answer_and_log(self, answer: Answer, origin: Origin, reservations: ExitStack) -> None:
        with reservations:
            self._answering.add(answer)
            try:
                await answer.produce(self._shed)
            finally:
                self._answering.discard(answer)
                self._landed()
            size = max(answer.size, _LEAST_BYTES_OF_A_RUN)
            self._unlogged_bytes += size
            try:
                await self._log(answer, origin)
            except Exception:
                self._comparing.discard(answer.run_id)
                log.exception("Run %s was not logged", answer.run_id)
            finally:
                self._unlogged_bytes -= size

    def _shed(self) -> None:
        for run_id in self._comparing:
            self.runner.give_way(run_id)

    def _has_room(self, chosen: str) -> bool:
        """Where engines take turns on a GPU, asking another would unload the one that answers."""
        takes_turns = any(chosen in group.backends for group in self.pool.config.turns)
        queued = any(
            one.scheduler.first_waiting == Priority.INTERACTIVE for one in self.pool.backends.values()
        )
        return not (takes_turns or queued or self._closing) and len(self._comparing) < self.config.comparisons

    def _why_alone(self, answer: Answer, idle: bool) -> str:
        if random.random() >= self.config.sample_rate:
            return _NOT_SAMPLED
        if answer.generation.status != "ok":
            return _NO_ANSWER
        return "" if idle and self._has_room(answer.configured.name) else _NO_ROOM

    async def _log(self, answer: Answer, origin: Origin) -> None:
        chosen, idle = answer.configured.name, await _pause()
        async with self._reading:
            parsed = await answer.read()
        names, notes = self._columns(chosen) if answer.comparable else [chosen], []
        if len(names) > 1 and (alone := self._why_alone(answer, idle)):
            names, notes = [chosen], [alone]
        if self.config.compare_with is None and self.pool.backends.keys() - {*self._copied_to, chosen}:
            notes.append(_ELSEWHERE)
        if len(names) > 1:
            self._comparing.add(answer.run_id)
            parsed = await self._with_inputs(answer, parsed)

        def live_run(names: list[str], *more: str) -> LiveRun:
            request, all_notes = self._request(parsed, names), (*parsed.notes, *notes, *more)
            live = new_run(
                self.pool, answer.run_id, request, parsed.blobs, origin, all_notes, answer.generation
            )
            live.run = live.run.replace(created_at=answer.asked_at)
            return live

        written = asyncio.Event()

        async def write() -> None:
            if not written.is_set():  # by an earlier try that was only slow
                await self._go_on(live_run(names))
                written.set()

        while not await self._writer.wrote_in_time(write):
            self._comparing.discard(answer.run_id)
            names, late = [chosen], live_run([chosen], _LATE)
            if await self._writer.set_aside(await self._as_finished(late, answer), late.blobs):
                return
            if self._closing:
                log.error("Run %s was not logged: neither the database nor a file took it.", answer.run_id)
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def _with_inputs(self, answer: Answer, parsed: ParsedBody) -> ParsedBody:
        """Neither a shutdown nor a failure here may cost the run."""
        looking = _spawn(self._dispensable, answer.look_at_inputs(parsed))
        await asyncio.wait([looking])
        if not looking.cancelled() and looking.exception():
            log.warning("Cannot read the inputs of run %s", answer.run_id, exc_info=looking.exception())
        return parsed if looking.cancelled() or looking.exception() else looking.result()

    async def _go_on(self, live: LiveRun) -> None:
        async def compared(run_id: str) -> None:
            try:
                await self.runner.finished(run_id)
            finally:
                self._comparing.discard(run_id)

        await self.runner.go_on(live)
        if len(live.run.results) > 1:
            self._comparing.add(live.run.id)
            _spawn(self._dispensable, compared(live.run.id))

    async def _as_finished(self, live: LiveRun, answer: Answer) -> Run:
        (result,) = live.run.results
        result = await with_token_text(result, self.pool.vocabularies, decoding=answer.generation.decoding)
        return live.run.replace(state="done", results=(result,))


def _spawn(tasks: set[asyncio.Task[Any]], work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
    return task


async def _pause() -> bool:
    """Let a client's next request go first. Returns whether this process has time to spare."""
    late = []
    for _ in range(_PAUSES):
        began = time.monotonic()
        await asyncio.sleep(_PAUSE_SECONDS)
        late.append(time.monotonic() - began - _PAUSE_SECONDS)
    return statistics.median(late) < _LATE_SECONDS


def _reserve(admissions: Sequence[Callable[[], object]]) -> ExitStack:
    with ExitStack() as reservations:
        for admit in admissions:
            if isinstance(reservation := admit(), AbstractContextManager):
                reservations.enter_context(reservation)
        return reservations.pop_all()
