"""The control requests and guesses made in the search for one cause, and the symptoms that they support."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments import cache, requests
from vlmdiff.diagnosis.experiments.hidden_inputs.repairs import Repair
from vlmdiff.diagnosis.experiments.hidden_inputs.search import Fit, Search
from vlmdiff.diagnosis.experiments.hypotheses import Hypothesis
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.replay.drift import pooled
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.job import Job

_MORE_REQUESTS = (11, 22, 33)


@dataclass(eq=False)
class Found:
    """A cause, and how to remove it: by imitating it on the reference, or by repairing the request."""

    symptom: Symptom
    removal: Hypothesis | Repair
    provable: bool = True
    faint: bool = False

    @classmethod
    def of(cls, fit: Fit | None) -> "Found | None":
        return cls(fit.symptom, fit.hypothesis, fit.predicts, fit.faint) if fit else None


Outcome = Found | list[Symptom]
"""The next cause that can be removed, or else what is suspected of the drift that is left."""


class Panel:
    def __init__(self, trials: Trials) -> None:
        self.trials, self.harness, self.case = trials, trials.harness, trials.case
        self.search = Search(trials)
        self.found: list[Found] = []
        self.controls: tuple[int, ...] = ()
        """The experiments of the search for the current cause."""
        self.prompt_hidden = not (self.case.both_saw("prompt") or self.case.both_saw("prompt_token_ids"))
        self.pixels_hidden = self.case.has_images and self.case.once(pixels_differ) is None
        self._probed: list[Symptom] | None = None

    async def control(self, name: str, make: Callable[[Job], Job], before: Trial) -> Trial | None:
        """None when it could not be run. A text with no logprobs is too coarse to judge a control by."""
        if not (self.case.can_ask and before.replay.by_logprobs):
            return None
        trial, index = await self.trials.control(name, make, before)
        self.controls += (index,)
        return trial

    async def repaired(self, repair: Repair, before: Trial) -> Trial | None:
        with self.harness.attempt("repair", f"Asking again, {repair.name}"):
            request = await repair.apply(before.request)
            return await self.control(repair.name, lambda _: request, before)
        return None

    async def guess(self, before: Trial, *families: Iterable[Hypothesis], count: bool = True) -> Found | None:
        """Logprobs leave no room for a rival in a later family. A text alone does, so all are tried."""
        for family in families if before.replay.by_logprobs else [itertools.chain(*families)]:
            if fit := await self.search.best(before, family, count):
                return Found.of(fit)
        return None

    async def stale(self, before: Trial) -> list[Symptom]:
        """A stale cache, if that is proven. The probe runs once."""
        if self._probed is None:
            possible = self.case.can_ask and self.case.has_images
            self._probed = await cache.probe(self.trials, before.steps) if possible else []
        return [symptom for symptom in self._probed if symptom.status == "proven"]

    @property
    def cache_suspects(self) -> list[Symptom]:
        return [symptom for symptom in self._probed or () if symptom.status != "proven"]

    async def by_new_image(self, before: Trial, found: Difference, repair: Repair) -> Outcome:
        """For a repair that sends another file, and so gets past a weak cache as well."""
        if stale := await self.stale(before):
            return stale
        return [self.suspect(found)] if self.cache_suspects else self.by_repair(found, repair)

    def suspect(self, found: Difference) -> Symptom:
        return Symptom(found, status="suspected", decisive=False, experiments=self.controls)

    def by_repair(self, found: Difference, repair: Repair) -> Found:
        symptom = self.suspect(found)
        symptom.repair, symptom.repair_scope = repair.overrides, "everyone"
        symptom.experiments = self.controls[-1:]
        return Found(symptom, repair)

    async def the_model(self, before: Trial, scope: str, *others: Difference) -> list[Symptom]:
        """`others` would look the same, and are suspected after it."""
        if not (before.replay.by_logprobs and (before.faulty or await self._faulty_over_several(before))):
            return []
        seen = self.case.both_saw("prompt_token_ids") and not self.pixels_hidden
        scope = "same_inputs" if seen and scope == "unknown" else scope
        symptom = model.blame(self.case, before.replay, scope, seen, before.answer)
        symptom.experiments, symptom.decisive = self.controls, seen or not before.faulty
        return [symptom, *map(self.suspect, () if before.replay.only_outliers else others)]

    async def _faulty_over_several(self, before: Trial) -> bool:
        """A short answer between noise and a fault is settled by more answers to requests like it."""
        replays = [before.replay]
        for seed in _MORE_REQUESTS:
            trial = await self.control(
                "with another request like it", partial(requests.second, seed=seed), before
            )
            if trial is None or not trial.replay.by_logprobs or trial.replay.floor is None:
                return False
            replays.append(trial.replay)
        return before.replay.floor is not None and pooled(replays).level == "fault"
