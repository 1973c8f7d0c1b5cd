"""Experiments that name the step behind other pixels. No model runs on the reference."""

from vlmdiff.diagnosis.case import Hypothesis, Observation
from vlmdiff.diagnosis.causes import image_pixels, image_size
from vlmdiff.diagnosis.experiments.experimenter import Experimenter
from vlmdiff.diff import tiles
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Pixels
from vlmdiff.transforms.overrides import Overrides

_ONE_TOKEN = Overrides(decoding={"max_tokens": 1})
_FAR = 255.0


async def name_them(experimenter: Experimenter, observations: list[Observation]) -> bool:
    """Amend the findings on pixels. False if some difference is left that no step is known to make."""
    case = experimenter.case
    apart = _distance(
        experimenter, case.reference.result.pixels if case.reference else None, case.candidate.result.pixels
    )
    found = {
        at: observation
        for at, observation in enumerate(observations)
        if observation.finding.cause == "image_pixels"
    }
    if not found or not experimenter.can("prepare"):
        return True
    repairable = {at: observation for at, observation in found.items() if observation.finding.repair}
    if (
        repairable
        and case.candidate.configured
        and not await _repairs_work(experimenter, list(repairable.values()), apart)
    ):
        for at, observation in repairable.items():
            evidence = f"On this image it looks like this, but undoing that is no cure: {observation.finding.summary}"
            observations[at] = observation.amended(
                summary=image_pixels.unnamed(case),
                fix=image_pixels.SEND_ORIGINAL,
                evidence=(*observation.finding.evidence, evidence),
                repair=None,
                repair_columns=(),
            )
        return False
    for at, observation in found.items():
        if observation.finding.summary == image_pixels.unnamed(case) and not observation.follows:
            observations[at] = await _by_imitation(experimenter, observation, apart)
            return observations[at].finding.summary != observation.finding.summary
    return True


def _distance(experimenter: Experimenter, reference: Pixels | None, candidate: Pixels | None) -> float:
    measured = reference and candidate and tiles.distance(reference, candidate, experimenter.blobs)
    return measured[0] if measured else _FAR


async def _repairs_work(experimenter: Experimenter, observations: list[Observation], apart: float) -> bool:
    """Steps are recognised from thumbnails, and on a plain picture several look alike."""

    def repairs(name: str) -> list[Overrides]:
        findings = (observation.finding for observation in reversed(observations))
        return [f.repair for f in findings if f.repair and name in f.repair_columns]

    experimenter.begin("Undoing the step that the pixels show")
    candidate = (
        await experimenter.ask(
            experimenter.case.candidate, *repairs(experimenter.case.candidate.name), _ONE_TOKEN
        )
    ).pixels
    reference = (
        await experimenter.prepare(await experimenter.job(*repairs(experimenter.reference.name)))
    ).pixels
    works = _distance(experimenter, reference, candidate) <= min(apart / 4, 4)
    experimenter.record(
        "repair", f"Undid the step: the pixels {'agree' if works else 'still differ'}.", explains=works
    )
    return works


async def _by_imitation(experimenter: Experimenter, observation: Observation, apart: float) -> Observation:
    """Find the step that makes the reference's processor give the engine's pixels."""
    candidate = experimenter.case.candidate
    experimenter.begin("Looking for the step that gives the engine's pixels")

    async def distance(step: Hypothesis) -> float:
        try:
            return _distance(
                experimenter,
                (await experimenter.prepare(await experimenter.job(step.imitation))).pixels,
                candidate.result.pixels,
            )
        except EngineError:
            return _FAR

    longest = max(max(image.width, image.height) for image in candidate.conversation.images())
    sizes = {*(longest * n // 8 for n in (1, 2, 3, 4, 6)), 224, 256, 336, 384, 448, 512, 768, 1024}
    smaller = (image_size.shrunk_to(size) for size in sorted(sizes) if 8 < size < longest)
    best, least = None, apart * 0.6
    for step in (*image_pixels.subtle(), *smaller):
        if (found := await distance(step)) < least:
            best, least = step, found
        if least < apart / 20:
            break
    if best is None:
        return observation
    evidence = (
        *observation.finding.evidence,
        f"With that step, the reference's pixels are {least:.2f} of 255 away.",
    )
    if least >= apart / 4:
        return observation.amended(
            summary=f"{observation.finding.summary} It is most as if it {best.action}.", evidence=evidence
        )
    return observation.amended(
        cause=best.cause, summary=f"{candidate.who} {best.action}.", fix=best.advice, evidence=evidence
    )
