"""Engines that do not fit in memory together take turns: one is stopped so that another can start.

Loading is slow, so an engine stays loaded until its memory is wanted, and then first ends the work it has.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from vlmdiff.runtime.backend import Backend
from vlmdiff.runtime.deadlines import off_the_clock
from vlmdiff.runtime.scheduler import Priority, Scheduler
from vlmdiff.sentences import say

POLL_SECONDS = 0.05
LINGER_SECONDS = 1.0
"""An engine keeps its place this long after a request, since the next often follows at once."""
TURN_SECONDS = 120
"""How long a busy engine takes new requests while another waits for its memory."""


class Suspendable(Protocol):
    """A launched engine's process."""

    async def suspend(self, why: str) -> None:
        """Stop, and start for nobody until `resume`. It returns when the memory is free."""

    def resume(self) -> None: ...

    def check_can_start(self) -> None:
        """Raises EngineError if it has failed and would not be tried now, so that none makes way for it."""

    def shared_turn(self, priority: Priority) -> AbstractAsyncContextManager[bool]:
        """A turn on a running server's copy of the engine. It gives False if there is none."""


@dataclass(eq=False)
class Engine:
    name: str
    backend: Backend
    process: Suspendable
    is_reference: bool = False
    loaded: bool = False
    users: int = 0
    last_used: float = -math.inf
    ready_since: float = math.inf


@dataclass(frozen=True)
class Group:
    engines: tuple[Engine, ...]
    at_once: int


@dataclass(eq=False)
class _Waiter:
    engine: Engine
    is_urgent: Callable[[], bool]
    due: float
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self._waiting: list[_Waiter] = []
        self._swapping: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(self, engine: Engine, is_urgent: Callable[[], bool]) -> AsyncIterator[None]:
        """Inside, the engine is ready and is not stopped. A request is urgent while a person waits for it."""
        # The reference loads last, so that it is still there to replay the others' answers.
        waiter = _Waiter(engine, is_urgent, time.monotonic() + LINGER_SECONDS * engine.is_reference)
        self._waiting.append(waiter)
        try:
            if self._may_enter(waiter):
                self._admit(waiter)
            elif self._swapping is None or self._swapping.done():
                self._swapping = asyncio.create_task(self._swap_while_wanted())
            await waiter.admitted.wait()
            engine.process.resume()
            try:
                await engine.backend.ready()
            finally:
                engine.ready_since = min(engine.ready_since, time.monotonic())
            yield
        finally:
            if waiter.admitted.is_set():
                engine.users, engine.last_used = engine.users - 1, time.monotonic()
            else:
                self._waiting.remove(waiter)

    def fit_together(self, engines: Sequence[Engine]) -> bool:
        return all(
            sum(engine in group.engines for engine in engines) <= group.at_once for group in self._groups
        )

    async def close(self) -> None:
        if self._swapping:
            self._swapping.cancel()
            await asyncio.gather(self._swapping, return_exceptions=True)

    def _admit(self, waiter: _Waiter) -> None:
        self._waiting.remove(waiter)
        waiter.engine.users += 1
        waiter.admitted.set()

    def _may_enter(self, waiter: _Waiter) -> bool:
        """A loaded engine takes no more requests when it must make way."""
        engine, now = waiter.engine, time.monotonic()

        def comes_first(other: _Waiter) -> bool:
            if other.is_urgent() != waiter.is_urgent():
                return other.is_urgent()
            return now - max(other.due, engine.ready_since) > TURN_SECONDS

        kept_out = (other for other in self._waiting if not other.engine.loaded and comes_first(other))
        return engine.loaded and not any(engine in self._in_the_way(other.engine) for other in kept_out)

    def _in_the_way(self, engine: Engine) -> list[Engine]:
        """The loaded engines that it would replace. The reference is the last to go."""
        leaving: list[Engine] = []
        for group in self._groups_of(engine):
            loaded = [other for other in group.engines if other.loaded and other not in leaving]
            loaded.sort(key=lambda other: (other.is_reference, other.users > 0, other.last_used))
            leaving += loaded[: max(len(loaded) + 1 - group.at_once, 0)]
        return leaving

    def _groups_of(self, engine: Engine) -> list[Group]:
        return [group for group in self._groups if engine in group.engines]

    async def _swap_while_wanted(self) -> None:
        while self._waiting:
            await asyncio.sleep(POLL_SECONDS)
            for waiter in [waiter for waiter in self._waiting if self._may_enter(waiter)]:
                self._admit(waiter)
            if engine := self._next_to_load():
                await self._load(engine)

    def _next_to_load(self) -> Engine | None:
        """Nobody overtakes an earlier waiter for the same memory."""
        now, reserved = time.monotonic(), set[Group]()
        for waiter in sorted(self._waiting, key=lambda waiter: (not waiter.is_urgent(), waiter.due)):
            if waiter.engine.loaded:
                continue
            groups, leaving = self._groups_of(waiter.engine), self._in_the_way(waiter.engine)
            idle = all(not other.users and now - other.last_used >= LINGER_SECONDS for other in leaving)
            if idle and now >= waiter.due and reserved.isdisjoint(groups):
                return waiter.engine
            reserved.update(groups)
        return None

    async def _load(self, engine: Engine) -> None:
        leaving = self._in_the_way(engine)
        for other in leaving:
            other.loaded = False
        why = say("It made way for {name}, and starts again when its turn comes", name=engine.name)
        await asyncio.gather(*(other.process.suspend(why) for other in leaving))
        engine.loaded, engine.ready_since = True, math.inf
        for waiter in [waiter for waiter in self._waiting if waiter.engine is engine]:
            self._admit(waiter)


class TurnScheduler(Scheduler):
    """The scheduler of an engine that takes turns. A slot comes with the engine loaded and ready."""

    def __init__(self, turns: Turns, engine: Engine) -> None:
        super().__init__(engine.backend.concurrency)
        self._turns, self._engine = turns, engine

    @asynccontextmanager
    async def slot(
        self, priority: Priority, on_wait: Callable[[Callable[[], int]], object] | None = None
    ) -> AsyncIterator[None]:
        def is_urgent() -> bool:
            """Also if a person is queued behind it."""
            return min(priority, self.first_waiting) <= Priority.REPLAY

        async with AsyncExitStack() as held:
            with off_the_clock():
                await held.enter_async_context(super().slot(priority, on_wait))
                if not await held.enter_async_context(self._engine.process.shared_turn(priority)):
                    self._engine.process.check_can_start()
                    await held.enter_async_context(self._turns.turn(self._engine, is_urgent))
            yield
