"""Sending a run's request again and again to each engine that has answered it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.replay.drift import disagreement, usable_steps
from vlmdiff.runs.live_run import LiveRun
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.job import Job
from vlmdiff.schema.repeats import UNKNOWN_TOKEN, Repeats, Sample
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Result
from vlmdiff.sentences import joined, say

_KEPT_WITH_LOGPROBS = 6


async def repeat(live: LiveRun, pool: BackendPool) -> None:
    """The answers so far are kept when this is cancelled."""
    run = live.run
    asked = (
        c for c in run.request.columns if c.backend and not c.as_pasted and run.result(c.name).has_answer
    )
    columns = [_Repeated(live, pool, column) for column in asked]

    def show() -> None:
        done = {column.first.backend: column.repeats() for column in columns}
        counts = (
            say("{name} {count} of {samples}", name=name, count=of.answers, samples=run.request.samples)
            for name, of in done.items()
        )
        said = joined(counts, ", ")
        results = tuple(result.replace(repeats=done.get(result.backend)) for result in live.run.results)
        progress = live.run.diagnosis.replace(activity=say("Asking again: {said}", said=said))
        live.publish(live.run.replace(results=results, diagnosis=progress))

    show()
    async with asyncio.TaskGroup() as group:
        for column in columns:
            group.create_task(column.ask(show))


class _Repeated:
    def __init__(self, live: LiveRun, pool: BackendPool, column: Column) -> None:
        self._live, self._pool, self._column = live, pool, column
        self.first, self._configured = live.run.result(column.name), pool.get(column.backend)
        self._samples = {0: _sample(self.first)}
        self._left = iter(range(1, live.run.request.samples))
        self._error: str | None = None

    def repeats(self) -> Repeats:
        samples = tuple(self._samples[number] for number in sorted(self._samples))
        distinct = len({sample.text for sample in samples})
        return Repeats(answers=len(samples), distinct=distinct, samples=samples, error=self._error)

    async def ask(self, show: Callable[[], None]) -> None:
        """As many at once as the engine takes, since batching is one thing that makes answers vary."""
        job = await self._pool.job(self._live.run.request, self._column, self._live.blobs)

        async def in_turn() -> None:
            while not self._error and (number := next(self._left, None)):
                await self._answer(job, number)
                show()

        await asyncio.gather(*(in_turn() for _ in range(self._configured.backend.concurrency)))

    async def _answer(self, job: Job, number: int) -> None:
        run, answer = self._live.run, Generation(self._column.name, self._configured)
        decoding = job.decoding.without("n").replace(seed=(job.decoding.seed + number) % 2**31)
        priority = Priority.BATCH if run.origin.batch_id else Priority.EXPERIMENT
        await answer.produce(replace(job, decoding=decoding), priority)
        if answer.status != "ok":
            self._error = answer.error or say("The engine did not answer.")
            return
        result = answer.result()
        sample = _sample(result)
        if run.request.decoding.greedy:
            sample = sample.replace(apart=await asyncio.to_thread(disagreement, self.first, result))
            if self._is_new(sample):
                sample = sample.replace(logprobs=usable_steps(result) or None)
        self._samples[number] = sample
        self._drop_spare_logprobs()

    def _is_new(self, sample: Sample) -> bool:
        return not any(
            other.text == sample.text and abs(other.apart - sample.apart) <= thresholds.LOWEST_FLOOR
            for other in self._samples.values()
        )

    def _drop_spare_logprobs(self) -> None:
        kept = {number: sample for number, sample in self._samples.items() if sample.logprobs}
        if len(kept) > _KEPT_WITH_LOGPROBS:
            likest = min(kept, key=lambda n: (kept[n].text != self._samples[0].text, kept[n].apart))
            self._samples[likest] = kept[likest].replace(logprobs=None)


def _sample(result: Result) -> Sample:
    tokens = result.token_ids if result.seen("token_ids") else None
    if tokens is None and (steps := usable_steps(result)):
        tokens = (*(step.id for step in steps), *[UNKNOWN_TOKEN] * (len(steps) < len(result.logprobs or ())))
    return Sample(
        text="\n\n".join(filter(None, (result.reasoning, result.said))),
        token_ids=tokens,
        finish_reason=result.finish_reason,
        at_stop_string=isinstance(result.stop_reason, str),
    )
