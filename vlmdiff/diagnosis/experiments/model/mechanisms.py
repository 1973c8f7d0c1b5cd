"""Finding a fault in the model without its tensors: the reference imitates one known mechanism at a time.

The rules of proof are the search's own: the floor, a second request, and no rival.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import requests
from vlmdiff.diagnosis.experiments.hidden_inputs.search import Fit, Search
from vlmdiff.diagnosis.experiments.hypotheses import Hypothesis
from vlmdiff.diagnosis.experiments.model.mechanisms_known import KNOWN, Mechanism, Prompt, Reach, variants
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import NOISE, coarser
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Where

_REFINED = 2
"""How many of the closest tries get their variants tried."""
_FAINT = 2 * NOISE
"""In floors. Less drift than this can come down to noise without halving, which a proof asks for."""
_OTHER_SEEDS = (33, 44)
"""Not the search's own, or its second request would be the same one again."""


async def prove(trials: Trials, before: Trial, places: Collection[Where] = ()) -> Symptom | None:
    """The mechanism that accounts for all the drift of `before`, if one does. `places` narrows the search."""
    with suppress(EngineError):
        fit = await Mechanisms(Search(trials)).find(before, None, places)
        if fit and fit.predicts:
            fit.symptom.status, fit.symptom.decisive = "proven", True
            return fit.symptom
    return None


class Mechanisms:
    def __init__(self, search: Search) -> None:
        self.search, self.harness = search, search.harness
        configured = self.harness.case.reference and self.harness.reference.configured
        offered = configured.backend.capabilities.mechanisms if configured else ()
        self.offered = [mechanism for mechanism in KNOWN if mechanism.name in offered]
        self.tried: list[Trial] = []
        """The replay under each mechanism of the last search."""
        self._plainer_than: dict[int, Trial | None] = {}

    async def find(self, before: Trial, text: Trial | None, places: Collection[Where] = ()) -> Fit | None:
        """`text` is the control with no images, which says what to try first, and on which request."""
        self.tried = []
        if not before.replay.by_logprobs or before.clean:
            return None
        chosen = [one for one in self.offered if not places or one.where in places]
        taken = {step.difference.name for step in before.steps}
        chosen = [one for one in chosen if one.name not in taken or one.reach == "sight"]
        # An adapter's mechanisms are few, and each is the others' rival.
        rounds = [(before, [one for one in chosen if one.where == "adapter"])] + [
            (ground, [one for one in chosen if one.reach in reaches and one.where != "adapter"])
            for ground, reaches in self._order(before, text)
        ]
        for ground, family in (one for one in rounds if one[1]):
            plainer = await self._plainer(before) if ground is before else None
            fit = await self._best(plainer or ground, family)
            if fit and (plainer is None or await self._carries_back(fit, before)):
                return fit
        return None

    async def _plainer(self, before: Trial) -> Trial | None:
        """For faint drift: a request like it on which the fault shows plainly, if there is one."""
        if before.replay.floors >= _FAINT or not self.harness.case.can_ask:
            return None
        key = id(before.replay)  # Trials keeps every replay
        if key not in self._plainer_than:
            self._plainer_than[key] = await self._ask_for_plainer(before)
        return self._plainer_than[key]

    async def _ask_for_plainer(self, before: Trial) -> Trial | None:
        for seed in _OTHER_SEEDS:
            make = partial(requests.second, seed=seed)
            other, _ = await self.search.trials.control("with another request like it", make, before)
            plain = other and other.faulty and other.replay.by_logprobs and other.replay.floors >= _FAINT
            if other and plain and other.excess == before.excess:
                return other
        return None

    async def _carries_back(self, fit: Fit, before: Trial) -> bool:
        """Whether what fits other requests also brings this one's drift down to the floor."""
        after = await self.search.trials.run(before.request, (*before.steps, fit.hypothesis), before.answer)
        fit.faint = after.clean and after.replay.drift < before.replay.drift
        description = "Replayed the request's own answer in the same way."
        index = self.harness.record("imitate", description, before.replay, after.replay, explains=fit.faint)
        fit.symptom.experiments += (index,)
        return fit.faint

    @staticmethod
    def _order(before: Trial, text: Trial | None) -> list[tuple[Trial, tuple[Reach, ...]]]:
        if not any(before.request.conversation.media()):
            return [(before, ("text",))]
        if text and text.faulty and text.replay.by_logprobs:
            return [(text, ("text",))]
        if text and text.clean:  # a fault that text can show may still need the image's longer prompt
            return [(before, ("image",)), (before, ("text",)), (before, ("sight",))]
        return [(before, ("image", "text")), (before, ("sight",))]

    async def _best(self, before: Trial, family: Sequence[Mechanism]) -> Fit | None:
        result, ids = self.harness.reference.result, before.inputs.ids
        fillers = set(result.image_token_ids)
        prompt = Prompt(len(ids), [at for at, token in enumerate(ids) if token in fillers])
        guesses = [guess for mechanism in family for guess in mechanism.hypotheses(prompt)]
        tried = await self._replays(before, guesses)
        lower = [trial for trial in tried if trial.replay.drift < 0.9 * before.replay.drift]
        for trial in sorted(lower, key=lambda trial: trial.replay.drift)[:_REFINED]:
            guesses += variants(trial.steps[-1], coarser(self.harness.case.result))
        self.tried += await self._replays(before, guesses)
        fit = await self.search.best(before, guesses, count=False)
        return fit and _placed(fit)

    async def _replays(self, before: Trial, guesses: Sequence[Hypothesis]) -> list[Trial]:
        tried = [await self.search.ranked(before, guess, count=False) for guess in guesses]
        return [trial for trial in tried if trial]


def _placed(fit: Fit) -> Fit:
    """It says only what its rivals have in common with it, and is no proof if one is in another place."""
    own, symptom = fit.hypothesis.difference, fit.symptom
    rivals = [one for one in symptom.details if one != own]
    same_place = all(rival.reference == own.reference for rival in rivals)
    symptom.where = own.reference if same_place else None
    fit.predicts &= same_place
    if rivals:
        name = own.name if all(rival.name == own.name for rival in rivals) else ""
        shared = name in ("coarse_weights", "coarse_cache") and all(
            rival.candidate[:3] == own.candidate[:3] for rival in rivals
        )
        symptom.difference = own if shared else difference("mechanism", name, None, symptom.where, [])
        symptom.details = () if shared else (own, *rivals)
    return fit
