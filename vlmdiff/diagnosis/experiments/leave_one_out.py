"""Each cause is left in place in turn, with the others removed. That proves it, and gives its share."""

from collections.abc import Collection, Mapping, Sequence

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.experiments.confirmation import Found
from vlmdiff.diagnosis.experiments.repairs import Repair, after_the_fix
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.faults.model import ROUNDINGS
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay, disagreement, pooled
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import say


def share_out(found: Replay, whole: Replay, without: Mapping[Symptom, Replay]) -> None:
    """Gives each cause its share of the drift above the floor in `found`, where no cause is removed.

    Causes do not add up, so what they explain together is divided by how far each raises the drift.
    """
    found = found.unquantised
    if not (found.by_logprobs and whole.by_logprobs and found.floor) or found.level == "noise":
        return
    explained = max(0.0, found.drift - whole.drift) / max(found.drift - found.floor, found.floor)
    explained = 1.0 if whole.unquantised.level == "noise" else min(explained, 1.0)
    rises = {s: 0.0 if s.harmless else max(0.0, replay.drift - whole.drift) for s, replay in without.items()}
    for symptom, rise in rises.items():
        symptom.share = explained * rise / (sum(rises.values()) or 1)


async def removing(trials: Trials, causes: Collection[Found], like: Trial | None = None) -> Trial:
    """The run's request with these causes removed. `like` lends its floor if it has the same request."""
    request = trials.request
    for cause in causes:
        request = await cause.removal.apply(request) if isinstance(cause.removal, Repair) else request
    faults = tuple(cause.removal for cause in causes if isinstance(cause.removal, Fault))
    asked = (request.conversation, request.decoding)
    if like and (like.request.conversation, like.request.decoding) == asked and like.replay.by_logprobs:
        return await trials.beside(like, faults)
    return await trials.run(request, faults)


def _as_a_part(symptom: Symptom) -> Difference:
    return difference("part", candidate=symptom.difference.model_dump(mode="json"))


class LeaveOneOut:
    """`whole` has all the causes removed, and has the prompt that the engine showed."""

    def __init__(self, trials: Trials, causes: Sequence[Found], whole: Trial) -> None:
        self.trials, self.harness, self.causes, self.whole = trials, trials.harness, causes, whole
        self._without: dict[Symptom, Replay] = {}

    async def run(self, symptoms: list[Symptom]) -> None:
        """Amends `symptoms`, which has those of the causes, and those that were seen."""
        for cause in self.causes:
            with self.harness.attempt("imitate", say("Leaving out one cause")):
                await self._prove(cause)
        with self.harness.attempt("imitate", say("Leaving out one cause")):
            await self._prove_together(symptoms)
            self._drop_the_needless(symptoms)
            await self._prove_the_prompt(symptoms)
        if found := self.harness.case.replay:
            share_out(found.first(len(self.whole.replay.by_token)), self.whole.replay, self._without)
        for cause in self.causes:
            if cause.symptom.status == "proven" and cause.symptom.repair:
                with self.harness.attempt("repair", say("Making the fix and asking again")):
                    await self._check_fix(cause)

    async def _leaving(self, *left: Found) -> Trial:
        return await removing(self.trials, [one for one in self.causes if one not in left], self.whole)

    async def _test(self, symptom: Symptom, *left: Found) -> None:
        """Where the request's own answer is too rough a measure, the confirming requests are judged."""
        own, trials, cause = await self._leaving(*left), self.trials, left[0]
        whole, without, self._without[symptom] = self.whole.replay, own.replay, own.replay
        # An unknown fault can drown one that reached the floor where it was found, as in text alone.
        drowned = cause.alone and self.whole.faulty and not proof.drift_returns(whole, without)
        drowned &= symptom.cause != "model" and whole.by_logprobs
        if cause.confirmed_on and (cause.faint or drowned or (whole.costs and not cause.alone)):
            wholes = [await trials.run(request, self.whole.faults) for request in cause.confirmed_on]
            whole = pooled([one.replay for one in wholes])
            without = pooled([(await trials.beside(one, own.faults)).replay for one in wholes])
        same_answer = own.answer is self.whole.answer
        returns = proof.drift_returns(whole, without, same_answer)
        if len(self.causes) > 1 or not self.whole.clean:
            said = say(
                "Removed any other causes found, and then this one: the drift falls."
                if returns
                else "Removed any other causes found, and then this one: that proves nothing.",
            )
            symptom.experiments += (self.harness.record("imitate", said, without, whole, explains=returns),)
        if not all(one.provable for one in left):
            return
        if returns and not (same_answer or await self._both_repeat(symptom, own)):
            symptom.difference, symptom.repair = difference("not_repeatable"), None
            del self._without[symptom]
            return
        if not proof.by_drift(symptom, whole, without, same_answer) and cause.alone:
            symptom.status, symptom.decisive = "observed", True
            symptom.harmless = own.clean

    async def _both_repeat(self, symptom: Symptom, unrepaired: Trial) -> bool:
        """A repaired request may have been right by luck, or because no cache held it yet."""
        same = True
        for trial in (unrepaired, self.whole) * thresholds.REPEATS:
            again = await self.harness.ask(self.trials.case.candidate, request=trial.request)
            floor = trial.replay.unquantised.floor or thresholds.LOWEST_FLOOR
            if disagreement(trial.answer, again) > thresholds.MOVED * floor:
                same = False
                break
        said = say(
            "Sent the request again in turn, with the repair and without: each gives its answer again."
            if same
            else "Sent the request again in turn, with the repair and without: it disagrees with "
            "itself, so this is no proof.",
        )
        symptom.experiments += (self.harness.record("control", said, explains=same),)
        return same

    async def _prove(self, cause: Found) -> None:
        symptom = cause.symptom
        await self._test(symptom, cause)
        d = symptom.difference
        if d.kind == "mechanism" and d.name not in ROUNDINGS and not self.whole.clean:
            symptom.difference = d.replace(candidate=[])  # its constant may only be near

    async def _prove_together(self, symptoms: list[Symptom]) -> None:
        """Changes to the pixels that are each too small to prove may still prove their stage."""
        small = [one for one in self.causes if not one.alone and one.symptom.status != "proven"]
        if len(small) < 2 or any(one.symptom.cause != "image_pixels" for one in small):
            return
        parts = [one.symptom for one in small]
        stage = Symptom(difference("own_pipeline"), tuple(map(_as_a_part, parts)), "suspected", False)
        stage.experiments = parts[0].experiments[:2]
        await self._test(stage, *small)
        if stage.status == "proven":
            symptoms[:] = [*(symptom for symptom in symptoms if symptom not in parts), stage]
        for unused in parts if stage.status == "proven" else [stage]:
            self._without.pop(unused, None)

    def _drop_the_needless(self, symptoms: list[Symptom]) -> None:
        """A guess is no finding if the proven causes reach the floor without it."""
        guesses = [one.symptom for one in self.causes if not one.alone and one.symptom in self._without]
        unproven = [symptom for symptom in guesses if symptom.status != "proven"]
        if len(unproven) == 1 < len(guesses) and self._without[unproven[0]].unquantised.level == "noise":
            symptoms.remove(unproven[0])
            del self._without[unproven[0]]

    async def _prove_the_prompt(self, symptoms: Sequence[Symptom]) -> None:
        """A hidden cause can drown the share of a difference that was seen in the prompt."""
        roots = [root for root in roots_of(symptoms) if root.part]
        if len(roots) != 1 or roots[0].part != "prompt":
            return
        seen, whole = roots[0], self.whole.replay
        without = self._without[seen] = (
            await self.trials.beside(self.whole, self.whole.faults, False)
        ).replay
        seen.harmless &= without.level == "noise" or whole.level != "noise"
        if seen.status == "observed" and proof.by_drift(seen, whole, without):
            said = say("Removed the other causes found, and then used its own prompt: the drift falls.")
            seen.experiments += (self.harness.record("imitate", said, without, whole, explains=True),)

    async def _check_fix(self, cause: Found) -> None:
        symptom, whole = cause.symptom, self.whole
        assert symptom.repair is not None
        if whole.replay.costs and not cause.alone:  # no single answer could show that it has worked
            return
        if isinstance(cause.removal, Repair) and cause.removal.is_its_overrides and whole.clean:
            symptom.fix_checked = True
            return
        before = await self._leaving(cause)
        repaired = await self.harness.overridden(before.request, symptom.repair)
        replayed = repaired if symptom.repair_scope == "everyone" else before.request
        after = await self.trials.run(replayed, before.faults, await self.trials.ask(repaired))
        as_low = not whole.clean and after.replay.floors <= thresholds.AS_LOW * whole.replay.floors
        works = after.accounts_for(before) or as_low
        said = after_the_fix(works)
        index = self.harness.record("repair", said, before.replay, after.replay, explains=works)
        symptom.experiments += (index,)
        symptom.fix_checked, symptom.repair = works, symptom.repair if works else None
