"""Testing hypotheses. One is kept only if it brings drift to the floor, and does so on a second request."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments import hypotheses, prompt_edits, requests
from vlmdiff.diagnosis.experiments.hypotheses import Hypothesis
from vlmdiff.diagnosis.experiments.trials import Trial, Trials, excess
from vlmdiff.diagnosis.explain.sentences import action
from vlmdiff.diagnosis.kinds import CAUSES
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job

_MOST_RIVALS = 6
_AS_WELL = 1.5
_DECISIVE = 10
"""A fall in drift by this factor leaves no room for a rival, so costly ones are not tried."""
_FIRST_EDITS = 3
_SEEDS = (11, 22)


@dataclass
class Fit:
    hypothesis: Hypothesis
    symptom: Symptom
    predicts: bool
    """A second request showed the fault too, and the hypothesis removed it there."""
    faint: bool = False
    """The request's own drift was too small to halve, so both tests were passed on others like it."""


class Search:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.harness, self.case = trials, trials.harness, trials.case
        self.usage_offset = 0
        """What the candidate's count of prompt tokens is off by, when its logprobs show no such tokens."""

    def _is_open(self, hypothesis: Hypothesis) -> bool:
        """Nothing is guessed about an input that the candidate showed."""
        d, case = hypothesis.difference, self.case
        if not self.harness.can("transplant" if hypothesis.rewrite else "prepare"):
            return False
        if d.stage == "model":
            return True
        if d.stage in ("image_loading", "resize") or d.kind == "other_image_order":
            return case.once(pixels_differ) is None
        return not (case.both_saw("prompt") or case.both_saw("prompt_token_ids"))

    async def best(self, before: Trial, family: Iterable[Hypothesis], count: bool = True) -> Fit | None:
        """With `count`, only hypotheses that give the candidate's count of prompt tokens are tried."""
        fitting, tried = [], 0
        for hypothesis in filter(self._is_open, family):
            if (trial := await self.ranked(before, hypothesis, count)) is None:
                continue
            tried += 1
            if trial.replay.drift < 0.8 * before.replay.drift:
                fitting.append(trial)
            new_pixels = trial.inputs.pixels != before.inputs.pixels
            decisive = trial.replay.by_logprobs and trial.replay.drift * _DECISIVE < before.replay.drift
            if new_pixels and decisive and (fit := await self._choose(before, [fitting.pop()])):
                return fit
        fit = await self._choose(before, fitting)
        if tried and not fit:
            self.harness.record(
                "imitate", f"Tried {tried} hypotheses on the reference: none reaches the floor."
            )
        return fit

    async def ranked(self, before: Trial, hypothesis: Hypothesis, count: bool) -> Trial | None:
        steps = (*before.steps, hypothesis)
        try:
            inputs = await self.trials.inputs(before.request, steps, before.answer)
            allowed = {0, self.usage_offset} if count else {0, self.usage_offset, before.excess}
            if inputs.key == before.inputs.key or excess(before.answer, inputs) not in allowed:
                return None
            self.harness.begin(f"Trying: it {action(hypothesis.difference, 'the reference')}")
            replay = await self.trials.score(inputs, before.answer, floor=False)
        except EngineError:  # the template, the processor or the model refuses such an input
            return None
        return Trial(before.request, steps, before.answer, inputs, replay)

    async def _choose(self, before: Trial, ranked: Sequence[Trial]) -> Fit | None:
        """The best that passes both tests. Its step goes unnamed if a rival fits as well."""
        ranks = await self._ranks(before, sorted(ranked, key=lambda trial: trial.replay.rank)[:_MOST_RIVALS])
        passed: list[tuple[Fit, float]] = []
        for trial, rank in ranks:
            trial = await self._with_floor(trial)
            if trial.accounts_for(before) and (fit := await self._second_request(before, trial)):
                passed.insert(0 if fit.predicts else len(passed), (fit, rank))
                if fit.predicts or not self.case.can_ask:
                    break
        if not passed:
            return None
        (fit, least), rivals = passed[0], []
        for trial, rank in (one for one in ranks if one[0].steps[-1] is not fit.hypothesis):
            if before.replay.by_logprobs:
                as_well = rank <= _AS_WELL * least
            else:
                as_well = rank >= least and (await self._with_floor(trial)).accounts_for(before)
            rivals += [trial.steps[-1].difference] * as_well
        fit.symptom.details = tuple(rivals)
        if rivals and self.case.can_ask:
            fit.symptom.details = (fit.hypothesis.difference, *rivals)
            fit.symptom.difference = fit.hypothesis.unnamed
            fit.predicts &= all(CAUSES[rival.kind] == fit.symptom.cause for rival in rivals)
        return fit

    async def _with_floor(self, trial: Trial) -> Trial:
        return replace(trial, replay=await self.trials.score(trial.inputs, trial.answer))

    async def _ranks(self, before: Trial, trials: Sequence[Trial]) -> list[tuple[Trial, float]]:
        """From the best, over two requests. Of those that give the same inputs on both, one is kept."""
        ranks: dict[object, tuple[Trial, float]] = {}
        close = [one for one in trials if one.replay.drift <= before.replay.drift / 2 or before.excess]
        for trial in close:
            key: tuple[object, ...] = (trial.inputs.key,)
            rank = trial.replay.rank
            with suppress(EngineError):  # the second request is tested, and a failure recorded, later
                if len(close) > 1 and self.case.can_ask:
                    request = await self._second(before, _SEEDS[0])
                    answer = await self.trials.ask(request)
                    inputs = await self.trials.inputs(request, trial.steps, answer)
                    key += (inputs.key,)
                    rank += (await self.trials.score(inputs, answer, floor=False)).rank
            ranks.setdefault(key, (trial, rank))
        return sorted(ranks.values(), key=lambda one: one[1])

    @staticmethod
    async def _second(before: Trial, seed: int) -> Job:
        return await asyncio.to_thread(requests.second, before.request, seed)

    async def _second_request(self, before: Trial, trial: Trial) -> Fit | None:
        """None when a second request refutes the hypothesis."""
        harness, hypothesis = self.harness, trial.steps[-1]
        supposed = f"as if {self.case.who} {action(hypothesis.difference, 'the reference')}"
        first = harness.record(
            "imitate", f"Replayed the answer {supposed}.", before.replay, trial.replay, explains=True
        )
        symptom = Symptom(hypothesis.difference, status="suspected", decisive=False, experiments=(first,))
        symptom.repair, symptom.repair_scope = (
            hypothesis.repair,
            "everyone" if hypothesis.repair_both else "candidate",
        )
        for seed in _SEEDS if self.case.can_ask else ():
            with harness.attempt("imitate", "Testing that on a second request"):
                request = await self._second(before, seed)
                without, second = [
                    await self.trials.run(request, steps) for steps in (before.steps, trial.steps)
                ]
                holds = second.accounts_for(without)
                description = f"Sent a second, different request, and replayed its answer {supposed}."
                index = harness.record("imitate", description, without.replay, second.replay, explains=holds)
                if second.faulty or second.excess not in (trial.excess, 0):
                    return None
                if holds or (second.clean and without.excess and not second.excess):
                    symptom.experiments += (index,)
                    return Fit(hypothesis, symptom, predicts=True)
        return Fit(hypothesis, symptom, predicts=False)

    async def prompt_edit(self, before: Trial, whole: Trial) -> Fit | None:
        """One edit, or else two: the second is added to the few that lower the drift most.

        `before` may be `whole` without its images. An edit that gives the token counts of both comes first.
        """
        vocabulary = self.harness.reference.vocabulary
        if vocabulary is None or not before.inputs.ids:
            return None
        cued, bare = (
            self.harness.reference.render(before.request.conversation, on) or "" for on in (True, False)
        )
        edits = list(
            prompt_edits.edits(before.inputs.ids, vocabulary, cued.removeprefix(bare) if bare else "")
        )
        singles = {edit: hypotheses.of_edits([edit], vocabulary) for edit in edits}
        of_both = [one for one in singles.values() if whole is not before and await self.counts(whole, one)]
        fit = await self.best(before, of_both) or await self.best(before, singles.values())
        if fit or not before.replay.by_logprobs:
            return fit
        drifts = {}
        for edit, single in singles.items() if abs(before.excess) > 1 else ():
            with suppress(EngineError):
                inputs = await self.trials.inputs(before.request, (*before.steps, single), before.answer)
                if self._is_open(single) and 0 < excess(before.answer, inputs) / before.excess < 1:
                    drifts[edit] = (await self.trials.score(inputs, before.answer, floor=False)).drift
        promising = sorted(
            (edit for edit in drifts if drifts[edit] < before.replay.drift), key=drifts.__getitem__
        )
        pairs = {frozenset((a, b)): [a, b] for a in promising[:_FIRST_EDITS] for b in drifts if a != b}
        return await self.best(before, (hypotheses.of_edits(pair, vocabulary) for pair in pairs.values()))

    async def counts(self, before: Trial, hypothesis: Hypothesis) -> bool:
        """Whether it gives the candidate's count of prompt tokens."""
        with suppress(EngineError):
            return not excess(
                before.answer, await self.trials.inputs(before.request, (*before.steps, hypothesis))
            )
        return False

    async def area(self, before: Trial) -> Fit | None:
        """Bisect on the area that the image is resized to, until the count of tokens agrees."""
        pixels, larger = before.inputs.pixels, before.excess > self.usage_offset
        if not (pixels and pixels.layout == "patches"):
            return None
        area = max(tile.width * tile.height for tile in pixels.tiles)
        low, high = (area, min(area * 32, 2**24)) if larger else (1, area)
        with suppress(EngineError):
            while high - low > high / 50:
                middle = (low + high) // 2
                guesses = [hypotheses.of_area(middle, larger)]
                left = await self.trials.excess(before.request, (*before.steps, *guesses), before.answer)
                if left == self.usage_offset:
                    return await self.best(before, guesses)
                low, high = (middle + 1, high) if left > self.usage_offset else (low, middle)
        return None
