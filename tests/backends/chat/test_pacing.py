import asyncio
from types import SimpleNamespace

import pytest

from backends.chat import pacing


async def trickle(chunk):
    for _ in range(3):
        await asyncio.wait([asyncio.get_running_loop().create_future()], timeout=0.002)
        yield chunk


@pytest.mark.parametrize(
    ("streams", "chunk", "under_way", "pauses"),
    [
        (3, b"a", True, False),
        (40, b"a", True, True),
        (40, b"a", False, False),
        (40, b"a" * 40_000, True, False),
    ],
    ids=["few", "many", "before the first token", "fast"],
)
async def test_only_many_slow_streams_pause_and_none_loses_a_byte(
    monkeypatch, streams, chunk, under_way, pauses
):
    paused = []

    async def sleep(seconds):
        paused.append(seconds)

    async def read():
        return b"".join([one async for one in pacing.paced(trickle(chunk), lambda: under_way)])

    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    assert await asyncio.gather(*(read() for _ in range(streams))) == [chunk * 3] * streams
    assert bool(paused) == pauses


async def test_what_came_during_a_pause_waits_for_no_second_one(monkeypatch):
    log = []

    async def sleep(_):
        log.append("pause")

    async def reads():
        for read in ("a", "bcd", "e", "fgh"):
            await asyncio.sleep(0)
            for chunk in read:
                yield chunk

    monkeypatch.setattr(pacing, "_FEW_STREAMS", 0)
    monkeypatch.setattr(pacing, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    async for chunk in pacing.paced(reads(), lambda: True):
        log.append(chunk)
    assert log == ["a", "pause", *"bcde", "pause", *"fgh"]
