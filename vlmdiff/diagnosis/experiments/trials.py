"""Asking the candidate, and replaying its answer on a reference that imitates what has been found."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.hypotheses import Hypothesis
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Pixels, Trace
from vlmdiff.transforms.overrides import Overrides

Steps = tuple[Hypothesis, ...]
_SHORTEST = 16


class Inputs(NamedTuple):
    """The reference's job, and what it makes of it."""

    job: Job
    ids: tuple[int, ...]
    pixels: Pixels | None

    @property
    def key(self) -> object:
        return self.ids, self.pixels, self.job.mechanisms


@dataclass(frozen=True)
class Trial:
    request: Job
    steps: Steps
    answer: Result
    inputs: Inputs
    replay: Replay

    @property
    def excess(self) -> int:
        return excess(self.answer, self.inputs)

    @property
    def clean(self) -> bool:
        return self.replay.level == "noise"

    @property
    def faulty(self) -> bool:
        return self.replay.level == "fault"

    def accounts_for(self, before: "Trial") -> bool:
        """Near the floor, a count of tokens that now agrees makes up for a smaller fall in drift."""
        counted = before.excess and not self.excess and self.clean and not before.clean
        return self.replay.accounts_for(before.replay) or bool(
            counted and self.replay.drift < 0.8 * before.replay.drift
        )


def excess(answer: Result, inputs: Inputs) -> int:
    """How many more prompt tokens the candidate counted than the reference has. 0 when it gave no count."""
    count = (
        len(answer.prompt_token_ids or ()) if answer.seen("prompt_token_ids") else answer.prompt_token_count
    )
    return count - len(inputs.ids) if count and inputs.ids else 0


class Trials:
    def __init__(self, harness: Harness, replay: Replay) -> None:
        self.harness, self.case = harness, harness.case
        lengths = (_SHORTEST * 2**n for n in range(32))
        # A shorter answer could miss a fault that shows late, and then every control would seem to remove it.
        self.length = next(
            n for n in lengths if n >= len(replay.by_token) or replay.first(n).level == "fault"
        )
        self._answers: dict[str, Result] = {}
        self._prepared: dict[object, Trace] = {}
        self._scores: dict[object, Replay] = {}

    @property
    def request(self) -> Job:
        """The run's request, as short as still shows the drift, and decoded so that logprobs are raw."""
        request, candidate = self.harness.request, self.case.candidate
        if not (self.case.replay and self.case.replay.by_logprobs):
            return request
        settings: dict[str, object] = {"max_tokens": min(request.decoding.max_tokens, self.length)}
        settings |= {} if request.decoding.greedy else {"temperature": 0}
        if not candidate.logprobs_are_raw:
            settings |= {
                "repetition_penalty": 1,
                "presence_penalty": 0,
                "frequency_penalty": 0,
                "logit_bias": {},
            }
        return replace(request, decoding=request.decoding.replace(**settings))

    async def ask(self, request: Job) -> Result:
        if not self.case.can_ask:
            if request.conversation != self.harness.request.conversation:
                raise EngineError("It cannot be asked again.")
            return self.case.result
        key = request.conversation.model_dump_json()
        if key not in self._answers:
            self._answers[key] = await self.harness.ask(self.case.candidate, request=request)
        return self._answers[key]

    async def inputs(self, request: Job, steps: Sequence[Hypothesis], shown: Result | None = None) -> Inputs:
        """What the candidate has shown of its own inputs, in `shown`, takes the place of the reference's."""
        harness, job = self.harness, await self.harness.job(request=request)
        # Parts are moved or dropped before a template joins them, whichever was found first.
        for step in sorted(steps, key=lambda step: step.difference.kind == "message_step"):
            job = await asyncio.to_thread(step.change, job) if step.change else job
            job = await harness.overridden(job, step.imitation)
        if not harness.can("prepare"):
            return Inputs(job, (), None)
        key = (job.conversation.model_dump_json(), repr(job.processor), repr(job.decoding.extras))
        if key not in self._prepared:
            self._prepared[key] = await harness.prepare(job)
        ids, pixels = tuple(self._prepared[key].prompt_token_ids or ()), self._prepared[key].pixels
        if not harness.can("transplant"):
            return Inputs(job, ids, pixels)
        for step in steps:
            if step.rewrite:
                ids = tuple(await asyncio.to_thread(step.rewrite, ids))
                job = replace(job, prompt_token_ids=ids)
        fillers = set(harness.reference.result.image_token_ids)
        if job.prompt_token_ids and fillers and fillers.isdisjoint(ids):  # a cut took every image
            job, pixels = job.with_overrides(Overrides(messages=("no_images",))), None
        if shown is None:
            return Inputs(job, ids, pixels)
        given = harness.with_inputs_of(job, shown)
        if given.prompt and not given.prompt_token_ids:
            with suppress(EngineError):
                ids = tuple((await harness.prepare(given)).prompt_token_ids or ())
                return Inputs(given, ids, given.pixels or pixels)
            return Inputs(job, ids, pixels)
        counts = {sum(token in fillers for token in one) for one in (ids, given.prompt_token_ids or ids)}
        if given.pixels is None and len(counts - {0}) > 1:
            return Inputs(job, ids, pixels)  # the IDs are for another size of image, whose pixels are hidden
        return Inputs(given, given.prompt_token_ids or ids, given.pixels or pixels)

    async def excess(self, request: Job, steps: Sequence[Hypothesis], answer: Result) -> int:
        """Over the reference's count for the same prompt text, where that is all that the answer shows."""
        only_text = answer.seen("prompt") and not answer.seen("prompt_token_ids")
        return excess(answer, await self.inputs(request, steps, answer if only_text else None))

    async def score(self, inputs: Inputs, answer: Result, floor: bool = True) -> Replay:
        key = (inputs.key, "" if inputs.ids else inputs.job.conversation.model_dump_json(), id(answer))
        if key not in self._scores:
            self._scores[key] = await self.harness.score(inputs.job, answer, self.length)
        if floor and self._scores[key].rounding is None:
            self._scores[key] = await self.harness.with_floor(inputs.job, answer, self._scores[key])
        return self._scores[key]

    async def run(self, request: Job, steps: Steps, answer: Result | None = None) -> Trial:
        answer = answer or await self.ask(request)
        inputs = await self.inputs(request, steps, answer)
        return Trial(request, steps, answer, inputs, await self.score(inputs, answer))

    async def control(self, name: str, make: Callable[[Job], Job], before: Trial) -> tuple[Trial | None, int]:
        """Send `make(request)`, and judge the answer against its own floor. No trial when that fails."""
        self.harness.begin(f"Asking again, {name}")
        try:
            trial = await self.run(await asyncio.to_thread(make, before.request), before.steps)
        except EngineError as error:
            return None, self.harness.record("control", f"Asked again, {name}: this failed.", error=error)
        outcome = {"noise": "is at the floor", "unsure": "is near the floor", "fault": "stays"}[
            trial.replay.level
        ]
        counts = f", and it counts {trial.excess:+,} prompt tokens" * bool(trial.excess)
        description = f"Asked again, {name}: drift {outcome}{counts}."
        return trial, self.harness.record(
            "control", description, before.replay, trial.replay, explains=trial.clean
        )
