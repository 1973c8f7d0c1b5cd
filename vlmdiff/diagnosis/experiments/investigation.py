"""The experiments on one column, in order, until what is left is noise."""

from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments import cache, lengths, loop, outputs, pixel_steps, seen_inputs, when
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.model import inside, overflow
from vlmdiff.diagnosis.experiments.trials import Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.sentences import say


class Investigation:
    """`symptoms` is kept up to date, so that what was found stands when the budget ends."""

    def __init__(self, harness: Harness, symptoms: list[Symptom]) -> None:
        self.harness, self.case, self.symptoms = harness, harness.case, symptoms
        self.left: Replay | None = harness.case.replay
        """The replay under all that was found. None once a finding accounts for the rest."""

    async def run(self) -> None:
        await self._search()
        for symptom in self.symptoms:
            if symptom.status == "proven":
                await when.try_without_caches(self.harness, symptom)

    async def _search(self) -> None:
        if await self._needs_a_condition():
            return
        await self._seen_inputs()
        for symptom in self.symptoms:
            if symptom.status == "observed" and symptom.difference.stage in ("decoding", "text"):
                await outputs.prove(self.harness, symptom)
            elif symptom.difference.kind == "not_numbers":
                await overflow.examine(self.harness, symptom)
                await inside.place_overflow(self.harness, symptom)
        within = None if self.case.has_videos else await self._inside()
        if self.left and self._is_open(self.left):
            with self.harness.attempt("control", say("Locating the stage")):
                left = await loop.run(Trials(self.harness, self.left), self.symptoms)
                self.left = left.replay if left else None
        if within:
            within.annotate()
        if await when.place(self.harness, self.symptoms):
            self.left = None
        if (
            self.case.replay
            and self.case.can_ask
            and self.harness.can("prepare")
            and not self.case.has_videos
        ):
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

    async def _needs_a_condition(self) -> bool:
        """A stale prefix or an unsteady engine spoils the other controls, which would then blame anything."""
        case = self.case
        observed = any(symptom.decisive and not symptom.provisional for symptom in self.symptoms)
        if observed or not (case.replay and case.replay.level == "fault"):
            return False
        trials = Trials(self.harness, case.replay)
        if found := await cache.bypass(trials, ()) or await when.ask_again(trials):
            self.symptoms[:] = [*(s for s in self.symptoms if not s.provisional), found]
            self.left = None
        return found is not None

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
        if size := self._hidden_size(roots):
            with harness.attempt("control", say("Locating the stage")):
                await self._locate_behind(size)
            self.left = None
        elif roots:  # without a replay on the engine's own inputs, the drift says nothing of the model
            self.left = await seen_inputs.prove(harness, symptoms)
            hidden = case.has_images and case.once(pixels_differ) is None
            if harness.golden and hidden and case.replay and case.replay.level == "fault":
                symptoms.append(Symptom(difference("hidden_pixels", "beside"), (), "suspected", False))
        for root in roots:
            if root.decisive and not root.harmless:
                await seen_inputs.check_fix(harness, root, alone=len(roots) == 1)

    def _hidden_size(self, roots: list[Symptom]) -> Symptom | None:
        """IDs for another size of image cannot be replayed without that image's pixels."""
        case = self.case
        sizes = (root for root in roots if root.difference.kind == "image_tokens")
        hidden = not case.result.seen("pixels") and not case.has_videos and self.harness.can("prepare")
        return next(sizes, None) if hidden and case.replay else None

    async def _locate_behind(self, size: Symptom) -> None:
        """The search's suspects would only guess at what the IDs have shown, so they are left out."""
        assert self.case.replay is not None
        seen = list(self.symptoms)
        if self.case.replay.level == "noise":
            return
        try:
            left = await loop.run(Trials(self.harness, self.case.replay), self.symptoms)
        finally:
            found = [symptom for symptom in self.symptoms if symptom.decisive and symptom not in seen]
            self.symptoms[:] = [*seen, *found]
        if left and not left.excess:
            size.follows += tuple(s.cause for s in found if s.cause in ("image_size", "image_pixels"))

    def _is_open(self, left: Replay) -> bool:
        if left.level == "noise" or overflow.first_broken(self.case.result) is not None:
            return False
        if left.by_logprobs:
            # Quantisation's own drift varies so much by request that a control could seem to remove it.
            return left.level == "fault" or left.miscounted or not left.costs
        # A text alone fits badly after any fault in decoding too, and a near-tie is no ground for a guess.
        after_the_model = any(
            s.decisive and s.difference.stage in ("decoding", "text") for s in self.symptoms
        )
        return not after_the_model and left.level == "fault"
