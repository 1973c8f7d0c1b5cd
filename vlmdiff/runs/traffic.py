"""An app's own requests: one backend answers, and the others are asked afterwards, if there is room."""

import asyncio
import logging
import random
import secrets
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from vlmdiff.errors import BusyError, InputError, NotFoundError, VlmdiffError
from vlmdiff.inputs.openai_format import ParsedBody
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin
from vlmdiff.schema.trace import Update

log = logging.getLogger(__name__)

_NOT_SAMPLED = "The other backends were not asked: this request is not in the sample (traffic.sample_rate)."
_NO_ROOM = "The other backends were not asked, so that no answer would be delayed."
_NO_ANSWER = "The other backends were not asked, since this one gave no whole answer."
_CLOSING_SECONDS = 2
_PAUSES, _PAUSE_SECONDS, _LATE_SECONDS = 7, 0.01, 0.004


class Reply:
    """The chosen backend's answer, as it comes."""

    def __init__(self, configured: ConfiguredBackend) -> None:
        self.run_id = secrets.token_hex(8)
        self.updates: asyncio.Queue[Update | None] = asyncio.Queue()
        """None follows the last."""
        self.generation = Generation(configured.name, configured)
        self.generation.on_update = self.updates.put_nowait
        self.producing: asyncio.Task[None] | None = None

    def abandon(self) -> None:
        """The client has gone. An answer that has ended still gets the rest of its evidence."""
        if self.producing and not self.generation.builder.fields().get("finish_reason"):
            self.producing.cancel()


class Traffic:
    """Use it with `async with`, inside the `async with` of its runner."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.pool, self.config = runner, runner.pool, runner.pool.config.traffic
        self._answering = self._logging = 0
        self._comparing: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        if self.config.backend:
            self.pool.get(self.config.backend)

    async def __aenter__(self) -> "Traffic":
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._tasks:
            for task in (await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS))[1]:
                task.cancel()

    def backend_for(self, model: object) -> ConfiguredBackend:
        """The one of that name, else the configured one, else the only one that serves that model."""
        backends = self.pool.backends
        if isinstance(model, str) and model in backends:
            return backends[model]
        serving = [b for b in backends.values() if model and model in (b.config.model, b.config.served_name)]
        if self.config.backend or len(serving) == 1:
            return backends[self.config.backend or serving[0].name]
        raise NotFoundError(
            f"Set model to the backend that should answer: {', '.join(backends)}. Or set traffic.backend."
        )

    async def answer(
        self,
        chosen: ConfiguredBackend,
        body: ParsedBody,
        author: str,
        admissions: Sequence[Callable[[], object]],
    ) -> Reply:
        """Returns once the request is admitted. It then goes on by itself, and is logged at its end."""
        if body.samples > 1:
            raise InputError("samples is for a comparison. Leave it out, or use the API's /compare.")
        limits, sampled = self.pool.config.limits, random.random() < self.config.sample_rate
        others = [name for name in self.pool.backends if sampled and name != chosen.name]
        columns = self.pool.columns([chosen.name, *others][: limits.columns])
        request = Request(conversation=body.conversation, decoding=body.decoding, columns=columns)
        self.runner.check(request)
        if self._answering >= limits.runs_in_flight:
            raise BusyError(
                f"{self._answering} runs are already under way (limits.runs_in_flight). Retry in a minute."
            )
        origin, reply = Origin(author=author, answered_by=chosen.name), Reply(chosen)
        admissions = [*admissions, *(partial(admit, request, origin) for admit in self.runner.admissions)]
        admitted: asyncio.Future[VlmdiffError | None] = asyncio.get_running_loop().create_future()

        async def work() -> None:
            with ExitStack() as reservations:
                try:
                    reservations.push(await asyncio.to_thread(_reserve, admissions))
                    admitted.set_result(None)
                    await self._produce(reply, request, body)
                except VlmdiffError as error:
                    admitted.set_result(error)
                    return
                finally:
                    self._answering -= 1
                    admitted.cancel()
                await self._log(reply, request, origin, body, "" if sampled else _NOT_SAMPLED)
            if reply.run_id in self._comparing:
                try:
                    await self.runner.finished(reply.run_id)
                finally:
                    self._comparing.discard(reply.run_id)

        self._answering += 1
        self._tasks.add(task := asyncio.create_task(work()))
        task.add_done_callback(self._tasks.discard)
        if refusal := await asyncio.shield(admitted):
            raise refusal
        return reply

    async def _produce(self, reply: Reply, request: Request, body: ParsedBody) -> None:
        generation = reply.generation

        async def produce() -> None:
            try:
                job = await self.pool.job(request, request.columns[0], body.blobs)
            except Exception as error:
                generation.fail(error)
            else:
                await generation.produce(job, Priority.INTERACTIVE)

        generation.on_wait = self._shed
        reply.producing = asyncio.create_task(produce())
        try:
            await asyncio.wait([reply.producing])
        finally:
            reply.producing.cancel()
            generation.end("cancelled")
            reply.updates.put_nowait(None)

    def _shed(self) -> None:
        for run_id in self._comparing:
            self.runner.give_way(run_id)

    def _has_room(self, chosen: str) -> bool:
        """Where engines take turns on a GPU, asking another would unload the one that answers."""
        takes_turns = any(chosen in group.backends for group in self.pool.config.turns)
        queued = any(
            one.scheduler.first_waiting == Priority.INTERACTIVE for one in self.pool.backends.values()
        )
        return not (takes_turns or queued) and len(self._comparing) < self.config.comparisons

    async def _log(
        self, reply: Reply, request: Request, origin: Origin, body: ParsedBody, alone: str
    ) -> None:
        """`alone` says why the other backends are not asked."""
        if self._logging >= self.pool.config.limits.runs_in_flight:
            log.warning("Run %s was not logged: the database is too far behind.", reply.run_id)
            return
        self._logging += 1
        idle = await _pause()
        if not alone and len(request.columns) > 1:
            room = idle and self._has_room(request.columns[0].name)
            alone = _NO_ANSWER if reply.generation.status != "ok" else "" if room else _NO_ROOM
        if alone:
            request = request.replace(columns=request.columns[:1])
        else:
            self._comparing.add(reply.run_id)
        try:
            notes = (*body.notes, *filter(None, [alone]))
            await self.runner.go_on(reply.run_id, request, body.blobs, origin, notes, reply.generation)
        except VlmdiffError as error:
            self._comparing.discard(reply.run_id)
            log.warning("Run %s was not logged. %s", reply.run_id, error)
        finally:
            self._logging -= 1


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
