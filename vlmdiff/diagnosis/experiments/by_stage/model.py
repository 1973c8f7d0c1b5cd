"""The search in the model, without its tensors: the reference imitates one known mechanism at a time."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import controls
from vlmdiff.diagnosis.experiments.by_stage import drift_shape
from vlmdiff.diagnosis.experiments.confirmation import Found
from vlmdiff.diagnosis.experiments.descent import descend, imitate
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.faults.fault import Fault, Faults
from vlmdiff.diagnosis.faults.model import KNOWN, ROUNDINGS, Mechanism, Prompt, Reach, variants
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import coarser
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Where
from vlmdiff.sentences import say

_REFINED = 2
"""How many of the closest tries get their variants tried."""
_OTHER_SEEDS = (33, 44)
"""Not those that confirm a fault, or its second request would be the same one again."""
_NEED_A_LENGTH: tuple[Where, ...] = ("positions", "attention_mask", "kv_cache")
"""Text alone is also a shorter prompt, so it does not clear these."""


async def adapter(search: Search) -> Outcome | None:
    """The commonest fault of a fine-tune, and the cheapest to try."""
    found = [] if search.before.excess else await _Mechanisms(search).find(["adapter"])
    return Outcome(found) if _are_provable(found) else None


async def mechanisms(search: Search, outcome: Outcome) -> Outcome:
    before, suspects = search.before, outcome.suspects
    blamed = any(symptom.cause == "model" for symptom in suspects)
    elsewhere = outcome.found or any(s.decisive and s.cause != "model" for s in suspects)
    if elsewhere or not (blamed or (before.faulty and not search.miscounted)):
        return outcome
    tries, found = _Mechanisms(search), []
    with search.harness.attempt("imitate", say("Imitating known faults in the model")):
        if not before.replay.only_outliers:
            found = await tries.find()
            found = found if _are_provable(found) else await tries.two() or found
        unplaced = [s for s in suspects if s.difference.kind in ("other_logprobs", "wrong_token")]
        for symptom in unplaced if search.harness.mechanisms and not _are_provable(found) else ():
            symptom.where = await drift_shape.place(search, tries.tried)
            symptom.experiments = search.experiments
    if _are_provable(found):
        return Outcome(found)
    return Outcome(suspects=[*suspects, *(cause.symptom for cause in found)])


async def prove(trials: Trials, before: Trial, places: Collection[Where]) -> Symptom | None:
    """The mechanism in one of these places that accounts for all the drift of `before`, if one does."""
    with suppress(EngineError):
        found = await _Mechanisms(Search(trials, before)).find(places)
        if _are_provable(found) and isinstance(fault := found[0].removal, Fault):
            ground = await trials.run(found[0].confirmed_on[0], before.faults) if found[0].faint else before
            after = await trials.run(ground.request, (*before.faults, fault), ground.answer)
            if proof.by_drift(found[0].symptom, after.replay, ground.replay):
                return found[0].symptom
    return None


def _are_provable(found: Sequence[Found]) -> bool:
    return bool(found) and all(cause.provable for cause in found)


class _Mechanisms:
    def __init__(self, search: Search) -> None:
        self.search, self.trials, self.before = search, search.trials, search.before
        self.tried: list[Trial] = []
        """The replay under each mechanism."""
        self._plainer: list[Trial] | None = None

    async def find(self, places: Collection[Where] = (), first: Faults = ()) -> list[Found]:
        """Each mechanism is tried together with `first`."""
        before = self.before
        if not before.replay.by_logprobs or before.clean:
            return []
        offered = [one for one in KNOWN if one.name in self.search.harness.mechanisms]
        taken = {fault.difference.name for fault in (*before.faults, *first)}
        chosen = [one for one in offered if not places or one.where in places]
        chosen = [one for one in chosen if one.name not in taken or one.reach == "sight"]
        for ground, family in self._in_order(chosen, before if first else None):
            plainer = await self._plainer_request() if ground is before and family and not first else None
            found = await self._best(plainer or ground, family, first) if family else []
            if found and (plainer is None or await self._carries_back(found[0])):
                return found
        return []

    async def two(self) -> list[Found]:
        """One that removes most of the drift, as no other does, with a second for the rest."""
        before, tried = self.before, list(self.tried)
        ranked = sorted((t for t in tried if t.answer is before.answer), key=lambda t: t.replay.drift)
        if before.faults or len(ranked) < 2:
            return []
        best, next_best = (trial.replay.drift for trial in ranked[:2])
        leads = best * thresholds.CLEAR_LEAD <= next_best
        if not (leads and best * thresholds.FALL_ABOVE_THE_FLOOR <= before.replay.drift):
            return []
        found = await self.find(first=ranked[0].faults)
        self.tried = tried
        both = tuple(cause.removal for cause in found if isinstance(cause.removal, Fault))
        if not (_are_provable(found) and both[1:]):
            return []
        # Among so many, some second mechanism always brings a near miss a little closer.
        one, two = [await self.trials.run(before.request, f, before.answer) for f in (ranked[0].faults, both)]
        return found if two.accounts_for(one) else []

    def _in_order(self, chosen: list[Mechanism], only: Trial | None) -> list[tuple[Trial, list[Mechanism]]]:
        """Families, and the trial on which each is tried. The control with no images clears some."""
        before, text = self.before, self.search.text

        def reaching(*reaches: Reach) -> list[Mechanism]:
            return [one for one in chosen if one.reach in reaches and one.where != "adapter"]

        # An adapter's mechanisms are few, and each is the others' rival.
        first = (before, [one for one in chosen if one.where == "adapter"])
        if not any(before.request.conversation.media()):
            return [first, (before, reaching("text"))]
        if text and text.faulty and text.replay.by_logprobs and not only:
            return [first, (text, reaching("text"))]
        if text and text.clean:
            longer = [one for one in reaching("text") if one.where in _NEED_A_LENGTH]
            return [first, (before, reaching("image")), (before, longer), (before, reaching("sight"))]
        return [first, (before, reaching("image", "text")), (before, reaching("sight"))]

    async def _plainer_request(self) -> Trial | None:
        """For faint drift: a request like it on which the fault shows plainly, if there is one."""
        if self._plainer is None:
            self._plainer = []
            for seed in _OTHER_SEEDS if self.before.replay.floors < thresholds.FAINT else ():
                other = await self.search.send(controls.like_it(seed))
                if other and _is_plain(other) and other.excess == self.before.excess:
                    self._plainer = [other]
                    break
        return next(iter(self._plainer), None)

    async def _carries_back(self, cause: Found) -> bool:
        """Whether what fits other requests also brings this one's drift down to the floor."""
        before = self.before
        assert isinstance(cause.removal, Fault)
        after = await self.trials.run(before.request, (*before.faults, cause.removal), before.answer)
        cause.faint = after.clean and after.replay.drift < before.replay.drift
        said = say("Replayed the request's own answer in the same way.")
        index = self.search.harness.record("imitate", said, before.replay, after.replay, explains=cause.faint)
        cause.symptom.experiments += (index,)
        return cause.faint

    async def _best(self, ground: Trial, family: Sequence[Mechanism], first: Faults) -> list[Found]:
        fillers, ids = set(self.search.harness.reference.result.image_token_ids), ground.inputs.ids
        prompt = Prompt(len(ids), [at for at, token in enumerate(ids) if token in fillers])
        options = [(*first, fault) for mechanism in family for fault in mechanism.faults(prompt)]
        tried = await self._replays(ground, options)
        lower = [trial for trial in tried if trial.replay.drift < thresholds.GAIN * ground.replay.drift]
        for trial in sorted(lower, key=lambda trial: trial.replay.drift)[:_REFINED]:
            options += [(*first, one) for one in variants(trial.faults[-1], coarser(self.search.case.result))]
        self.tried += await self._replays(ground, options)
        found = await descend(self.trials, ground, [options])
        for cause in found:
            _place(cause)
        return found

    async def _replays(self, ground: Trial, options: Sequence[Faults]) -> list[Trial]:
        tried = [await imitate(self.trials, ground, *option) for option in options]
        return [trial for trial in tried if trial]


def _is_plain(trial: Trial) -> bool:
    return trial.faulty and trial.replay.by_logprobs and trial.replay.floors >= thresholds.FAINT


def _place(cause: Found) -> None:
    """It says only what its rivals have in common with it, and is no proof if one is in another place."""
    assert isinstance(cause.removal, Fault)
    own, symptom = cause.removal.difference, cause.symptom
    rivals = [one for one in symptom.details if one != own]
    same_place = all(rival.reference == own.reference for rival in rivals)
    symptom.where = own.reference if same_place else None
    cause.provable &= same_place
    if rivals:
        name = own.name if all(rival.name == own.name for rival in rivals) else ""
        shared = name in ROUNDINGS and all(rival.candidate[:3] == own.candidate[:3] for rival in rivals)
        symptom.difference = own if shared else difference("mechanism", name, None, symptom.where, [])
        symptom.details = () if shared else (own, *rivals)
