"""The model calls of one column's diagnosis: within a budget, behind people's own requests, and recorded."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Literal, TypeVar

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, ColumnEvidence
from vlmdiff.diagnosis.columns import cases, unparsed
from vlmdiff.diagnosis.evidence.image_markers import with_models_placeholders
from vlmdiff.diagnosis.experiments.continuation import Continuation
from vlmdiff.diagnosis.experiments.spooled_blobs import SpooledBlobs
from vlmdiff.diagnosis.replay import drift, floor, recorded, retokenize
from vlmdiff.diagnosis.replay.backend_reference import BackendReference, Scoring
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.diff.frames import ids_follow_the_frames
from vlmdiff.diff.tiles import comparable
from vlmdiff.errors import EngineError, OutOfMemoryError
from vlmdiff.runtime.deadlines import work_timeout
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.recorded import NotRecordedError, RecordedReference
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.findings import Experiment
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Result
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.schema.trace import Trace, TraceBuilder
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

Outcome = TypeVar("Outcome")
Kind = Literal["imitate", "repair", "control"]
_MOST_GUESSES = 8
_USUAL_CALLS, _MOST_SECONDS = 20, 1800
"""A diagnosis usually takes about as long as so many answers."""


class BudgetSpentError(Exception):
    pass


class Harness:
    """A *request* here is a Job before any column's own fixes and overrides: what both would be sent."""

    def __init__(
        self, case: Case, pool: BackendPool, experiments: list[Experiment], announce: Callable[[str], None]
    ) -> None:
        self.case, self._pool, self._experiments, self._announce = case, pool, experiments, announce
        self.blobs = SpooledBlobs(case.blobs)
        """The run's images and tiles, and the tiles of whatever was prepared here."""
        self.priority = Priority.EXPERIMENT if case.run.origin.in_background else Priority.REPLAY
        self.restarts = pool.restarts
        self.calls = 0
        self.tokens_judged: int | None = None
        """Where experiments have judged only the start of the answer."""
        self.calls_left: int | None = None
        request = case.run.request
        conversation = request.conversation.for_column(case.candidate.name)
        self.request = Job(conversation, request.decoding.without("n"), case.blobs)
        self._asked: list[tuple[Result, Job]] = []
        self._began = time.monotonic()

    def open_budget(self) -> float:
        """Returns the seconds that the experiments may take. By default a slow model gets more."""
        self.priority = Priority.BATCH if self.case.run.origin.in_background else Priority.EXPERIMENT
        budget = self._pool.config.diagnosis
        self.calls_left = budget.experiments
        if "seconds" in budget.model_fields_set:
            return budget.seconds
        answers = (
            column.result.timings.total or 0
            for column in (self.case.candidate, self.case.reference)
            if column
        )
        return max(budget.seconds, min(_USUAL_CALLS * max(answers), _MOST_SECONDS))

    def can(self, ability: Literal["prepare", "score", "reroute", "transplant", "bisect"]) -> bool:
        configured = self.case.reference and self.case.reference.configured
        return bool(configured and getattr(configured.backend.capabilities, ability))

    @property
    def mechanisms(self) -> tuple[str, ...]:
        """Those that the reference can imitate."""
        configured = self.case.reference and self.case.reference.configured
        return configured.backend.capabilities.mechanisms if configured else ()

    @property
    def golden(self) -> RecordedReference | None:
        """The reference, if it is a golden file. It can imitate nothing."""
        configured = self.case.reference and self.case.reference.configured
        return (
            configured.backend if configured and isinstance(configured.backend, RecordedReference) else None
        )

    @property
    def reference(self) -> ColumnEvidence:
        assert self.case.reference is not None
        return self.case.reference

    def begin(self, activity: str) -> None:
        self._began = time.monotonic()
        self._announce(say("{who}: {what}", who=self.case.candidate.name, what=activity))

    def record(
        self,
        kind: Kind,
        said: Sentence,
        before: Replay | None = None,
        after: Replay | None = None,
        *,
        explains: bool = False,
        text: str | None = None,
        error: Exception | None = None,
    ) -> int:
        """The sentence must not quote the conversation, because private reports keep it."""
        self._experiments.append(
            Experiment(
                backend=self.case.candidate.name,
                kind=kind,
                description=said,
                before=before and before.drift,
                after=after and after.drift,
                floor=after and after.floor,
                text=text,
                explains=explains,
                error=None if error is None else str(error),
                seconds=time.monotonic() - self._began,
            )
        )
        self._began = time.monotonic()
        return len(self._experiments) - 1

    @contextmanager
    def attempt(self, kind: Kind, activity: str) -> Iterator[None]:
        """An experiment that fails is recorded, and the code after it goes on."""
        self.begin(activity)
        try:
            yield
        except EngineError as error:
            self.record(kind, say("{activity}: this failed.", activity=activity), error=error)

    def _as_request(self, request: Job) -> Request:
        return self.case.run.request.replace(conversation=request.conversation, decoding=request.decoding)

    async def job(self, *changes: Overrides, request: Job | None = None, column: str = "") -> Job:
        """What the reference, or `column`, is sent for the run's request, or for `request`."""
        request = request or self.request
        sent = self._as_request(request)
        return await self._pool.job(sent, sent.column(column or self.reference.name), request.blobs, *changes)

    async def as_configured(self, column: ColumnEvidence) -> Job:
        """What the request and the config alone say that `column` is sent."""
        request = self.case.run.request
        return await self._pool.job(
            request, request.column(column.name).replace(planted=None), self.case.blobs
        )

    @staticmethod
    async def overridden(job: Job, *changes: Overrides) -> Job:
        return await asyncio.to_thread(job.with_overrides, *changes)

    async def ask(
        self,
        column: ColumnEvidence,
        *changes: Overrides,
        request: Job | None = None,
        recording: IO[bytes] | None = None,
    ) -> Result:
        answer = unparsed(await self._answer(column, *changes, request=request, recording=recording))
        request = request or self.request
        answer = with_models_placeholders(answer, request.conversation, column.vocabulary)
        if self.golden:
            self._asked.append((answer, request))
        return answer

    async def _answer(
        self,
        column: ColumnEvidence,
        *changes: Overrides,
        request: Job | None,
        recording: IO[bytes] | None = None,
    ) -> Result:
        answer = Generation(column.name, self._configured(column))
        self._spend()
        job = replace(await self.job(*changes, request=request, column=column.name), recording=recording)
        if request and request.bare:  # a control of conditions/ says how it is to be sent
            job = request.sent_like_it(job)
        # One request that hangs must leave time for the others.
        patience = max(self._pool.config.diagnosis.seconds / 5, 3 * (column.result.timings.total or 0))
        try:
            async with work_timeout(patience):
                await answer.produce(job, self.priority)
        except TimeoutError:
            raise EngineError(
                say("{name} gave no answer in {patience:.3g} s.", name=column.name, patience=patience)
            ) from None
        if answer.status != "ok":
            raise EngineError(answer.error or say("The engine did not answer."))
        await asyncio.to_thread(self.blobs.add, answer.builder.blobs)
        return await with_token_text(answer.result(), self._pool.vocabularies, decoding=job.decoding)

    async def rerun(
        self, repair: Overrides, columns: Sequence[str], *also: Overrides, request: Job | None = None
    ) -> Case:
        """The case as it would be with `repair` on those columns, and `also` on both."""
        case, request = self.case, request or self.request
        pair = [column for column in (case.reference, case.candidate) if column]
        fixes = {column.name: ((repair,) if column.name in columns else ()) + also for column in pair}
        results = [
            await self._answer(column, *fixes[column.name], request=request)
            if fixes[column.name] or request is not self.request
            else case.run.result(column.name)
            for column in pair
        ]
        sent = self._as_request(request)
        changed = tuple(c.replace(fixes=(*c.fixes, *fixes[c.name])) for c in sent.columns if c.name in fixes)
        run = case.run.replace(
            request=sent.replace(columns=changed), results=tuple(results), reference=pair[0].name
        )
        return (await cases(run, self.blobs.beneath(request.blobs), self._pool))[-1][0]

    async def prepare(self, job: Job) -> Trace:
        builder = TraceBuilder()
        builder.add(await self.call(lambda configured: configured.backend.prepare(job)))
        await asyncio.to_thread(self.blobs.add, builder.blobs)
        return builder.trace()

    def with_inputs_of(self, job: Job, result: Trace, ids: bool = True, pixels: bool = True) -> Job:
        """The reference's job with whatever `result` showed of its own inputs in their place."""
        job = replace(job, blobs=self.blobs.beneath(job.blobs))
        filler = self.reference.result.image_token_ids
        if pixels and result.frames and all(frames.indices for frames in result.frames):
            job = replace(job, frames=tuple(frames.indices or () for frames in result.frames))
        # The processor makes a video's fillers itself, from the frames that it is given.
        fits = not ids_follow_the_frames(job.conversation, self.reference.result, result)
        if ids and fits and result.seen("prompt_token_ids") and result.prompt_token_ids:
            fillers = set(result.image_token_ids) if filler else set()
            if filler and fillers.isdisjoint(result.prompt_token_ids):
                job, pixels = job.with_overrides(Overrides(messages=("no_images",))), False
            tokens = tuple(filler[0] if token in fillers else token for token in result.prompt_token_ids)
            job = replace(job, prompt_token_ids=tokens)
        elif ids and result.seen("prompt"):
            job = replace(job, prompt=result.prompt)
        own = self.reference.result.pixels
        if pixels and result.seen("pixels") and result.pixels and (not own or comparable(own, result.pixels)):
            job = replace(job, pixels=result.pixels)
        return job

    async def replay(self, job: Job, answer: Result, length: int | None = None) -> Replay:
        """Make the reference give `answer`, or its first tokens, and measure the floor on the same input."""
        replay = await self.score(job, answer, length)
        return replay if replay.rounding else await self.with_floor(job, answer, replay)

    async def score(self, job: Job, answer: Result, length: int | None = None) -> Replay:
        """A replay with no floor, which is enough to rank faults and not to accept one."""
        steps = drift.usable_steps(answer)[:length]
        steps = steps[: self._before_an_image([step.id for step in steps])]
        if not steps:
            scored = await self._score_text(job, answer)
            return Replay(scored, drift.margins(scored), by_logprobs=False)
        if self.golden:
            return await self._against_golden(self.golden, job, answer, length)
        masked = self.may_be_masked(job, answer)
        given = await asyncio.to_thread(lambda: [drift.reported(step) for step in steps])
        if masked and all(len(top) < 2 for top in given):
            raise EngineError(say("Under a JSON constraint, a replay needs more than one logprob a token."))
        scored = await self._score(job, [step.id for step in steps], [tuple(top) for top in given], "float32")
        return await asyncio.to_thread(floor.compared, steps, scored, masked)

    async def _against_golden(
        self, golden: RecordedReference, job: Job, answer: Result, length: int | None
    ) -> Replay:
        """Up to the first difference, and on from there if the engine takes the start of an answer."""
        recording, masked = await golden.answered(job), self.may_be_masked(job, answer)
        steps = drift.usable_steps(answer)[:length]
        own = await asyncio.to_thread(recorded.compared, recording, steps, length, masked)
        replay = await self.with_floor(job, answer, own)
        if self.case.can_ask and not masked:
            request = next((request for one, request in self._asked if one is answer), self.request)
            ask, with_floor = partial(self.ask, self.case.candidate), partial(self.with_floor, job, answer)
            going_on = Continuation(self.case.candidate, golden, recording, request, answer, ask, with_floor)
            replay = await going_on.extended(replay)
        if length and recorded.clears_too_little(replay, recording, length):
            raise NotRecordedError(say("Too little of this answer could be compared with the golden file."))
        return replay

    async def forced(self, job: Job, tokens: list[int], precision: Precision) -> list[Scored]:
        return await self._score(job, tokens, [()] * len(tokens), precision)

    def _before_an_image(self, tokens: Sequence[int]) -> int:
        """How many can be replayed. After an image token in an answer, the model would look for an image."""
        fillers = {*self.reference.result.image_token_ids, *self.reference.result.video_token_ids}
        return next((at + 1 for at, token in enumerate(tokens) if token in fillers), len(tokens))

    def precision(self, job: Job, answer: Result) -> Precision:
        """The one whose rounding is the floor. Tiles that round an engine's pixels count as bfloat16."""
        rounded_input = job.pixels is not None and not job.pixels.exact
        return "bfloat16" if rounded_input or self.case.bits else drift.coarser(answer, self.reference.result)

    async def with_floor(self, job: Job, answer: Result, replay: Replay) -> Replay:
        if bits := self.case.bits:
            replay = replace(replay, bits=bits, miscounted=await self._miscounts(job, answer))
        precision = self.precision(job, answer)
        exactly = (
            max(replay.by_token) < thresholds.LOWEST_FLOOR
            and drift.coarser(self.reference.result) == "float32"
        )
        if precision == "float32" or exactly:  # no floor is lower, so none is worth a pass
            return replace(replay, rounding=(0.0,) * len(replay.by_token))
        if self.golden:
            passes = recorded.RecordedPasses(await self.golden.answered(job), replay, precision)
            return await floor.by_passes(replay, passes)
        masked = replay.by_logprobs and self.may_be_masked(job, answer)
        reference = BackendReference(job, self._configured(self.reference).backend.capabilities, self._pass)
        try:
            return await floor.measured(replay, reference, precision, masked)
        except EngineError as error:
            self.record("control", say("Measured the floor for rounding: this failed."), error=error)
            return replace(replay, out_of_memory=isinstance(error, OutOfMemoryError))

    async def _miscounts(self, job: Job, answer: Result) -> bool:
        if not (answer.prompt_token_count and self.can("prepare")):
            return False
        ids = job.prompt_token_ids or (await self.prepare(job)).prompt_token_ids
        return bool(ids) and len(ids or ()) != answer.prompt_token_count

    def may_be_masked(self, job: Job, answer: Result) -> bool:
        if job.decoding.constrained or job.decoding.replace(**self.case.candidate.departures).constrained:
            return True
        return drift.looks_like_json(answer.text) and not drift.looks_like_json(self.reference.result.text)

    async def _score_text(self, job: Job, answer: Result) -> list[Scored]:
        vocabulary, known = self.reference.vocabulary, bool(answer.seen("token_ids") and answer.token_ids)
        expected = self.reference.result.token_ids or ()
        tokens: list[int] | None = list(answer.token_ids or ()) if known else None
        if vocabulary and not known:
            tokens = await asyncio.to_thread(retokenize.first_guess, answer.text, expected, vocabulary)
        if vocabulary and not tokens and not answer.text and answer.finish_reason == "stop":
            # An empty answer is an end token at once, and the likeliest one.
            ends = [list(vocabulary.end_ids)]
            (first,) = await self._score(job, ends[0][:1], ends, "float32") if ends[0] else (None,)
            tokens, known = [max(first.candidates, key=first.candidates.__getitem__)] if first else None, True
        for _ in range(_MOST_GUESSES):
            if not tokens:
                break
            tokens = tokens[: self._before_an_image(tokens)]
            scored = await self._score(job, tokens, [()] * len(tokens), "float32")
            if known or not vocabulary:
                return scored
            better = await asyncio.to_thread(retokenize.better_guess, tokens, scored, vocabulary)
            if better is None:
                return scored
            tokens = better
        raise EngineError(say("The tokens behind its text could not be worked out."))

    async def logprobs(
        self, job: Job, tokens: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> list[Scored]:
        count = self._before_an_image(tokens)
        return await self._score(job, list(tokens[:count]), candidates[:count], "float32")

    async def _score(
        self, job: Job, tokens: list[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        return await self._pass(lambda own: own.backend.score(job, tokens, candidates, precision))

    async def _pass(self, work: Scoring) -> list[Scored]:
        self._spend()
        return await self.call(work)

    async def call(
        self, work: Callable[[ConfiguredBackend], Awaitable[Outcome]], column: ColumnEvidence | None = None
    ) -> Outcome:
        """On the reference, unless `column` is given."""
        configured = self._configured(column or self.reference)
        async with configured.slot(self.priority):
            try:
                async with asyncio.timeout(configured.config.timeout):
                    return await work(configured)
            except TimeoutError:
                who = column.name if column else say("The reference")
                raise EngineError(
                    say("{who} took more than {timeout:g} s.", who=who, timeout=configured.config.timeout)
                ) from None

    def _spend(self) -> None:
        if self.calls_left is not None:
            if self.calls_left == 0:
                raise BudgetSpentError
            self.calls_left -= 1
        self.calls += 1

    @staticmethod
    def _configured(column: ColumnEvidence) -> ConfiguredBackend:
        if column.configured is None:
            raise EngineError(say("{name} is no longer configured as it was for this run.", name=column.name))
        return column.configured
