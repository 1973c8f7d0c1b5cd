"""Looking inside an engine that offers its model: first at what it loaded, and then block by block."""

from typing import cast

from vlmdiff.diagnosis.case import ColumnEvidence, Symptom
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.evidence import loaded
from vlmdiff.diagnosis.experiments.by_stage.model import prove as prove_a_mechanism
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.model import bisect, config
from vlmdiff.diagnosis.experiments.model.places import Places
from vlmdiff.diagnosis.experiments.trials import Trials
from vlmdiff.runtime.inside import Loaded, Recorded
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import BlockError, Where
from vlmdiff.sentences import say

_KEYS_SHOWN = 5
_MECHANISMS_IN: dict[Where | None, tuple[Where, ...]] = {
    None: ("positions", "attention_mask", "kv_cache"),
    "positions": ("positions",),
    "kv_cache": ("attention_mask", "kv_cache"),
    "head": ("head",),
}
"""Where a known mechanism can say more than the blocks do."""


def is_possible(harness: Harness) -> bool:
    configured = harness.case.candidate.configured
    recorded = harness.case.can_ask and configured is not None and configured.backend.capabilities.record
    return recorded and harness.can("bisect")


async def place_overflow(harness: Harness, symptom: Symptom) -> None:
    """For logprobs that are not numbers, whose drift says nothing."""
    if harness.case.replay and is_possible(harness):
        with harness.attempt("control", say("Recording each block of its model")):
            bisected = await bisect.whatever_the_drift(Trials(harness, harness.case.replay))
            Places(harness, bisected, (Loaded(), Loaded())).place_overflow(symptom)


class Inside:
    def __init__(self, trials: Trials, symptoms: list[Symptom]) -> None:
        self._trials, self._harness, self._symptoms = trials, trials.harness, symptoms
        self._details: list[Difference] = []
        self._unproven: list[Symptom] = []
        self._chart: tuple[BlockError, ...] = ()
        self._experiments: tuple[int, ...] = ()

    async def examine(self) -> bool:
        """Whether a cause was proven. If none was, `annotate` keeps what was measured."""
        found: list[Symptom] = []
        with self._harness.attempt("control", say("Looking inside its model")):
            found = await self._causes()
        if not any(symptom.status == "proven" for symptom in found):
            self._unproven = found
            return False
        found[0].details = self._with_details(found[0])
        self._symptoms[:] = [*(s for s in self._symptoms if not s.provisional), *found]
        if len(found) == 1:
            await self._name_the_mechanism(found[0])
        return True

    async def _causes(self) -> list[Symptom]:
        trials, case = self._trials, self._harness.case
        sides = await self._loaded(self._harness.reference), await self._loaded(case.candidate)
        keys = loaded.other_keys(*sides)
        self._details = [*model.facts(case), *loaded.other_facts(*sides)]
        if "adapter" in sides[0].facts and (proven := await self._mechanism(("adapter",))):
            return [proven]
        if keys:
            before = await trials.run(trials.request, ())
            if not before.clean and (proven := await config.prove(trials, before, keys)):
                return [proven]
            self._details += keys[:_KEYS_SHOWN]
        if case.bits:  # every block of a quantised model is above the floor
            return []
        bisected = await bisect.run(trials)
        if not isinstance(bisected, bisect.Bisected):
            return [bisected] if bisected else []
        places = Places(self._harness, bisected, sides)
        found = places.symptoms()
        self._chart, self._experiments = places.chart, places.experiments
        return found

    async def _mechanism(self, places: tuple[Where, ...]) -> Symptom | None:
        trials = self._trials
        return await prove_a_mechanism(trials, await trials.run(trials.request, ()), places)

    async def _name_the_mechanism(self, measured: Symptom) -> None:
        """`measured` already stands, in case the budget ends."""
        if measured.difference.kind != "block" or measured.difference.name in (
            "features",
            "vision",
            "projector",
        ):
            return
        with self._harness.attempt("imitate", say("Imitating known faults in the model")):
            places = _MECHANISMS_IN.get(measured.where)
            if places and (known := await self._mechanism(places)) and known.difference.name and known.where:
                measured.modules = measured.modules if measured.where == known.where else ()
                measured.difference, measured.where = known.difference, known.where
                measured.experiments += known.experiments

    async def _loaded(self, column: ColumnEvidence) -> Loaded:
        return await self._harness.call(lambda own: cast(Recorded, own.backend).loaded(), column)

    def _with_details(self, symptom: Symptom) -> tuple[Difference, ...]:
        return tuple(
            {(one.kind, one.name, one.place): one for one in (*symptom.details, *self._details)}.values()
        )

    def annotate(self) -> None:
        """Add the measurements to what the other experiments said of the model."""
        general = next((symptom for symptom in self._symptoms if symptom.cause == "model"), None)
        if general is None:
            return
        if self._unproven and general.status != "proven":
            measured = self._unproven[0]
            general.difference, general.where, general.modules = (
                measured.difference,
                measured.where,
                measured.modules,
            )
            general.details = (*general.details, *measured.details)
            general.status = "suspected" if measured.status == "suspected" else general.status
        general.details, general.blocks = self._with_details(general), self._chart
        general.experiments = (*self._experiments, *general.experiments)
