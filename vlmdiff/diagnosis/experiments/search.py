"""Searching by replay for what an engine did to inputs that it hides."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vlmdiff.diagnosis.case import Hypothesis, Symptom
from vlmdiff.diagnosis.causes import HYPOTHESES, image_size, sampling
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Status
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Trace
from vlmdiff.transforms.overrides import Overrides

Steps = tuple[Hypothesis, ...]
_BRIEF = Overrides(decoding={"max_tokens": 24})
_IMPROVES = 0.7
"""A step that leaves this share of the drift, or less, is kept while the search goes on."""


@dataclass
class Trial:
    steps: Steps
    replay: Replay
    experiments: tuple[int, ...]
    fits: bool
    converges: bool | None = None
    """None when no repair was tried."""


class Search:
    def __init__(self, harness: Harness, base: Job, before: Replay) -> None:
        self.harness, self.base, self.before = harness, base, before
        self.kept: Trial | None = None
        self.trials: list[Trial] = []
        self._made: dict[tuple[str, ...], tuple[Job, Trace] | None] = {}
        self._tried: set[object] = set()
        result = harness.case.result
        self._count = result.prompt_token_count
        self.pool = [
            step
            for suspects in HYPOTHESES
            for step in suspects(harness.case)
            if harness.can("prepare")
            and not self._was_seen(step)
            and (harness.can("transplant") or not (step.rewrite or step.keep))
        ]

    def _was_seen(self, step: Hypothesis) -> bool:
        case = self.harness.case
        if step.cause.startswith("image_") and (step.cause != "image_order" or not step.repair_both):
            return case.both_saw("pixels")
        return case.both_saw("prompt") or case.both_saw("prompt_token_ids")

    @property
    def fitting(self) -> list[Trial]:
        return sorted((trial for trial in self.trials if trial.fits), key=lambda trial: trial.replay.drift)

    @property
    def counted_alike(self) -> bool:
        """Whether the engine's count of prompt tokens, if it gave one, is accounted for without a step."""
        reference = self.harness.reference.result.prompt_token_count
        return not (self._count and reference and self._count != reference) or bool(
            self.base.prompt_token_ids or self.base.prompt
        )

    @property
    def steps(self) -> Steps:
        return self.kept.steps if self.kept else ()

    async def match_length(self) -> bool:
        """Try what gives the prompt the length that the engine counted. False if nothing does."""
        if not self.pool:
            return True
        plain = await self._make(())
        if plain and self._has_the_length(plain[1]):
            self._tried.add(_identity(plain[1]))
            return True
        self.harness.begin("Looking for what gives the prompt its length")
        lengths = [(step, await self._length((step,))) for step in self.pool]
        options: list[Steps] = [(step,) for step, length in lengths if length == self._count]
        options += [(step,) for step in await self._fitted_sizes(plain)]
        if not any(not steps[0].keep for steps in options) and plain and self._count:
            start = len(plain[1].prompt_token_ids or ())
            changing = [
                (step, length) for step, length in lengths if length not in (None, start) and not step.keep
            ]
            pairs = itertools.combinations(changing, 2)
            options += [(a, b) for (a, m), (b, n) in pairs if (m or 0) + (n or 0) - start == self._count][:6]
        await self._try_each(options, must_improve=False)
        return self.kept is not None

    async def _fitted_sizes(self, plain: tuple[Job, Trace] | None) -> list[Hypothesis]:
        """Bisect on the area that the image is resized to."""
        pixels = plain and plain[1].pixels
        if not (
            plain and pixels and self._count and pixels.layout == "patches"
        ) or self.harness.case.both_saw("pixels"):
            return []
        area, larger = (
            max(t.width * t.height for t in pixels.tiles),
            self._count > len(plain[1].prompt_token_ids or ()),
        )
        low, high = (area, min(area * 16, 2**23)) if larger else (1, area)
        while high - low > high / 50:
            step = image_size.by_area((low + high) // 2, larger)
            length = await self._length((step,))
            if length is None or length == self._count:
                return [step] if length else []
            low, high = ((low + high) // 2 + 1, high) if length < self._count else (low, (low + high) // 2)
        return []

    async def extend(self, likely: bool) -> None:
        """Add one step at a time, for as long as each brings the drift down."""
        for _ in range(2):
            # A text that nearly fits as it is would fit most guesses, so the costly ones would tell nothing.
            if self.fitting and (self.before.by_logprobs or not (likely or self.before.level == "fault")):
                return
            had = self.kept
            steps = [s for s in self.pool if s not in self.steps and not s.keep and s.family != "rare"]
            ordered = [s for s in steps if s.likely] + ([] if likely else [s for s in steps if not s.likely])
            await self._try_each(((*self.steps, step) for step in ordered), must_improve=True)
            if self.fitting or self.kept is had:
                return

    async def _try_each(self, options: Iterable[Steps], must_improve: bool) -> None:
        limit = (self.kept.replay if self.kept else self.before).drift * _IMPROVES if must_improve else None
        tried, family = [], None
        for steps in options:
            if family is not None and steps[-1].family != family:
                continue
            if (trial := await self._try(steps)) is None:
                continue
            tried.append(trial)
            # Logprobs can single out a step. A text alone fits many, and all of them are listed.
            if trial.replay.by_logprobs and (trial.converges or trial.replay.floors < 0.05):
                if not steps[-1].family:
                    break
                family = steps[-1].family
        best = min(tried, key=lambda trial: trial.replay.drift, default=None)
        if best and (limit is None or (best.replay.drift <= limit and best.replay.by_logprobs)):
            self.kept = best

    async def _try(self, steps: Steps) -> Trial | None:
        made, harness = await self._make(steps), self.harness
        if made is None or not self._has_the_length(made[1]):
            return None
        if (
            identity := (_identity(made[1]), steps[-1].family and steps[-1].action)
        ) in self._tried or identity[0] in self._tried:
            return None
        self._tried.add(identity if steps[-1].family else identity[0])
        actions = " and ".join(step.action for step in steps)
        harness.begin(f"Trying: it {actions}")
        description = f"Replayed the answer as if {harness.case.who} {actions}."
        try:
            replay = await harness.replay(made[0], harness.case.result, like=self.before)
        except EngineError as error:
            harness.record("imitate", description, error=error)
            return None
        # When the answer fits as it is, a step must at least explain the prompt's length.
        needed = replay.drift <= self.before.drift * _IMPROVES or not self.counted_alike
        fits = replay.level == "noise" and needed
        trial = Trial(
            steps,
            replay,
            (harness.record("imitate", description, self.before, replay, explains=fits),),
            fits,
        )
        self.trials.append(trial)
        if (
            replay.accounts_for(self.before)
            and harness.case.candidate.configured
            and not harness.case.candidate.pasted
        ):
            await self._repair(trial)
        return trial

    async def _repair(self, trial: Trial) -> None:
        """Several steps can fit one answer. Only the right one's repair makes the engines agree."""
        harness, candidate = self.harness, self.harness.case.candidate
        repairs = [(step.repair, step.repair_both) for step in trial.steps if step.repair]
        if not repairs or self.base.prompt_token_ids or self.base.prompt:
            return
        harness.begin("Repairing the request")
        settings = (sampling.GREEDY, _BRIEF) if self.before.by_logprobs else ()
        try:
            answer = await harness.ask(candidate, *(repair for repair, _ in repairs), *settings)
            shared = [repair for repair, both in repairs if both]
            job = await self.applied(await harness.job(*shared), [s for s in trial.steps if not s.repair])
            replay = await harness.replay(job, answer, like=self.before)
        except EngineError as error:
            harness.record("repair", "Made the fix and asked again.", error=error)
            return
        trial.converges = replay.accounts_for(self.before)
        outcome = "the engines agree" if trial.converges else "a difference remains"
        description = f"Made the fix and asked again: {outcome}."
        index = harness.record(
            "repair", description, self.before, replay, explains=trial.converges, text=answer.text
        )
        trial.experiments += (index,)

    async def applied(self, job: Job, steps: Sequence[Hypothesis]) -> Job:
        job = await self.harness.overridden(job, *(step.imitation for step in steps))
        for step in steps:
            if step.rewrite:
                job = replace(job, prompt=step.rewrite((await self.harness.prepare(job)).prompt or ""))
            if step.keep:
                job = replace(
                    job,
                    prompt_token_ids=((await self.harness.prepare(job)).prompt_token_ids or ())[step.keep],
                )
        return job

    async def _make(self, steps: Steps) -> tuple[Job, Trace] | None:
        key = tuple(f"{step.action} {step.imitation!r}" for step in steps)
        if key not in self._made:
            try:
                job = await self.applied(self.base, steps)
                self._made[key] = (job, await self.harness.prepare(job))
            except EngineError:  # the template or the processor refuses it
                self._made[key] = None
        return self._made[key]

    async def _length(self, steps: Steps) -> int | None:
        made = await self._make(steps)
        return made and len(made[1].prompt_token_ids or ())

    def _has_the_length(self, made: Trace) -> bool:
        return not self._count or self._count == len(made.prompt_token_ids or ())

    def symptoms(self) -> list[Symptom]:
        fitting = self.fitting
        converging = [trial for trial in fitting if trial.converges]
        if len(converging) == 1:
            (proof,) = converging
            refuted = [t for t in fitting if t.converges is False and t.steps[-1] not in proof.steps]
            return [
                *(
                    self._symptom(proof, step, "proven" if step.repair else "suspected")
                    for step in proof.steps
                ),
                *(self._symptom(trial, trial.steps[-1], "ruled_out") for trial in refuted),
            ]
        listed = converging or sorted(fitting, key=lambda trial: trial.converges is False)
        if not listed and self.kept and self.kept.replay.drift <= self.before.drift * _IMPROVES:
            listed = [self.kept]
        found = {
            step.action: self._symptom(trial, step, "suspected")
            for trial in reversed(listed)
            for step in trial.steps
        }
        return [
            found[action] for action in dict.fromkeys(step.action for trial in listed for step in trial.steps)
        ]

    def _symptom(self, trial: Trial, step: Hypothesis, status: Status) -> Symptom:
        case, candidate = self.harness.case, self.harness.case.candidate
        opening = {"proven": "", "ruled_out": "It fits the answer, but is not so, that "}.get(
            status, "The answer is explained if " if trial.fits else "Part of the difference is explained if "
        )
        own = candidate.fix(step.cause, "", step.value)
        advice = step.advice if step.cause == "image_pixels" else f"{step.advice} {own}".strip()
        columns = case.everyone if step.repair_both else (candidate.name,)
        finding = case.finding(
            step.cause,
            f"{opening}{candidate.who} {step.action}.",
            ""
            if status == "ruled_out"
            else advice or "Have both use the model's own template and processor.",
            status=status,
            repair=None
            if status == "ruled_out" or (candidate.pasted and not step.repair_both)
            else step.repair,
            columns=columns,
        )
        return Symptom(finding.replace(experiments=trial.experiments), decisive=status == "proven")


def _identity(made: Trace) -> object:
    return made.prompt_token_ids, made.pixels
