"""The experiments on one column, in order, until what is left is noise."""

from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.experiments import cache, lengths, outputs, pixel_steps, seen_inputs, video
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.hidden_inputs.locate import Locator
from vlmdiff.diagnosis.experiments.model import inside, mechanisms_overflow
from vlmdiff.diagnosis.experiments.trials import Trials
from vlmdiff.diagnosis.replay.drift import Replay


class Investigation:
    """`symptoms` is kept up to date, so that what was found stands when the budget ends."""

    def __init__(self, harness: Harness, symptoms: list[Symptom]) -> None:
        self.harness, self.case, self.symptoms = harness, harness.case, symptoms
        self.left: Replay | None = harness.case.replay
        """The replay under all that was found. None once a finding accounts for the rest."""

    async def run(self) -> None:
        if await self._stale_prefix():
            return
        await self._seen_inputs()
        for symptom in self.symptoms:
            if symptom.status == "observed" and symptom.difference.stage in ("decoding", "text"):
                await outputs.prove(self.harness, symptom)
            elif symptom.difference.kind == "not_numbers":
                await mechanisms_overflow.examine(self.harness, symptom)
                await inside.place_overflow(self.harness, symptom)
        if (
            self.case.has_videos
        ):  # the other control requests change images, and would leave the video as it is
            if self.left and self._is_open(self.left):
                with self.harness.attempt("control", "Examining the video"):
                    self.left = await video.examine(self.harness, self.symptoms, self.left)
            return
        within = await self._inside()
        if self.left and self._is_open(self.left):
            with self.harness.attempt("control", "Locating the stage"):
                trials = Trials(self.harness, self.left)
                left = await Locator(trials, self.symptoms).run()
                self.left = left.replay if left else None
                if left and left.clean:
                    await seen_inputs.prove_beside_hidden(trials, left, self.symptoms)
        if within:
            within.annotate()
        if self.case.replay and self.case.can_ask and self.harness.can("prepare"):
            unproven = [s for s in self.symptoms if s.cause == "truncation" and s.status != "proven"]
            await lengths.examine(Trials(self.harness, self.case.replay), self.symptoms)
            self.left = None if any(symptom.status == "proven" for symptom in unproven) else self.left

    async def _inside(self) -> inside.Inside | None:
        """Returns what was measured, if it proves nothing."""
        left = self.left
        if not (left and left.by_logprobs and self._is_open(left) and inside.is_possible(self.harness)):
            return None
        within = inside.Inside(Trials(self.harness, left), self.symptoms)
        if not await within.examine():
            return within
        self.left = None
        return None

    async def _stale_prefix(self) -> bool:
        """It spoils the controls that share the prefix, and they would then blame the model."""
        case = self.case
        observed = any(symptom.decisive and not symptom.provisional for symptom in self.symptoms)
        if observed or not (case.replay and case.replay.level == "fault"):
            return False
        if stale := await cache.bypass(Trials(self.harness, case.replay), ()):
            self.symptoms[:] = [*(s for s in self.symptoms if not s.provisional), stale]
            self.left = None
        return stale is not None

    async def _seen_inputs(self) -> None:
        harness, case, symptoms = self.harness, self.case, self.symptoms
        named = await pixel_steps.name_them(harness, symptoms)
        if not (named or case.has_videos) and case.replay and case.can_ask and case.replay.level != "noise":
            stale = await cache.probe(Trials(harness, case.replay), ())
            if stale and stale[0].status == "proven":
                for symptom in symptoms:
                    symptom.follows = ("stale_cache",) if symptom.part == "pixels" else symptom.follows
                symptoms[:] = [*symptoms, stale[0]]
                self.left = None
                return
            symptoms += [symptom for symptom in stale if symptom.cause == "stale_cache"]
        roots = [root for root in roots_of(symptoms) if root.part]
        if roots:  # without a replay on the engine's own inputs, the drift says nothing of the model
            self.left = await seen_inputs.prove(harness, symptoms)
        for root in roots:
            if root.decisive and not root.harmless:
                await seen_inputs.check_fix(harness, root, alone=len(roots) == 1)

    def _is_open(self, left: Replay) -> bool:
        if left.level == "noise" or mechanisms_overflow.first_broken(self.case.result) is not None:
            return False
        if left.by_logprobs:
            # Quantisation's own drift varies so much by request that a control could seem to remove it.
            return left.level == "fault" or left.miscounted or not left.costs
        # A text alone fits badly after any fault in decoding too, and a near-tie is no ground for a guess.
        after_the_model = any(
            s.decisive and s.difference.stage in ("decoding", "text") for s in self.symptoms
        )
        return not after_the_model and left.level == "fault"
