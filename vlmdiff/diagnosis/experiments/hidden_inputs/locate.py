"""Each cause is removed as it is found, and the search goes on with the drift that is left.

At the end, each is left out in turn, and is proven if the drift returns.
"""

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.experiments import requests
from vlmdiff.diagnosis.experiments.hidden_inputs import images, prompt
from vlmdiff.diagnosis.experiments.hidden_inputs.panel import Found, Outcome, Panel
from vlmdiff.diagnosis.experiments.hidden_inputs.repairs import Repair
from vlmdiff.diagnosis.experiments.model import mechanisms_controls
from vlmdiff.diagnosis.experiments.model.mechanisms import Mechanisms
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference

_MOST_CAUSES = 3


class Locator:
    """`symptoms` is kept up to date, so that what was found stands when the budget ends."""

    def __init__(self, trials: Trials, symptoms: list[Symptom]) -> None:
        self.trials, self.harness, self.case, self.symptoms = trials, trials.harness, trials.case, symptoms
        self.panel = Panel(trials)
        self.mechanisms = Mechanisms(self.panel.search)
        self._text: Trial | None = None
        """The control with no images, in the search for the current cause."""

    async def run(self) -> Trial | None:
        """The run's request with all that was found removed. None when a finding accounts for the rest."""
        request, found, left = self.trials.request, self.panel.found, None
        with self.harness.attempt("control", "Asking the same again"):
            left = await self.trials.run(request, ())
        if left is None:  # it cannot be asked, so only the answer at hand can be explained
            left = await self.trials.run(request, (), self.case.result)
        if left.clean:
            await self._not_repeatable(left)
            return None
        rest: list[Symptom] = []
        while not left.clean and len(found) < _MOST_CAUSES:
            outcome = await self._next(left)
            if not isinstance(outcome, Found):
                outcome = await self._in_the_model(left, self._with_cache_suspects(outcome))
            if not isinstance(outcome, Found):
                rest = outcome
                break
            found.append(outcome)
            self._add([outcome.symptom])
            left = await self._without(None)
        for one in found if self.case.can_ask else ():
            with self.harness.attempt("imitate", "Leaving out one cause"):
                await self._prove(one, left)
        self._add(rest)
        return None if any(symptom.decisive for symptom in rest) else left

    def _add(self, found: list[Symptom]) -> None:
        if found:
            self.symptoms[:] = [*(symptom for symptom in self.symptoms if not symptom.provisional), *found]

    def _with_cache_suspects(self, rest: list[Symptom]) -> list[Symptom]:
        """They come first, and one suspect of each cause is enough."""
        suspects = self.panel.cache_suspects
        return [*suspects, *(s for s in rest if s.decisive or s.cause not in {one.cause for one in suspects})]

    async def _next(self, before: Trial) -> Outcome:
        panel = self.panel
        panel.controls, self._text = (), None
        adapter = None if before.excess else await self.mechanisms.find(before, None, ["adapter"])
        if adapter and adapter.predicts:  # the commonest fault of a fine-tune, and the cheapest to try
            return Found(adapter.symptom, adapter.hypothesis, faint=adapter.faint)
        if outcome := await prompt.truncated(panel, before):
            return outcome
        text: Trial | None = before
        if self.case.has_images:
            text = await panel.control("without the images", requests.text_only, before)
            if text and (tokenizer := await prompt.other_tokens(panel, text)):
                return tokenizer
            if text and text.clean and text.excess == before.excess:
                panel.search.usage_offset = text.excess
            elif text and text.excess and not before.excess:
                text = None  # text alone gets a prompt of its own, and says nothing of this request
        self._text = text
        if panel.prompt_hidden and (found := await prompt.cause(panel, before, text)):
            return found
        if text and (text.faulty or text is before):
            return await prompt.suspects(panel, before, text)
        return await images.cause(panel, before, text)

    async def _in_the_model(self, before: Trial, suspects: list[Symptom]) -> Outcome:
        """The suspects stand meanwhile, in case the budget ends."""
        blamed = next((symptom for symptom in suspects if symptom.cause == "model"), None)
        same_inputs = before.faulty and before.excess == self.panel.search.usage_offset
        if any(s.decisive and s.cause != "model" for s in suspects) or not (blamed or same_inputs):
            return suspects
        standing, fit = list(self.symptoms), None
        self._add(suspects)
        with self.harness.attempt("imitate", "Imitating known faults in the model"):
            if not before.replay.only_outliers:
                fit = await self.mechanisms.find(before, self._text)
            unplaced = [s for s in suspects if s.difference.kind in ("other_logprobs", "wrong_token")]
            for symptom in unplaced if self.mechanisms.offered and not (fit and fit.predicts) else ():
                tried = self.mechanisms.tried
                symptom.where = await mechanisms_controls.place(self.panel, before, self._text, tried)
                symptom.experiments = self.panel.controls
        self.symptoms[:] = standing
        if fit is None:
            return suspects
        return (
            Found(fit.symptom, fit.hypothesis, faint=fit.faint) if fit.predicts else [*suspects, fit.symptom]
        )

    async def _without(self, left_out: Found | None) -> Trial:
        request, steps = self.trials.request, []
        for removal in (one.removal for one in self.panel.found if one is not left_out):
            if isinstance(removal, Repair):
                request = await removal.apply(request)
            else:
                steps.append(removal)
        return await self.trials.run(request, tuple(steps))

    async def _prove(self, one: Found, whole: Trial) -> None:
        without, symptom = await self._without(one), one.symptom
        doubles = without.faulty and without.replay.floors >= 2 * whole.replay.floors
        returns = whole.accounts_for(without) or doubles or (one.faint and whole.clean and not without.clean)
        if len(self.panel.found) > 1 or not whole.clean:
            outcome = "the drift returns" if returns else "the drift does not rise"
            description = f"Removed every cause found but this one: {outcome}."
            index = self.harness.record(
                "imitate", description, without.replay, whole.replay, explains=returns
            )
            symptom.experiments += (index,)
        if symptom.difference.kind == "mechanism" and not whole.clean:  # its constant may only be near
            symptom.difference = symptom.difference.replace(candidate=[])
        if one.provable:
            symptom.status, symptom.decisive = ("proven" if returns else "observed"), True
            symptom.harmless = without.clean and not returns
        if symptom.status == "proven":
            await self._check_fix(one, without, whole)

    async def _check_fix(self, one: Found, before: Trial, whole: Trial) -> None:
        symptom = one.symptom
        if symptom.repair is None:
            return
        if isinstance(one.removal, Repair) and one.removal.is_its_overrides and whole.clean:
            symptom.fix_checked = True
            return
        repaired = await self.harness.overridden(before.request, symptom.repair)
        replayed = repaired if symptom.repair_scope == "everyone" else before.request
        after = await self.trials.run(replayed, before.steps, await self.trials.ask(repaired))
        as_low = not whole.clean and after.replay.floors <= 1.5 * whole.replay.floors
        works = after.accounts_for(before) or as_low
        description = f"Made the fix and asked again: {'this difference is gone' if works else 'it remains'}."
        index = self.harness.record("repair", description, before.replay, after.replay, explains=works)
        symptom.experiments, symptom.fix_checked = (*symptom.experiments, index), works
        symptom.repair = symptom.repair if works else None

    async def _not_repeatable(self, again: Trial) -> None:
        case = self.case
        asked, now = (r.decoding.replace(max_tokens=1) for r in (self.harness.request, again.request))
        index = self.harness.record(
            "control", "Asked again: drift is at the floor.", case.replay, again.replay
        )
        first = await self.trials.run(again.request, (), case.result)
        if asked == now and first.faulty and first.replay.by_logprobs:
            details = model.blame(case, first.replay, "unknown", False).details
            odd = Symptom(difference("not_repeatable"), details, "suspected", False, experiments=(index,))
            self._add(await self.panel.stale(again) or self._with_cache_suspects([odd]))
