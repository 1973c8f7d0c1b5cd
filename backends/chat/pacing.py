"""Sharing the event loop between many answers."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from weakref import WeakKeyDictionary

_FEW_STREAMS, _SECONDS_FOR_EACH, _LONGEST_PAUSE = 16, 0.002, 0.1
_FROM_THE_BUFFER = 0.0002
"""A chunk that came within so many seconds had been read from the socket already."""
_FAST = 32_000
"""A stream that gave this many bytes since its last pause would be held back by another."""
_open: set[object] = set()
_readers: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


async def turn_to_read() -> None:
    """One whole reply is read in each pass of the event loop, so that new requests go out between them."""
    async with _readers.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        await asyncio.sleep(0)


async def paced(chunks: AsyncIterator[bytes], under_way: Callable[[], bool]) -> AsyncGenerator[bytes, None]:
    """With many streams open, each is read a few tokens at a time, which takes far less of the event loop.

    Nothing waits until the answer is `under_way`, so the time to its first token stays true.
    """
    _open.add(chunks)
    asked, size = time.monotonic(), 0
    try:
        async for chunk in chunks:
            waited = time.monotonic() - asked > _FROM_THE_BUFFER
            yield chunk
            size += len(chunk)
            if waited:
                if (more := len(_open) - _FEW_STREAMS) > 0 and size < _FAST and under_way():
                    await asyncio.sleep(min(more * _SECONDS_FOR_EACH, _LONGEST_PAUSE))
                size = 0
            asked = time.monotonic()
    finally:
        _open.discard(chunks)
