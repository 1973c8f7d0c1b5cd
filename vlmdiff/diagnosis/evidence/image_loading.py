"""Recognising what a loader did to an image, by comparing its tiles with each way of reading the upload."""

import itertools
from typing import NamedTuple

import numpy as np
from PIL import Image

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case
from vlmdiff.diagnosis.evidence import prompts
from vlmdiff.diff import tiles
from vlmdiff.inputs.images import DEEP_MODES, Blobs, ImagePart, open_image
from vlmdiff.schema.trace import Pixels
from vlmdiff.transforms.image_steps import as_rgb, take_steps

INTENDED = ("upright", "alpha_white", "scale_16_bit")
"""How a person sees the image."""
ACCIDENTS = (
    *("bgr", "grey", "invert", "mirror", "flip"),
    *("rotate:90", "rotate:180", "rotate:270", "crop_square", "pad_square"),
)
UNDONE_BY = {"rotate:90": "rotate:270", "rotate:270": "rotate:90"} | {
    step: step for step in ("bgr", "invert", "mirror", "flip", "rotate:180")
}

_THUMBNAIL = (24, 24)
_MOST_IMAGES = 8


class Reading(NamedTuple):
    steps: tuple[str, ...]
    tile: int


def choices(image: ImagePart) -> list[tuple[str, ...]]:
    """The decisions that this file forces on a loader, each with the intended one first."""
    forced = (
        (image.orientation != 1, ("upright", "ignore_exif")),
        (image.mode in DEEP_MODES, ("scale_16_bit", "clip")),
        (image.transparent, ("alpha_white", "rgb", "alpha_black")),
    )
    return [options for applies, options in forced if applies]


def as_steps(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple("rgb" if name == "clip" else name for name in names)


def _thumbnail(picture: Image.Image) -> tiles.Levels:
    return np.asarray(as_rgb(picture).resize(_THUMBNAIL, Image.Resampling.BILINEAR), np.float32)


def _shrunk(data: bytes) -> Image.Image:
    """By picking pixels, which keeps the mode and the colours under transparent ones."""
    picture = open_image(data)
    picture.load()
    scale = min(1, 480 / max(picture.size))
    return picture.resize([max(1, round(side * scale)) for side in picture.size], Image.Resampling.NEAREST)


def _read(image: ImagePart, small: Image.Image, seen: list[tiles.Levels]) -> Reading | None:
    def fit(names: tuple[str, ...]) -> tuple[float, int]:
        made = _thumbnail(take_steps(small.copy(), as_steps(names))[0])
        return min((float(np.abs(made - tile).mean()), at) for at, tile in enumerate(seen))

    plain = list(itertools.product(*choices(image)))
    best = min(plain, key=lambda names: fit(names)[0])
    for starts in (plain, None):  # up to two accidents
        tried = [(*start, step) for start in starts or [best] for step in ACCIDENTS if step not in start]
        nearest = min(tried, key=lambda names: fit(names)[0])
        if fit(nearest)[0] + 0.3 < fit(best)[0] * (0.4 if starts is None else 0.7):
            best = nearest
    distance, tile = fit(best)
    return Reading(best, tile) if distance < thresholds.RECOGNISED else None


def _thumbnails(sides: tuple[Pixels, ...], blobs: Blobs) -> list[list[tiles.Levels]]:
    return [[_thumbnail(open_image(blobs[tile.sha256])) for tile in pixels.tiles] for pixels in sides]


def readings(case: Case) -> list[tuple[Reading | None, Reading | None]]:
    """For each image, the reference's reading and the column's. Empty when the pixels agree."""
    reference, candidate = case.reference and case.reference.result.pixels, case.result.pixels
    if not (reference and candidate and case.once(pixels_differ)) or "opaque" in (
        reference.layout,
        candidate.layout,
    ):
        return []
    images = list(case.candidate.conversation.images())[:_MOST_IMAGES]
    if min(len(reference.tiles), len(candidate.tiles)) < len(images):
        return []  # one is missing, and another would pass for it
    expected, actual = _thumbnails((reference, candidate), case.blobs)
    shrunk = ((image, _shrunk(case.blobs[image.sha256])) for image in images)
    return [(_read(image, small, expected), _read(image, small, actual)) for image, small in shrunk]


def pixels_differ(case: Case) -> bool | None:
    """None when that was not observed."""
    reference, candidate = case.reference and case.reference.result.pixels, case.result.pixels
    if not (reference and candidate and case.both_saw("pixels") and tiles.comparable(reference, candidate)):
        return None
    repacked = reference.layout == "opaque" and tiles.shapes(reference) != tiles.shapes(candidate)
    if repacked and case.once(prompts.compare).ids == []:
        return None  # engines pad a batch in different ways, and in an unknown layout that cannot be undone
    return not tiles.same_pixels(reference, candidate, case.blobs)
