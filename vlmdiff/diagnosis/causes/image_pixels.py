"""The same file became other pixels."""

from collections.abc import Iterator

import numpy as np

from vlmdiff.diagnosis.case import Case, ColumnEvidence, Hypothesis, Symptom
from vlmdiff.diagnosis.differences import image_loading
from vlmdiff.diagnosis.differences.image_loading import ACCIDENTS, ACTIONS, INTENDED, UNDONE_BY
from vlmdiff.diff import tiles
from vlmdiff.transforms.overrides import Overrides

NORMALISE = Overrides(images=("normalise",))
_SEND_PLAIN = (
    "Send an upright 8-bit RGB PNG: ImageOps.exif_transpose(image), pasted on white. "
    'In vlmdiff.toml, that is overrides.images = ["normalise"].'
)
_FIND_THE_STEP = "Remove that step from the code that loads the image for this engine."
SEND_ORIGINAL = "Pass the engine the original file, and use the same image processor in both."
_FILTERS = {"nearest": 0, "Lanczos": 1, "bilinear": 2, "bicubic": 3}


def observe(case: Case) -> Iterator[Symptom]:
    reference, candidate = case.reference, case.candidate
    expected, actual = reference and reference.result.pixels, candidate.result.pixels
    if not (reference and expected and actual and case.once(image_loading.pixels_differ)):
        return
    measured = tiles.distance(expected, actual, case.blobs)
    evidence = (
        [f"{measured[1]:.1%} of the pixels differ, by {measured[0]:.2f} of 255 on average."]
        if measured
        else []
    )
    named = dict(_named(case, reference))
    for summary, (at_fault, step) in named.items():
        columns: tuple[str, ...] = (at_fault.name,)
        fix, repair = _FIND_THE_STEP, None
        if step not in ACCIDENTS:
            fix, repair, columns = (
                f"{at_fault.fix('image_pixels', '')} {_SEND_PLAIN}".strip(),
                NORMALISE,
                case.everyone,
            )
        elif step in UNDONE_BY:
            repair = Overrides(images=(UNDONE_BY[step],))
        yield Symptom(
            case.finding("image_pixels", summary, fix, *evidence, repair=repair, columns=columns),
            part="pixels",
        )
    if len(expected.low) == len(actual.low) and not np.allclose(
        [*expected.low, *expected.high], [*actual.low, *actual.high], atol=0.03
    ):
        ranges = (
            f"{s.who}: black is {p.low[0]:.3g}, white {p.high[0]:.3g}."
            for s, p in ((reference, expected), (candidate, actual))
        )
        summary = f"{case.who} normalised the pixel values differently from {reference.who}."
        fix = "Give both image processors the same image_mean, image_std and rescale_factor."
        yield Symptom(case.finding("image_pixels", summary, fix, *ranges), part="pixels")
    elif not named:
        finding = case.finding("image_pixels", unnamed(case), SEND_ORIGINAL, *evidence)
        yield Symptom(
            finding,
            part="pixels",
            follows=("truncation", "image_size", "image_order") if not measured or _reordered(case) else (),
        )


def _reordered(case: Case) -> bool:
    return any(
        reference and candidate and reference.tile != candidate.tile
        for reference, candidate in case.once(image_loading.readings)
    )


def unnamed(case: Case) -> str:
    return f"{case.who} gave the model other pixels than {case.reference and case.reference.who} did."


def _named(case: Case, reference: ColumnEvidence) -> Iterator[tuple[str, tuple[ColumnEvidence, str]]]:
    """Whichever side departs from how a person sees the image is the one at fault."""
    for expected, actual in case.once(image_loading.readings):
        if expected and actual:
            columns = (
                (case.candidate, actual.steps, reference, expected.steps),
                (reference, expected.steps, case.candidate, actual.steps),
            )
            said = set()
            for one, steps, other, other_steps in columns:
                for at, step in enumerate(steps):
                    if step in other_steps or step in INTENDED or at in said:
                        continue
                    contrast = "did not" if step in ACCIDENTS else ACTIONS[other_steps[at]]
                    said |= set() if step in ACCIDENTS else {at}
                    yield f"{one.who} {ACTIONS[step]}; {other.who} {contrast}.", (one, step)


def hypotheses(case: Case) -> Iterator[Hypothesis]:
    if not case.has_images:
        return
    forced = (
        step
        for image in case.candidate.conversation.images()
        for steps in image_loading.choices(image)
        for step in steps
    )
    for step in dict.fromkeys(forced):
        imitation = Overrides(images=image_loading.as_steps((step,)))
        cure = next(
            cure
            for cure, of in zip(INTENDED, ("EXIF", "transp", "16-bit"), strict=True)
            if of in ACTIONS[step]
        )
        yield Hypothesis(
            "image_pixels", ACTIONS[step], imitation, repair=Overrides(images=(cure,)), advice=_SEND_PLAIN
        )
    yield from subtle()
    for step in ACCIDENTS:
        yield Hypothesis(
            "image_pixels",
            ACTIONS[step],
            Overrides(images=(step,)),
            repair=Overrides(images=(UNDONE_BY.get(step, step),)),
            repair_both=step not in UNDONE_BY,
            advice=_FIND_THE_STEP,
            likely=step == "bgr",
            family="turns" if step.startswith(("mirror", "flip", "rotate")) else "",
        )


def subtle() -> Iterator[Hypothesis]:
    """Steps that leave the picture looking the same."""
    for quality in (75, 95, 50, 90, 85, 30, 10):
        action = f"re-encoded the image as a JPEG, at a quality of about {quality}"
        imitation = Overrides(images=(f"jpeg:{quality}",))
        yield Hypothesis(
            "image_pixels",
            action,
            imitation,
            advice=SEND_ORIGINAL,
            likely=False,
            family="" if quality == 75 else "rare",
        )
    for name, number in _FILTERS.items():
        imitation = Overrides(processor={"resample": number})
        family = "" if name in ("bilinear", "bicubic") else "rare"
        yield Hypothesis(
            "image_pixels",
            f"resized the image with the {name} filter",
            imitation,
            advice=SEND_ORIGINAL,
            likely=False,
            family=family,
        )
