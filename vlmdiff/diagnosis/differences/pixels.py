"""The same file became other pixels."""

from collections.abc import Iterator

import numpy as np

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence import image_loading
from vlmdiff.diagnosis.evidence.image_loading import ACCIDENTS, INTENDED, UNDONE_BY, as_steps
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diff import tiles
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Cause
from vlmdiff.transforms.overrides import Overrides

NORMALISE = Overrides(images=("normalise",))
_MOVE_PIXELS: tuple[Cause, ...] = ("truncation", "image_order", "image_size")


def observe(case: Case) -> Iterator[Symptom]:
    reference, candidate = case.reference and case.reference.result.pixels, case.result.pixels
    if not (reference and candidate and case.once(image_loading.pixels_differ)):
        return
    if _swapped(case):
        yield Symptom(difference("other_image_order"), part="pixels")
    measured = tiles.distance(reference, candidate, case.blobs)
    details = (difference("pixel_distance", candidate=list(measured)),) if measured else ()
    named = {(found.kind, found.name): found for found in _named(case)}
    for found in named.values():
        yield _step(found, details)
    ranges = [[*pixels.low, *pixels.high] for pixels in (reference, candidate)]
    if len(ranges[0]) == len(ranges[1]) and not np.allclose(ranges[0], ranges[1], atol=0.03):
        spans = ([pixels.low[0], pixels.high[0]] for pixels in (reference, candidate))
        wanted = difference("normalisation", reference=statistics(reference.low, reference.high))
        yield Symptom(wanted, (difference("value_range", "", None, *spans),), part="pixels")
    elif not named:
        moved = any(a and b and a.tile != b.tile for a, b in case.once(image_loading.readings))
        follows = _MOVE_PIXELS if not measured or moved else ()
        unknown = Symptom(difference("other_pixels"), details, part="pixels", follows=follows)
        if any((i.mime, i.mode) != ("image/png", "RGB") for i in case.candidate.conversation.images()):
            unknown.repair, unknown.repair_scope = NORMALISE, "everyone"
        yield unknown


def statistics(low: tuple[float, ...], high: tuple[float, ...]) -> dict[str, list[float]]:
    """The mean and deviation that map black to `low` and white to `high`."""
    deviations = [1 / (white - black) for black, white in zip(low, high, strict=True)]
    means = [-black * deviation for black, deviation in zip(low, deviations, strict=True)]
    return {"image_mean": [round(m, 4) + 0 for m in means], "image_std": [round(d, 4) for d in deviations]}


def _step(found: Difference, details: tuple[Difference, ...]) -> Symptom:
    symptom, own = Symptom(found, details, part="pixels"), found.kind == "image_step"
    if found.candidate:
        symptom.imitation = Overrides(images=as_steps((found.candidate,)))
    if found.name not in ACCIDENTS:
        symptom.repair, symptom.repair_scope = NORMALISE, "everyone"
    elif found.name in UNDONE_BY:
        symptom.repair = Overrides(images=(UNDONE_BY[found.name],))
        symptom.repair_scope = "candidate" if own else "reference"
    return symptom


def _named(case: Case) -> Iterator[Difference]:
    """Whichever side departs from how a person sees the image is the one at fault."""
    for expected, actual in case.once(image_loading.readings):
        if not (expected and actual):
            continue
        for one, other in zip(expected.steps, actual.steps, strict=False):
            if one != other and one not in ACCIDENTS:
                at_fault = ("reference_image_step", one) if other in INTENDED else ("image_step", other)
                yield difference(*at_fault, None, one, other)
        for step in actual.steps:
            if step in ACCIDENTS and step not in expected.steps:
                yield difference("image_step", step, candidate=step)
        for step in expected.steps:
            if step in ACCIDENTS and step not in actual.steps:
                yield difference("reference_image_step", step, reference=step)


def _swapped(case: Case) -> bool:
    places = [(one.tile, other.tile) for one, other in case.once(image_loading.readings) if one and other]
    order = [actual for _, actual in sorted(places)]
    distinct = all(len(set(side)) == len(places) for side in zip(*places, strict=True))
    return distinct and order != sorted(order)
