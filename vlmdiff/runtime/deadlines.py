"""Time limits on work, whose clocks stop while an engine waits for its turn in memory."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar


class _Clock:
    def __init__(self, timeout: asyncio.Timeout) -> None:
        self._timeout, self._pauses, self._left = timeout, 0, 0.0
        self.ended = False

    def pause(self) -> None:
        self._pauses += 1
        if self._pauses == 1 and self._is_live:
            self._left = (self._timeout.when() or 0) - asyncio.get_running_loop().time()
            self._timeout.reschedule(None)

    def resume(self) -> None:
        self._pauses -= 1
        if self._pauses == 0 and self._is_live:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._left)

    @property
    def _is_live(self) -> bool:
        return not (self.ended or self._timeout.expired())


_clocks: ContextVar[tuple[_Clock, ...]] = ContextVar("clocks", default=())


@asynccontextmanager
async def work_timeout(seconds: float) -> AsyncIterator[None]:
    """`asyncio.timeout`, without the time that this task or one that it starts spends in `off_the_clock`."""
    async with asyncio.timeout(seconds) as timeout:
        clock = _Clock(timeout)
        token = _clocks.set((*_clocks.get(), clock))
        try:
            yield
        finally:
            clock.ended = True
            _clocks.reset(token)


@contextmanager
def off_the_clock() -> Iterator[None]:
    clocks = _clocks.get()
    for clock in clocks:
        clock.pause()
    try:
        yield
    finally:
        for clock in clocks:
            clock.resume()
