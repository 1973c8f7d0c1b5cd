"""The experiments on one column, in order, until what is left is noise."""

from dataclasses import replace

from vlmdiff.diagnosis.case import Observation
from vlmdiff.diagnosis.differences import image_loading
from vlmdiff.diagnosis.experiments import controls, pixel_steps, proofs, stale_cache
from vlmdiff.diagnosis.experiments.experimenter import Experimenter
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job

_AFTER_THE_MODEL = ("sampling", "decoding", "stop_tokens", "structured_output", "detokenization")


class Investigation:
    """`observations` is kept up to date, so that what was found stands when the budget ends."""

    def __init__(self, experimenter: Experimenter, observations: list[Observation]) -> None:
        self.experimenter, self.case, self.observations = experimenter, experimenter.case, observations
        self.left: Replay | None = experimenter.case.replay
        """The replay under everything that was found. None once something else has settled it."""
        self._can_ask = self.case.candidate.configured is not None and not self.case.candidate.pasted

    async def run(self) -> None:
        await self._name_pixel_steps()
        transplanted = await proofs.transplant(self.experimenter, self.observations)
        if transplanted:
            self.left = transplanted[1]
        await self._test_by_answers(inputs_tested=bool(transplanted and transplanted[1].by_logprobs))
        if self.left and self._is_open(self.left):
            await self._look_further(
                transplanted[0] if transplanted else await self.experimenter.job(), self.left
            )

    async def _name_pixel_steps(self) -> None:
        named = await pixel_steps.name_them(self.experimenter, self.observations)
        another_picture = any(
            reference and not candidate for reference, candidate in self.case.once(image_loading.readings)
        )
        if (another_picture or not named) and (stale := await self._stale_cache()):
            for at, observation in enumerate(self.observations):
                if observation.part == "pixels":
                    self.observations[at] = replace(observation, follows=("stale_cache",))
            self.observations.append(stale)

    async def _stale_cache(self) -> Observation | None:
        possible = self._can_ask and self.case.has_images and self.case.replay
        return await stale_cache.investigate(self.experimenter) if possible else None

    async def _test_by_answers(self, inputs_tested: bool) -> None:
        for at, observation in enumerate(self.observations):
            if observation.finding.status != "observed" or (
                observation.part and (inputs_tested or not observation.decisive)
            ):
                continue
            try:
                self.observations[at] = await proofs.by_answers(self.experimenter, observation)
            except EngineError as error:
                self.experimenter.record(
                    "repair", f"Tested the finding on {observation.finding.cause}.", error=error
                )
        if not inputs_tested and any(observation.part for observation in self.observations):
            self.left = None  # the replay is of inputs that are known to differ, and says no more

    def _is_open(self, left: Replay) -> bool:
        if any(map(_is_a_guess, self.observations)):
            return True
        if left.by_logprobs:
            return left.level != "noise"
        # A text alone also misfits for any fault after the model, and a near-tie can hide a real cause.
        explained = any(
            observation.decisive and observation.finding.cause in _AFTER_THE_MODEL
            for observation in self.observations
        )
        differs = self.case.candidate.result.text.strip() != self.experimenter.reference.result.text.strip()
        return differs and not explained and left.drift > 0

    async def _look_further(self, base: Job, before: Replay) -> None:
        experimenter, case, search = self.experimenter, self.case, Search(self.experimenter, base, before)
        controllable = self._can_ask and case.has_images and before.by_logprobs
        in_language: bool | None = None if case.has_images else True
        tested: tuple[int, ...] = ()
        try:
            if await search.match_length():
                await search.extend(likely=True)
                if controllable and not search.fitting and search.counted_alike:
                    in_language, index = await controls.without_images(experimenter, search, before)
                    tested = (index,)
                if not in_language:
                    await search.extend(likely=False)
        finally:
            if search.fitting:
                self._replace_guesses(search.observations())
                self.left = search.fitting[0].replay
            elif search.kept and search.observations():
                self.observations += search.observations()
                self.left = search.kept.replay
        if search.fitting:
            return
        if not search.counted_alike:
            if self._can_ask and experimenter.can("prepare"):
                self._replace_guesses([observation := await controls.of_the_length(experimenter, before)])
                self.left = None if observation.finding.status == "proven" else self.left
        elif before.level == "fault" and case.candidate.logprobs_are_raw:
            await self._blame_what_is_left(base, in_language, tested)

    async def _blame_what_is_left(self, base: Job, in_language: bool | None, tested: tuple[int, ...]) -> None:
        case = self.case
        if not in_language and (stale := await self._stale_cache()):
            self._replace_guesses([stale])
            self.left = None
        elif case.replay and case.replay.by_logprobs:
            self.observations[:] = [
                observation for observation in self.observations if observation.finding.cause != "model"
            ]
            self.observations += controls.what_is_left(case, bool(base.prompt_token_ids), in_language, tested)
            if self.observations[-1].decisive:
                self.left = None

    def _replace_guesses(self, found: list[Observation]) -> None:
        """A guess from a token count, from drift alone or from a partial fit gives way to an experiment."""
        settled = any(observation.finding.status == "proven" for observation in found)
        kept = [
            observation
            for observation in self.observations
            if not _is_a_guess(observation)
            and not (
                settled and observation.finding.status == "suspected" and observation.finding.experiments
            )
        ]
        self.observations[:] = [*found, *kept]


def _is_a_guess(observation: Observation) -> bool:
    return observation.finding.status == "suspected" and observation.decisive
