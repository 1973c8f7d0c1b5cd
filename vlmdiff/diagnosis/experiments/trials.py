"""Asking the candidate, and replaying its answer on a reference that imitates what has been found."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import views
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.faults.fault import Fault, Faults
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Frames, Pixels, Trace
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides
from vlmdiff.transforms.resizing import Resizing


class Inputs(NamedTuple):
    """The reference's job, and what it makes of it."""

    job: Job
    ids: tuple[int, ...]
    pixels: Pixels | None
    frames: tuple[Frames, ...] = ()

    @property
    def key(self) -> object:
        return self.ids, self.pixels, self.frames, self.job.mechanisms


@dataclass(frozen=True)
class Trial:
    request: Job
    faults: Faults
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
            counted and self.replay.drift < thresholds.CLOSER * before.replay.drift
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
        lengths = (thresholds.FEWEST_TOKENS_JUDGED * 2**n for n in range(32))
        # A shorter answer could miss a fault that shows late, and then every control would seem to remove it.
        self.length = next(
            n for n in lengths if n >= len(replay.by_token) or replay.first(n).level == "fault"
        )
        self._is_shortened = replay.by_logprobs and self.length < len(replay.by_token)
        self.prompt_hidden = not (self.case.both_saw("prompt") or self.case.both_saw("prompt_token_ids"))
        self.usage_offset = 0
        """What the engine's count of prompt tokens is off by, when its logprobs show no such tokens."""
        self.given: Faults = ()
        """What the reference imitates in every trial. These are allowed for, and are no findings."""
        self.cache_probe: list[Symptom] | None = None
        self._answers: dict[str, Result] = {}
        self._prepared: dict[object, Trace] = {}
        self._views: dict[Pixels, list[views.View]] = {}
        self._remade: dict[tuple[Pixels, Resizing], Pixels] = {}
        self._scores: dict[object, Replay] = {}
        self._scored: list[Result] = []
        """`_scores` knows an answer by its id(), which stays its own only while it is held here."""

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
                raise EngineError(say("It cannot be asked again."))
            return self.case.result
        key = request.conversation.model_dump_json() + repr(request.decoding.extras)
        if key not in self._answers:
            self._answers[key] = await self.harness.ask(self.case.candidate, request=request)
        return self._answers[key]

    async def inputs(self, request: Job, faults: Sequence[Fault], shown: Result | None = None) -> Inputs:
        """What the candidate has shown of its own inputs, in `shown`, takes the place of the reference's."""
        own = await self._own_inputs(request, (*self.given, *faults))
        return await self._with_inputs_of(own, shown) if shown and self.harness.can("transplant") else own

    async def _own_inputs(self, request: Job, faults: Faults) -> Inputs:
        harness, job = self.harness, await self.harness.job(request=request)
        # Parts are moved or dropped before a template joins them, whichever was found first.
        for fault in sorted(faults, key=lambda fault: fault.difference.kind == "message_step"):
            job = await asyncio.to_thread(fault.applied, job)
        if not harness.can("prepare"):
            return Inputs(job, (), None)
        prepared = await self._prepare(job)
        ids, pixels = tuple(prepared.prompt_token_ids or ()), prepared.pixels
        if not harness.can("transplant"):
            return Inputs(job, ids, pixels, prepared.frames)
        chosen = (fault.resizing.model_dump(exclude_none=True) for fault in faults if fault.resizing)
        if pixels and (choices := {name: value for one in chosen for name, value in one.items()}):
            pixels = await self._resized(job, pixels, Resizing(**choices))
            job = replace(job, pixels=pixels, blobs=harness.blobs.beneath(job.blobs))
        for fault in faults:
            if fault.rewrite:
                ids = tuple(await asyncio.to_thread(fault.rewrite, ids))
                job = replace(job, prompt_token_ids=ids)
        fillers = set(harness.reference.result.image_token_ids)
        if job.prompt_token_ids and fillers and fillers.isdisjoint(ids):  # a cut took every image
            job, pixels = job.with_overrides(Overrides(messages=("no_images",))), None
        return Inputs(job, ids, pixels, prepared.frames)

    async def _with_inputs_of(self, own: Inputs, shown: Result) -> Inputs:
        given = self.harness.with_inputs_of(own.job, shown)
        pixels, ids = given.pixels or own.pixels, given.prompt_token_ids or own.ids
        if given.prompt and not given.prompt_token_ids:
            with suppress(EngineError):
                ids = tuple((await self.harness.prepare(given)).prompt_token_ids or ())
                return Inputs(given, ids, pixels, own.frames)
            return own
        fillers = set(self.harness.reference.result.image_token_ids)
        counts = {sum(token in fillers for token in one) for one in (own.ids, ids)}
        if given.pixels is None and len(counts - {0}) > 1:
            return own  # the IDs are for another size of image, whose pixels are hidden
        return Inputs(given, ids, pixels, own.frames)

    async def _prepare(self, job: Job) -> Trace:
        key = (job.conversation.model_dump_json(), repr((job.processor, job.decoding.extras, job.frames)))
        if key not in self._prepared:
            self._prepared[key] = await self.harness.prepare(job)
        return self._prepared[key]

    async def views(self, job: Job) -> list[views.View]:
        """Of the reference's own tiles for `job`."""
        own = (await self._prepare(job)).pixels
        if own and own not in self._views:
            of_maps = (await self._prepare(await asyncio.to_thread(views.with_maps, job))).pixels or own
            self._views[own] = await asyncio.to_thread(views.read, job, own, of_maps, self.harness.blobs)
        return self._views[own] if own else []

    async def _resized(self, job: Job, own: Pixels, choices: Resizing) -> Pixels:
        if (own, choices) not in self._remade:
            blobs, found = self.harness.blobs, await self.views(job)
            pixels, files = await asyncio.to_thread(views.remade, job, own, found, choices, blobs)
            await asyncio.to_thread(blobs.add, files)
            self._remade[own, choices] = pixels
        return self._remade[own, choices]

    async def excess(self, request: Job, faults: Sequence[Fault], answer: Result) -> int:
        """Over the reference's count for the same prompt, where the answer shows its prompt."""
        shown = answer.seen("prompt") or answer.seen("prompt_token_ids")
        return excess(answer, await self.inputs(request, faults, answer if shown else None))

    async def counts(self, before: Trial, *more: Fault) -> bool:
        """Whether these faults give the engine's count of prompt tokens."""
        with suppress(EngineError):
            inputs = await self.inputs(before.request, (*before.faults, *more), before.answer)
            return not excess(before.answer, inputs)
        return False

    async def score(self, inputs: Inputs, answer: Result, floor: bool = True) -> Replay:
        key = (inputs.key, "" if inputs.ids else inputs.job.conversation.model_dump_json(), id(answer))
        if key not in self._scores:
            self._scored.append(answer)
            self._scores[key] = await self.harness.score(inputs.job, answer, self.length)
            if self._is_shortened:
                self.harness.tokens_judged = self.length
        if floor and self._scores[key].rounding is None:
            self._scores[key] = await self.harness.with_floor(inputs.job, answer, self._scores[key])
        return self._scores[key]

    async def run(self, request: Job, faults: Faults, answer: Result | None = None) -> Trial:
        answer = answer or await self.ask(request)
        inputs = await self.inputs(request, faults, answer)
        return Trial(request, faults, answer, inputs, await self.score(inputs, answer))

    async def beside(self, trial: Trial, faults: Faults, shown: bool = True) -> Trial:
        """The same answer under other faults. It takes the floor of `trial`, which saves a pass."""
        inputs = await self.inputs(trial.request, faults, trial.answer if shown else None)
        replay = (await self.score(inputs, trial.answer, floor=False)).on_the_floor_of(trial.replay)
        return Trial(trial.request, faults, trial.answer, inputs, replay)
