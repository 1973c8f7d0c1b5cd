"""Comparing the pixels that two models were given. A strip at a time, since a tile can be a whole page."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from PIL import Image, ImageChops

from vlmdiff.inputs.images import Blobs, open_image
from vlmdiff.schema.trace import Pixels, Tile
from vlmdiff.transforms.tile_files import strips

Levels = NDArray[np.float32]
Strips = Callable[[str, int], Iterator[Image.Image]]
"""A tile's, by its name, in multiples of so many rows."""

_BLANK_ROWS = 32
_TOLERANCE = {"bfloat16": 1.6}
_ONE_LEVEL = 1.1
"""Resize kernels round differently from one library to the next, by one level of 255."""


def shapes(pixels: Pixels) -> list[tuple[int, int]]:
    return [(tile.width, tile.height) for tile in pixels.tiles]


class Comparison(NamedTuple):
    mean: float
    """In levels."""
    beyond_rounding: float
    """The share of the pixels."""
    largest: float = 0
    maps: tuple[Levels, ...] = ()
    """For the first tiles, the square root of each pixel's difference, scaled down."""

    @property
    def same(self) -> bool:
        """Rounding can move a few pixels by two levels."""
        return self.beyond_rounding < 1e-4 and self.mean < 0.8


def rescaled(picture: Image.Image, pixels: Pixels, scale: Pixels) -> Levels:
    """Any part or size of one of the tiles of `pixels`, as channels x height x width in `scale`'s levels."""
    planes = np.array(picture.split(), np.float32)
    if (pixels.low, pixels.high) == (scale.low, scale.high):
        return planes
    low, high, scale_low, scale_high = (
        np.array(side, np.float32)[:, None, None] for side in (pixels.low, pixels.high, scale.low, scale.high)
    )
    return np.asarray(
        (planes * (high - low) + 255 * (low - scale_low)) / (scale_high - scale_low), np.float32
    )


def levels(pixels: Pixels, tile: Tile, blobs: Blobs, scale: Pixels) -> Levels:
    """A whole tile as height x width x channels, in the 0 to 255 levels of `scale`."""
    return rescaled(open_image(blobs[tile.sha256]), pixels, scale).transpose(1, 2, 0)


def _strip_differences(
    reference: Pixels, candidate: Pixels, at: int, read: Strips, multiple: int
) -> Iterator[Levels]:
    """Each pixel's largest difference over its channels."""
    one, other = reference.tiles[at], candidate.tiles[at]
    same_scale = (reference.low, reference.high) == (candidate.low, candidate.high)
    if same_scale and one == other:
        for top in range(0, one.height, multiple * _BLANK_ROWS):
            yield np.zeros((min(multiple * _BLANK_ROWS, one.height - top), one.width), np.float32)
        return
    for expected, actual in zip(read(one.sha256, multiple), read(other.sha256, multiple), strict=True):
        if same_scale and expected.mode == actual.mode == "RGB":  # whole levels are several times as fast
            channels = map(np.asarray, ImageChops.difference(expected, actual).split())
            yield functools.reduce(np.maximum, channels).astype(np.float32)
        else:
            apart = rescaled(expected, reference, reference) - rescaled(actual, candidate, reference)
            yield np.abs(apart).max(axis=0)


def comparable(reference: Pixels, candidate: Pixels) -> bool:
    """False when one tensor was read as a picture and the other could not be."""
    return (reference.layout == "opaque") == (candidate.layout == "opaque")


def compare(
    reference: Pixels, candidate: Pixels, read: Strips, maps: int = 0, side: int = 1
) -> Comparison | None:
    """None if the shapes differ. The first `maps` tiles get a map that is at least `side` long, or whole."""
    if shapes(reference) != shapes(candidate) or not comparable(reference, candidate):
        return None
    tolerance = max(_TOLERANCE.get(one.dtype, _ONE_LEVEL) for one in (reference, candidate))
    total = past = count = largest = 0.0
    drawn = []
    for at, tile in enumerate(reference.tiles):
        factor, rows = max(1, max(tile.width, tile.height) // side) if at < maps else 1, []
        for strip in _strip_differences(reference, candidate, at, read, factor):
            total += float(strip.sum())
            past += int(np.count_nonzero(strip > tolerance))
            count += strip.size
            largest = max(largest, float(strip.max()))
            rows += [np.asarray(Image.fromarray(np.sqrt(strip)).reduce(factor))] if at < maps else []
        drawn += [np.concatenate(rows)] if rows else []
    return Comparison(total / count, past / count, largest, tuple(drawn))


@cached(LRUCache(64), key=lambda reference, candidate, _: (reference, candidate), lock=threading.Lock())
def _compared(reference: Pixels, candidate: Pixels, blobs: Blobs) -> Comparison | None:
    """Several causes ask about one pair, and a tile's name is the hash of its content."""
    return compare(reference, candidate, lambda name, multiple: strips(blobs[name], multiple))


def distance(reference: Pixels, candidate: Pixels, blobs: Blobs) -> tuple[float, float] | None:
    """The mean difference in levels, and the share of pixels beyond rounding. None if the shapes differ."""
    found = _compared(reference, candidate, blobs)
    return (found.mean, found.beyond_rounding) if found else None


def same_pixels(reference: Pixels, candidate: Pixels, blobs: Blobs) -> bool:
    """Whether they are equal apart from rounding."""
    found = _compared(reference, candidate, blobs)
    return found is not None and found.same
