"""Comparing the pixels that two models were given."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from vlmdiff.inputs.images import Blobs, open_image
from vlmdiff.schema.trace import Pixels, Tile

Levels = NDArray[np.float32]

_TOLERANCE = {"bfloat16": 1.6}
_ONE_LEVEL = 1.1
"""Resize kernels round differently from one library to the next, by one level of 255."""


def shapes(pixels: Pixels) -> list[tuple[int, int]]:
    return [(tile.width, tile.height) for tile in pixels.tiles]


def levels(pixels: Pixels, tile: Tile, blobs: Blobs, scale: Pixels) -> Levels:
    """A tile as height x width x channels, in the 0 to 255 levels of `scale`."""
    stored = np.atleast_3d(np.asarray(open_image(blobs[tile.sha256]), np.float32))
    low, high, scale_low, scale_high = (
        np.array(side, np.float32) for side in (pixels.low, pixels.high, scale.low, scale.high)
    )
    return np.asarray(
        (stored * (high - low) + 255 * (low - scale_low)) / (scale_high - scale_low), np.float32
    )


def differences(reference: Pixels, candidate: Pixels, blobs: Blobs) -> Iterator[Levels]:
    """For each tile, each pixel's largest difference over its channels. The shapes must match."""
    for one, other in zip(reference.tiles, candidate.tiles, strict=True):
        if one == other and (reference.low, reference.high) == (candidate.low, candidate.high):
            yield np.zeros((one.height, one.width), np.float32)
        else:
            yield np.abs(
                levels(reference, one, blobs, reference) - levels(candidate, other, blobs, reference)
            ).max(axis=2)


def comparable(reference: Pixels, candidate: Pixels) -> bool:
    """False when one tensor was read as a picture and the other could not be."""
    return (reference.layout == "opaque") == (candidate.layout == "opaque")


def distance(reference: Pixels, candidate: Pixels, blobs: Blobs) -> tuple[float, float] | None:
    """The mean difference in levels, and the share of pixels beyond rounding. None if the shapes differ."""
    if shapes(reference) != shapes(candidate) or not comparable(reference, candidate):
        return None
    tolerance = max(_TOLERANCE.get(side.dtype, _ONE_LEVEL) for side in (reference, candidate))
    total = past = count = 0.0
    for difference in differences(reference, candidate, blobs):
        total += float(difference.sum())
        past += int((difference > tolerance).sum())
        count += difference.size
    return total / count, past / count


def same_pixels(reference: Pixels, candidate: Pixels, blobs: Blobs) -> bool:
    """Whether they are equal apart from rounding, which can move a few pixels by two levels."""
    measured = distance(reference, candidate, blobs)
    return measured is not None and measured[1] < 1e-4 and measured[0] < 0.8
