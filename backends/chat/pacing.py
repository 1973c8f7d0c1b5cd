"""Sharing the event loop between many answers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from weakref import WeakKeyDictionary

_FEW_STREAMS, _SECONDS_FOR_EACH, _LONGEST_PAUSE = 16, 0.003, 0.2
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
    turned, size, rested = _next_pass(), 0, False
    try:
        async for chunk in chunks:
            waited = turned.done()  # Otherwise the chunk had been read from the socket already.
            yield chunk
            size += len(chunk)
            if waited:
                more = len(_open) - _FEW_STREAMS
                # What came during a pause follows this chunk, and must not wait for a second one.
                if rested := not rested and more > 0 and size < _FAST and under_way():
                    await asyncio.sleep(min(more * _SECONDS_FOR_EACH, _LONGEST_PAUSE))
                turned, size = _next_pass(), 0
    finally:
        _open.discard(chunks)


def _next_pass() -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    turned = loop.create_future()
    loop.call_soon(turned.set_result, None)
    return turned
