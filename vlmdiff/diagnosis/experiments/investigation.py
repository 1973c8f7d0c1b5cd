"""The experiments on one column, in order, until what is left is noise."""

from dataclasses import replace

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences import image_loading
from vlmdiff.diagnosis.experiments import controls, pixel_steps, proofs, stale_cache
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job

_AFTER_THE_MODEL = ("sampling", "decoding", "stop_tokens", "structured_output", "detokenization")


class Investigation:
    """`symptoms` is kept up to date, so that what was found stands when the budget ends."""

    def __init__(self, harness: Harness, symptoms: list[Symptom]) -> None:
        self.harness, self.case, self.symptoms = harness, harness.case, symptoms
        self.left: Replay | None = harness.case.replay
        """The replay under everything that was found. None once something else has settled it."""
        self._can_ask = self.case.candidate.configured is not None and not self.case.candidate.pasted

    async def run(self) -> None:
        await self._name_pixel_steps()
        transplanted = await proofs.transplant(self.harness, self.symptoms)
        if transplanted:
            self.left = transplanted[1]
        await self._test_by_answers(inputs_tested=bool(transplanted and transplanted[1].by_logprobs))
        if self.left and self._is_open(self.left):
            await self._look_further(transplanted[0] if transplanted else await self.harness.job(), self.left)

    async def _name_pixel_steps(self) -> None:
        named = await pixel_steps.name_them(self.harness, self.symptoms)
        another_picture = any(
            reference and not candidate for reference, candidate in self.case.once(image_loading.readings)
        )
        if (another_picture or not named) and (stale := await self._stale_cache()):
            for at, symptom in enumerate(self.symptoms):
                if symptom.part == "pixels":
                    self.symptoms[at] = replace(symptom, follows=("stale_cache",))
            self.symptoms.append(stale)

    async def _stale_cache(self) -> Symptom | None:
        possible = self._can_ask and self.case.has_images and self.case.replay
        return await stale_cache.investigate(self.harness) if possible else None

    async def _test_by_answers(self, inputs_tested: bool) -> None:
        for at, symptom in enumerate(self.symptoms):
            if symptom.finding.status != "observed" or (
                symptom.part and (inputs_tested or not symptom.decisive)
            ):
                continue
            try:
                self.symptoms[at] = await proofs.by_answers(self.harness, symptom)
            except EngineError as error:
                self.harness.record("repair", f"Tested the finding on {symptom.finding.cause}.", error=error)
        if not inputs_tested and any(s.part for s in self.symptoms):
            self.left = None  # the replay is of inputs that are known to differ, and says no more

    def _is_open(self, left: Replay) -> bool:
        if any(map(_is_a_guess, self.symptoms)):
            return True
        if left.by_logprobs:
            return left.level != "noise"
        # A text alone also fits badly after any fault after the model, and a near-tie can hide a real cause.
        explained = any(s.decisive and s.finding.cause in _AFTER_THE_MODEL for s in self.symptoms)
        differs = self.case.result.text.strip() != self.harness.reference.result.text.strip()
        return differs and not explained and left.drift > 0

    async def _look_further(self, base: Job, before: Replay) -> None:
        harness, case, search = self.harness, self.case, Search(self.harness, base, before)
        controllable = self._can_ask and case.has_images and before.by_logprobs
        in_language: bool | None = None if case.has_images else True
        tested: tuple[int, ...] = ()
        try:
            if await search.match_length():
                await search.extend(likely=True)
                if controllable and not search.fitting and search.counted_alike:
                    in_language, index = await controls.without_images(harness, search, before)
                    tested = (index,)
                if not in_language:
                    await search.extend(likely=False)
        finally:
            if search.fitting:
                self._replace_guesses(search.symptoms())
                self.left = search.fitting[0].replay
            elif search.kept and search.symptoms():
                self.symptoms += search.symptoms()
                self.left = search.kept.replay
        if search.fitting:
            return
        if not search.counted_alike:
            if self._can_ask and harness.can("prepare"):
                self._replace_guesses([symptom := await controls.of_the_length(harness, before)])
                self.left = None if symptom.finding.status == "proven" else self.left
        elif before.level == "fault" and case.candidate.logprobs_are_raw:
            await self._blame_what_is_left(base, in_language, tested)

    async def _blame_what_is_left(self, base: Job, in_language: bool | None, tested: tuple[int, ...]) -> None:
        case = self.case
        if not in_language and (stale := await self._stale_cache()):
            self._replace_guesses([stale])
            self.left = None
        elif case.replay and case.replay.by_logprobs:
            self.symptoms[:] = [s for s in self.symptoms if s.finding.cause != "model"]
            self.symptoms += controls.what_is_left(case, bool(base.prompt_token_ids), in_language, tested)
            if self.symptoms[-1].decisive:
                self.left = None

    def _replace_guesses(self, found: list[Symptom]) -> None:
        """A guess from a token count, from drift alone or from a partial fit gives way to an experiment."""
        settled = any(s.finding.status == "proven" for s in found)
        kept = [
            s
            for s in self.symptoms
            if not _is_a_guess(s)
            and not (settled and s.finding.status == "suspected" and s.finding.experiments)
        ]
        self.symptoms[:] = [*found, *kept]


def _is_a_guess(symptom: Symptom) -> bool:
    return symptom.finding.status == "suspected" and symptom.decisive
