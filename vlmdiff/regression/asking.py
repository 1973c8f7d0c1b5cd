"""Sending the cases to a version. Every version gets the same requests in the same order."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from vlmdiff.diagnosis.conditions import requests
from vlmdiff.regression.aspects import spread_of
from vlmdiff.regression.observations import Answer, Started
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides

_NUDGES = 3
_PAST_CACHES = Overrides(bypass_caches=("prefix", "image"))
_TEXT_ALONE = Overrides(messages=("no_images",), decoding={"max_tokens": 1})


class Case(NamedTuple):
    label: str
    request: Request


class Asker:
    def __init__(self, engine: Started, cases: Sequence[Case], blobs: dict[str, bytes], at_once: int) -> None:
        """`blobs` has the cases' images, and is given the answers' pixels."""
        self._engine, self._cases, self._blobs, self._at_once = engine, cases, blobs, at_once
        self._text_tokens: list[int | None] = []

    async def rounds(self, number: int, tell: Callable[[str], None]) -> list[tuple[Answer, ...]]:
        """One round for each request that is sent at once.

        Every second time they go past the caches. A cache would repeat the luck of the first answer, and a
        fault of the cache itself shows only in the other rounds.
        """
        changes = (_PAST_CACHES,) if number // self._at_once % 2 else ()
        results = []
        for case in self._cases:
            tell(f"round {number + 1}, {case.label}")
            copies = (self._ask(case.request, *changes) for _ in range(self._at_once))
            results.append(await asyncio.gather(*copies))
        if not self._text_tokens:
            self._text_tokens = [await self._count_text(case.request) for case in self._cases]
        return [
            tuple(
                Answer(result=result, text_tokens=count)
                for result, count in zip(one_round, self._text_tokens, strict=True)
            )
            for one_round in zip(*results, strict=True)
        ]

    async def spreads(self) -> tuple[float, ...]:
        """Repeats can agree to the last bit, while another release's kernels round as a nudge does."""
        own = await asyncio.to_thread(requests.own)
        found = []
        for _, request in self._cases:
            has_images = any(request.conversation.images())
            job = Job(request.conversation, request.decoding, self._blobs) if has_images else own
            job = requests.plainly_decoded(job)
            results = []
            for seed in range(_NUDGES):
                nudged = await asyncio.to_thread(requests.nudged, job, seed)
                asked = Request(conversation=nudged.conversation, decoding=nudged.decoding)
                results.append(await ask(self._engine, asked, dict(nudged.blobs)))
            found.append(spread_of(results))
        return tuple(found)

    async def _count_text(self, request: Request) -> int | None:
        has_images = any(request.conversation.images())
        return (await self._ask(request, _TEXT_ALONE)).prompt_token_count if has_images else None

    async def _ask(self, request: Request, *changes: Overrides) -> Result:
        return await ask(self._engine, request, self._blobs, *changes)


async def ask(engine: Started, request: Request, blobs: dict[str, bytes], *changes: Overrides) -> Result:
    """A failure is in the result."""
    pool, name = engine.pool, engine.name
    generation = Generation(name, pool.get(name))
    job = await pool.job(request, Column(name=name, backend=name), blobs, *changes)
    await generation.produce(job, Priority.INTERACTIVE)
    blobs |= generation.builder.blobs
    result = generation.result()
    if result.error and engine.known_as:
        result = result.replace(
            error=result.error.replace(f"backends.{name}.", f"backends.{engine.known_as}.")
        )
    return await with_token_text(result, pool.vocabularies, decoding=job.decoding)
