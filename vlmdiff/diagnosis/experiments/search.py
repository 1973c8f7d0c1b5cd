"""One round of the loop: the search for the next cause of a trial's drift, and the controls sent for it."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments import cache, controls
from vlmdiff.diagnosis.experiments.confirmation import Found
from vlmdiff.diagnosis.experiments.controls import Control
from vlmdiff.diagnosis.experiments.descent import descend, singly
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.repairs import Repair
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.replay.drift import pooled
from vlmdiff.errors import EngineError
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import say

_MORE_REQUESTS = (11, 22, 33)


@dataclass(frozen=True)
class Outcome:
    """A stage's answer: causes that can be removed, or else what is suspected. It ends the round."""

    found: Sequence[Found] = ()
    suspects: Sequence[Symptom] = ()


@dataclass
class Search:
    trials: Trials
    before: Trial
    symptoms: Sequence[Symptom] = ()
    """All that the diagnosis knows so far."""
    earlier: Sequence[Found] = ()
    """The causes that are removed in `before`."""
    text: Trial | None = None
    """The control with no images, once it has been sent. It is `before` for a request that has none."""
    experiments: tuple[int, ...] = field(default=(), init=False)
    """The controls of this round."""

    @property
    def case(self) -> Case:
        return self.trials.case

    @property
    def harness(self) -> Harness:
        return self.trials.harness

    @property
    def pixels_hidden(self) -> bool:
        return self.case.has_images and self.case.once(pixels_differ) is None

    @property
    def miscounted(self) -> bool:
        return self.before.excess != self.trials.usage_offset

    async def send(self, control: Control, ground: Trial | None = None) -> Trial | None:
        """The control, made from `ground` or else from `before`, and judged against its own floor.

        None when it could not be run. A text with no logprobs is too coarse to judge a control by.
        """
        ground = ground or self.before
        if not (self.case.can_ask and ground.replay.by_logprobs):
            return None
        self.harness.begin(say("Asking again, {how}", how=control.name))
        try:
            trial = await self.trials.run(
                await asyncio.to_thread(control.make, ground.request), ground.faults
            )
        except EngineError as error:
            failed = say("Asked again, {how}: this failed.", how=control.name)
            self.experiments += (self.harness.record("control", failed, error=error),)
            return None
        said = controls.outcome(control.name, trial)
        index = self.harness.record("control", said, ground.replay, trial.replay, explains=trial.clean)
        self.experiments += (index,)
        return trial

    async def repaired(self, repair: Repair, ground: Trial | None = None) -> Trial | None:
        with self.harness.attempt("repair", say("Asking again, {how}", how=repair.name)):
            request = await repair.apply((ground or self.before).request)
            return await self.send(Control(repair.name, lambda _: request), ground)
        return None

    async def smallest(self) -> Trial:
        """`before`, with smaller images if they are large and the drift stays. Each try then costs less."""
        fillers = set(self.harness.reference.result.image_token_ids)
        large = sum(token in fillers for token in self.before.inputs.ids) > thresholds.LARGE_IMAGES
        smaller = await self.send(controls.smaller()) if large and not self.before.excess else None
        return smaller if smaller and smaller.faulty and not smaller.excess else self.before

    async def guess(
        self, *families: Iterable[Fault], ground: Trial | None = None, counted: bool = True
    ) -> Outcome | None:
        """Logprobs leave no room for a rival in a later family. A text alone does, so all are tried."""
        ground = ground or self.before
        for choice in map(singly, families) if ground.replay.by_logprobs else [singly(*families)]:
            if found := await descend(self.trials, ground, [choice], counted=counted):
                return Outcome(found)
        return None

    async def stale_cache(self) -> Outcome | None:
        """If that is proven. The probe is sent once in a diagnosis."""
        trials = self.trials
        if trials.cache_probe is None:
            possible = self.case.can_ask and self.case.has_images
            trials.cache_probe = await cache.probe(trials, self.before.faults) if possible else []
        proven = [symptom for symptom in trials.cache_probe if symptom.status == "proven"]
        return Outcome(suspects=proven) if proven else None

    @property
    def cache_suspects(self) -> list[Symptom]:
        return [symptom for symptom in self.trials.cache_probe or () if symptom.status != "proven"]

    def suspect(self, found: Difference) -> Symptom:
        return Symptom(found, status="suspected", decisive=False, experiments=self.experiments)

    def suspecting(self, *found: Difference) -> Outcome:
        return Outcome(suspects=list(map(self.suspect, found)))

    def by_repair(self, found: Difference, repair: Repair) -> Outcome:
        """For the repair that was sent last, which removed the drift."""
        symptom = self.suspect(found)
        symptom.repair, symptom.repair_scope = repair.overrides, "everyone"
        symptom.experiments = self.experiments[-1:]
        return Outcome([Found(symptom, repair)])

    async def by_new_image(self, found: Difference, repair: Repair) -> Outcome:
        """For a repair that sends another file, and so gets past a weak cache as well."""
        if stale := await self.stale_cache():
            return stale
        return self.suspecting(found) if self.cache_suspects else self.by_repair(found, repair)

    async def the_model(self, scope: str, *others: Difference) -> Outcome:
        """`others` would look the same, and are suspected after it."""
        before = self.before
        if not (before.replay.by_logprobs and (before.faulty or await self._faulty_over_several())):
            return Outcome()
        seen = self.case.both_saw("prompt_token_ids") and not self.pixels_hidden
        seen = seen and not (self.harness.golden and self.cache_suspects)  # which it has no way to prove
        scope = "same_inputs" if seen and scope == "unknown" else scope
        symptom = model.blame(self.case, before.replay, scope, seen, before.answer)
        symptom.experiments, symptom.decisive = self.experiments, seen or not before.faulty
        return Outcome(suspects=[symptom, *map(self.suspect, () if before.replay.only_outliers else others)])

    async def _faulty_over_several(self) -> bool:
        """A short answer between noise and a fault is settled by more answers to requests like it."""
        replays = [self.before.replay]
        for seed in _MORE_REQUESTS:
            trial = await self.send(controls.like_it(seed))
            if trial is None or not trial.replay.by_logprobs or trial.replay.floor is None:
                return False
            replays.append(trial.replay)
        return self.before.replay.floor is not None and pooled(replays).level == "fault"
