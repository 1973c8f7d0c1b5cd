"""The model calls of one column's diagnosis: within a budget, behind people's own requests, and recorded."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from statistics import fmean
from typing import Literal, TypeVar

from vlmdiff.diagnosis.case import Case, ColumnEvidence
from vlmdiff.diagnosis.replay import drift, retokenize
from vlmdiff.diagnosis.replay.drift import LOWEST_FLOOR, MARGIN, Replay
from vlmdiff.errors import EngineError
from vlmdiff.runtime.backend import Precision, Scored
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.findings import Experiment
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Trace, TraceBuilder
from vlmdiff.transforms.overrides import Overrides

Outcome = TypeVar("Outcome")
_MOST_GUESSES = 8
_LOWEST_FOR_TEXT = 0.01


class BudgetSpentError(Exception):
    pass


class Harness:
    def __init__(
        self, case: Case, pool: BackendPool, experiments: list[Experiment], say: Callable[[str], None]
    ) -> None:
        self.case, self._pool, self._experiments, self._say = case, pool, experiments, say
        self.blobs = dict(case.blobs)
        """The run's images and tiles, and the tiles of whatever was prepared here."""
        self.priority = Priority.EXPERIMENT if case.run.origin.batch_id else Priority.REPLAY
        self.calls_left: int | None = None
        self._began = time.monotonic()

    def open_budget(self) -> None:
        self.priority = Priority.BATCH if self.case.run.origin.batch_id else Priority.EXPERIMENT
        self.calls_left = self._pool.config.diagnosis.experiments

    def can(self, ability: Literal["prepare", "score", "transplant"]) -> bool:
        configured = self.case.reference and self.case.reference.configured
        return bool(configured and getattr(configured.backend.capabilities, ability))

    @property
    def reference(self) -> ColumnEvidence:
        assert self.case.reference is not None
        return self.case.reference

    def begin(self, activity: str) -> None:
        self._began = time.monotonic()
        left = "" if self.calls_left is None else f" ({self.calls_left} model calls left)"
        self._say(f"{self.case.candidate.name}: {activity}{left}")

    def record(
        self,
        kind: Literal["imitate", "repair", "control"],
        description: str,
        before: Replay | None = None,
        after: Replay | None = None,
        *,
        explains: bool = False,
        text: str | None = None,
        error: Exception | None = None,
    ) -> int:
        """The description must not quote the conversation: private reports keep it."""
        self._experiments.append(
            Experiment(
                backend=self.case.candidate.name,
                kind=kind,
                description=description,
                before=before and before.drift,
                after=after and after.drift,
                floor=after and after.floor,
                text=text,
                explains=explains,
                error=None if error is None else str(error),
                seconds=time.monotonic() - self._began,
            )
        )
        return len(self._experiments) - 1

    async def job(self, *changes: Overrides, candidate: ColumnEvidence | None = None) -> Job:
        """What the reference, or `candidate`, would be sent after these changes to the request."""
        request = self.case.run.request
        return await self._pool.job(
            request, request.column((candidate or self.reference).name), self.blobs, *changes
        )

    async def as_configured(self, candidate: ColumnEvidence) -> Job:
        """What the request and the config alone say that `candidate` is sent."""
        request = self.case.run.request
        return await self._pool.job(
            request, request.column(candidate.name).replace(planted=None), self.case.blobs
        )

    @staticmethod
    async def overridden(job: Job, *changes: Overrides) -> Job:
        return await asyncio.to_thread(job.with_overrides, *changes)

    async def ask(self, candidate: ColumnEvidence, *changes: Overrides) -> Result:
        configured = self._configured(candidate)
        self._spend()
        answer = Generation(candidate.name, configured)
        await answer.produce(await self.job(*changes, candidate=candidate), self.priority)
        if answer.status != "ok":
            raise EngineError(answer.error or "The engine did not answer.")
        self.blobs |= answer.builder.blobs
        return await with_token_text(answer.result(), self._pool.vocabularies)

    async def prepare(self, job: Job) -> Trace:
        builder = TraceBuilder()
        builder.add(await self._call(lambda configured: configured.backend.prepare(job)))
        self.blobs |= builder.blobs
        return builder.trace()

    def with_inputs_of(self, job: Job, result: Trace, ids: bool = True, pixels: bool = True) -> Job:
        """The reference's job with whatever `result` showed of its own inputs in their place."""
        changes: dict[str, object] = {"blobs": {**self.blobs, **job.blobs}}
        filler = self.reference.result.image_token_ids
        if ids and result.seen("prompt_token_ids") and result.prompt_token_ids:
            candidate = set(result.image_token_ids) if filler else set()
            changes["prompt_token_ids"] = tuple(
                filler[0] if t in candidate else t for t in result.prompt_token_ids
            )
            if filler and candidate.isdisjoint(result.prompt_token_ids):
                job = job.with_overrides(Overrides(messages=("no_images",)))
        elif ids and result.seen("prompt"):
            changes["prompt"] = result.prompt
        if pixels and result.seen("pixels") and result.pixels and result.pixels.layout != "opaque":
            changes["pixels"] = result.pixels
        return replace(job, **changes)  # type: ignore[arg-type]

    async def replay(self, job: Job, answer: Result, like: Replay | None = None) -> Replay:
        """Make the reference give `answer`. The floor of `like` is used in place of measuring one."""
        steps = drift.usable_steps(answer)
        masked = bool(steps) and self._may_be_masked(answer)
        if steps:
            tokens, given = [step.id for step in steps], [drift.reported(step) for step in steps]
            if masked and all(len(top) < 2 for top in given):
                raise EngineError("Under a JSON constraint, a replay needs more than one logprob a token.")
            scored = await self._score(job, tokens, [list(top) for top in given], "float32")
            by_token = drift.distances(given, scored, masked)
        else:
            tokens, scored = await self._score_text(job, answer)
            by_token = drift.margins(scored)
        if like and like.by_logprobs == bool(steps):
            return Replay(scored, by_token, like.floor, like.by_logprobs)
        # Over the reference's own likeliest tokens, so that a faulty engine's do not raise the floor.
        exact = [one.candidates if masked else dict(one.step.top) for one in scored]
        precision = drift.coarser(answer, self.reference.result)
        if max(by_token) < LOWEST_FLOOR and drift.coarser(self.reference.result) == "float32":
            precision = "float32"  # it agrees more closely than any floor, so none is worth a pass
        floor = await self._floor(job, tokens, exact, precision)
        if floor and not steps:
            floor = max(floor, _LOWEST_FOR_TEXT) * MARGIN
        return Replay(scored, by_token, floor, by_logprobs=bool(steps))

    def _may_be_masked(self, answer: Result) -> bool:
        candidate = self.case.candidate
        if candidate.decoding.constrained or candidate.decoding.replace(**candidate.departures).constrained:
            return True
        return drift.looks_like_json(answer.text) and not drift.looks_like_json(self.reference.result.text)

    async def _floor(
        self, job: Job, tokens: list[int], exact: list[dict[int, float]], precision: Precision
    ) -> float | None:
        if precision == "float32":
            return LOWEST_FLOOR
        try:
            rounded = await self._score(job, tokens, [list(top) for top in exact], precision)
        except EngineError:
            return None
        return max(LOWEST_FLOOR, fmean(drift.distances(exact, rounded)))

    async def _score_text(self, job: Job, answer: Result) -> tuple[list[int], list[Scored]]:
        vocabulary, known = self.reference.vocabulary, answer.seen("token_ids") and answer.token_ids
        reference = self.reference.result.token_ids or ()
        tokens = (
            list(known)
            if known
            else vocabulary and retokenize.first_guess(answer.text, reference, vocabulary)
        )
        for _ in range(_MOST_GUESSES):
            if not tokens:
                break
            scored = await self._score(job, tokens, [[] for _ in tokens], "float32")
            better = None if known or not vocabulary else retokenize.better_guess(tokens, scored, vocabulary)
            if better is None:
                return tokens, scored
            tokens = better
        raise EngineError("The tokens behind its text could not be worked out.")

    async def _score(
        self, job: Job, tokens: list[int], candidates: list[list[int]], precision: Precision
    ) -> list[Scored]:
        self._spend()
        return await self._call(
            lambda configured: configured.backend.score(job, tokens, candidates, precision)
        )

    async def _call(self, work: Callable[[ConfiguredBackend], Awaitable[Outcome]]) -> Outcome:
        configured = self._configured(self.reference)
        await configured.backend.ready()
        async with configured.scheduler.slot(self.priority):
            try:
                async with asyncio.timeout(configured.config.timeout):
                    return await work(configured)
            except TimeoutError:
                raise EngineError(f"The reference took more than {configured.config.timeout:g} s.") from None

    def _spend(self) -> None:
        if self.calls_left is not None:
            if self.calls_left == 0:
                raise BudgetSpentError
            self.calls_left -= 1

    @staticmethod
    def _configured(candidate: ColumnEvidence) -> ConfiguredBackend:
        if candidate.configured is None:
            raise EngineError(f"{candidate.name} is no longer configured as it was for this run.")
        return candidate.configured
