"""How many cases are in flight, and how long the rest will take."""

import asyncio
import time
from collections import deque

from vlmdiff.batches.cases import Case

_CASES, _BYTES = 64, 192_000_000
_TILE_BYTES_PER_PIXEL, _TILE_PIXELS = 2, 4_000_000


class InFlightLimit:
    """Limits the cases in flight over all batches, and so how far a fast backend runs ahead of a slow one."""

    def __init__(self, concurrency: int) -> None:
        self._least, self._most = concurrency + 1, max(_CASES, 3 * concurrency)
        self._cases = self._bytes = 0
        self._lock = asyncio.Lock()  # it is first come, first served, so batches alternate
        self._freed = asyncio.Event()

    async def enter(self, weight: int) -> None:
        async with self._lock:
            while self._cases >= self._most or (self._cases >= self._least and self._bytes + weight > _BYTES):
                self._freed.clear()
                await self._freed.wait()
            self._cases, self._bytes = self._cases + 1, self._bytes + weight

    def leave(self, weight: int) -> None:
        self._cases, self._bytes = self._cases - 1, self._bytes - weight
        self._freed.set()


def estimated_bytes(case: Case, image_bytes: int) -> int:
    """The memory that a run needs for its images, the pixels that engines report, and its text."""
    pixels = sum(min(image.width * image.height, _TILE_PIXELS) for image in case.conversation.images())
    characters = sum(len(message.text) for message in case.conversation.messages)
    return image_bytes + pixels * _TILE_BYTES_PER_PIXEL + 20 * characters


class Throughput:
    """Estimates the time left from the latest cases only, so that an engine's start-up does not count."""

    def __init__(self) -> None:
        self._finish_times: deque[float] = deque(maxlen=500)

    def tick(self) -> None:
        self._finish_times.append(time.monotonic())

    def seconds_for(self, cases: int) -> float | None:
        if len(self._finish_times) < 3:
            return None
        return cases * (time.monotonic() - self._finish_times[0]) / (len(self._finish_times) - 1)
