"""Experiments that name the step behind other pixels. No model runs on the reference."""

from vlmdiff.diagnosis.case import Hypothesis, Symptom
from vlmdiff.diagnosis.causes import image_pixels, image_size
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diff import tiles
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Pixels
from vlmdiff.transforms.overrides import Overrides

_ONE_TOKEN = Overrides(decoding={"max_tokens": 1})
_FAR = 255.0


async def name_them(harness: Harness, symptoms: list[Symptom]) -> bool:
    """Amend the findings on pixels. False if some difference is left that no step is known to make."""
    case = harness.case
    apart = _distance(harness, case.reference.result.pixels if case.reference else None, case.result.pixels)
    found = {at: s for at, s in enumerate(symptoms) if s.finding.cause == "image_pixels"}
    if not found or not harness.can("prepare"):
        return True
    repairable = {at: s for at, s in found.items() if s.finding.repair}
    if (
        repairable
        and case.candidate.configured
        and not await _repairs_work(harness, list(repairable.values()), apart)
    ):
        for at, symptom in repairable.items():
            evidence = f"It looks like this, but undoing that leaves a difference: {symptom.finding.summary}"
            symptoms[at] = symptom.amended(
                summary=image_pixels.unnamed(case),
                fix=image_pixels.SEND_ORIGINAL,
                evidence=(*symptom.finding.evidence, evidence),
                repair=None,
                repair_columns=(),
            )
        return False
    for at, symptom in found.items():
        if symptom.finding.summary == image_pixels.unnamed(case) and not symptom.follows:
            symptoms[at] = await _by_imitation(harness, symptom, apart)
            return symptoms[at].finding.summary != symptom.finding.summary
    return True


def _distance(harness: Harness, reference: Pixels | None, candidate: Pixels | None) -> float:
    measured = reference and candidate and tiles.distance(reference, candidate, harness.blobs)
    return measured[0] if measured else _FAR


async def _repairs_work(harness: Harness, symptoms: list[Symptom], apart: float) -> bool:
    """Steps are recognised from thumbnails, and on a plain picture several look alike."""

    def repairs(name: str) -> list[Overrides]:
        findings = (s.finding for s in reversed(symptoms))
        return [f.repair for f in findings if f.repair and name in f.repair_columns]

    harness.begin("Undoing the step that the pixels show")
    candidate = (
        await harness.ask(harness.case.candidate, *repairs(harness.case.candidate.name), _ONE_TOKEN)
    ).pixels
    reference = (await harness.prepare(await harness.job(*repairs(harness.reference.name)))).pixels
    works = _distance(harness, reference, candidate) <= min(apart / 4, 4)
    harness.record(
        "repair", f"Undid the step: the pixels {'agree' if works else 'still differ'}.", explains=works
    )
    return works


async def _by_imitation(harness: Harness, symptom: Symptom, apart: float) -> Symptom:
    """Find the step that makes the reference's processor give the engine's pixels."""
    candidate = harness.case.candidate
    harness.begin("Looking for the step that gives the engine's pixels")

    async def distance(step: Hypothesis) -> float:
        try:
            return _distance(
                harness,
                (await harness.prepare(await harness.job(step.imitation))).pixels,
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
        return symptom
    evidence = (
        *symptom.finding.evidence,
        f"With that step, the reference's pixels are {least:.2f} of 255 away.",
    )
    if least >= apart / 4:
        return symptom.amended(
            summary=f"{symptom.finding.summary} It is most as if it {best.action}.", evidence=evidence
        )
    return symptom.amended(
        cause=best.cause, summary=f"{candidate.who} {best.action}.", fix=best.advice, evidence=evidence
    )
