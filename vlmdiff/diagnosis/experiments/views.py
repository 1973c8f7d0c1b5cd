"""Where the reference's tiles lie in their images, so that they can be made again by other choices.

No processor says. So it is given maps in place of the images: pictures of the same sizes, whose red and green
are a pixel's place, and whose blue is the image's number. These functions block on image work.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageChops, ImageStat

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.errors import EngineError
from vlmdiff.inputs.images import Blobs, open_image
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.sentences import say
from vlmdiff.transforms import resizing
from vlmdiff.transforms.image_steps import take_steps
from vlmdiff.transforms.resizing import Filter, Fit, Resizing, Size

_FIRST_BLUE, _BLUE_STEP, _MOST_IMAGES = 140, 2, 50
"""No usual colour of padding has a blue among the maps'."""
_UNKNOWN = say(
    "The way in which the reference's processor cuts this image into tiles could not be worked out."
)


@dataclass
class View:
    """One resize of an image, and the tiles that were cut from it."""

    image: int
    size: Size
    boxes: dict[int, tuple[int, int, int, int]] = field(default_factory=dict)
    """By the tile's number. A box reaches past the resized image where the reference pads."""
    filter: Filter = "bicubic"
    """The one that comes closest to the reference's pixels."""

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The box around all its tiles."""
        lefts, tops, rights, bottoms = zip(*self.boxes.values(), strict=True)
        return min(lefts), min(tops), max(rights), max(bottoms)

    @property
    def frame_size(self) -> Size:
        left, top, right, bottom = self.frame
        return right - left, bottom - top


def _pictures(job: Job) -> list[Image.Image]:
    files = (open_image(job.blobs[image.sha256]) for image in job.conversation.images())
    return [take_steps(file, ("upright", "rgb"))[0] for file in files]


def with_maps(job: Job) -> Job:
    maps = []
    for number, picture in enumerate(_pictures(job)):
        if number == _MOST_IMAGES:
            raise EngineError(_UNKNOWN)
        levels = np.full((picture.height, picture.width, 3), _FIRST_BLUE + _BLUE_STEP * number, np.uint8)
        levels[..., 0] = ((np.arange(picture.width) + 0.5) * 255 / picture.width).round()
        levels[..., 1] = ((np.arange(picture.height) + 0.5) * 255 / picture.height).round()[:, None]
        maps.append(requests.png(Image.fromarray(levels)))
    return requests.with_images(job, maps)


def read(job: Job, own: Pixels, of_maps: Pixels, blobs: Blobs) -> list[View]:
    """`own` is what the processor made of `job`, and `of_maps` what it made of `with_maps(job)`."""
    if own.layout == "opaque" or len(own.tiles) != len(of_maps.tiles):
        raise EngineError(_UNKNOWN)
    views: list[View] = []
    for number, tile in enumerate(of_maps.tiles):
        image, size, (left, top) = _place(open_image(blobs[tile.sha256]))
        alike = (
            v for v in views if v.image == image and np.allclose(v.size, size, rtol=thresholds.SAME_SIZE)
        )
        if (view := next(alike, None)) is None:
            views.append(view := View(image, size))
        view.boxes[number] = (left, top, left + tile.width, top + tile.height)
    pictures = _pictures(job)
    for view in views:
        view.filter = _closest_filter(view, pictures[view.image], own, blobs)
    return views


def _place(tile: Image.Image) -> tuple[int, Size, tuple[int, int]]:
    """The image's number, the size that it was resized to, and the tile's corner in that."""
    levels = np.asarray(tile.convert("RGB"))
    counts = np.bincount(levels[..., 2].ravel(), minlength=256)
    blues = range(_FIRST_BLUE, _FIRST_BLUE + _BLUE_STEP * _MOST_IMAGES, _BLUE_STEP)
    blue = max(blues, key=counts.__getitem__)
    inside = levels[..., 2] == blue
    row, column = inside.sum(axis=1).argmax(), inside.sum(axis=0).argmax()
    width, left = _axis(levels[row, :, 0], inside[row])
    height, top = _axis(levels[:, column, 1], inside[:, column])
    return blues.index(blue), (width, height), (left, top)


def _axis(levels: np.ndarray, inside: np.ndarray) -> tuple[int, int]:
    """Along one side of a tile: the resized image's length, and where the tile starts in it."""
    places, side = np.flatnonzero(inside), len(levels)
    slope, start = np.polyfit(places + 0.5, levels[places] / 255, 1) if len(places) > 1 else (0, 0)
    if slope < 1e-5:
        raise EngineError(_UNKNOWN)
    length = 1 / slope

    def snapped(value: float) -> int:
        whole_tiles = round(value / side) * side
        return (
            whole_tiles if abs(value - whole_tiles) <= max(1, thresholds.SAME_SIZE * length) else round(value)
        )

    return snapped(length), snapped(start * length)


def _closest_filter(view: View, picture: Image.Image, own: Pixels, blobs: Blobs) -> Filter:
    def distance(name: Filter) -> float:
        whole, apart = resizing.resized(picture, view.size, name), []
        for number, box in view.boxes.items():
            tile = open_image(blobs[own.tiles[number].sha256]).convert("RGB")
            apart += ImageStat.Stat(ImageChops.difference(tile, _over(tile, whole, box))).mean
        return sum(apart) / len(apart)

    least, name = min((distance(name), name) for name in resizing.ANTIALIASED)
    if least > thresholds.SAME_PICTURE:
        raise EngineError(_UNKNOWN)
    return name


def _over(tile: Image.Image, whole: Image.Image, box: Sequence[int]) -> Image.Image:
    """The tile cut from `whole`, with its own padding where `whole` does not reach."""
    made = tile.convert("RGB")
    made.paste(whole, (-box[0], -box[1]))
    return made


def is_an_overview(view: View, views: Sequence[View]) -> bool:
    return len(view.boxes) == 1 and any(other.image == view.image and other is not view for other in views)


def remade(
    job: Job, own: Pixels, views: Sequence[View], choices: Resizing, blobs: Blobs
) -> tuple[Pixels, dict[str, bytes]]:
    """The reference's tiles under other choices, and their files. A tile that no choice touches is kept."""
    pictures, tiles, files = _pictures(job), list(own.tiles), {}
    for view in views:
        picture, overview = pictures[view.image], is_an_overview(view, views)
        name = (choices.overview_filter if overview else None) or choices.filter
        of_the_overview: Fit | None = "pad_black" if choices.pads_overview else None
        fit = of_the_overview if overview else choices.fit
        if fit and view.size == view.frame_size == resizing.size_inside(picture.size, view.size, fit):
            fit = None  # the image has the shape of its tiles already
        if fit:
            whole = resizing.fitted(picture, view.frame_size, fit, name or view.filter)
        elif name:
            whole = resizing.resized(picture, view.size, name)
        else:
            continue
        left, top = view.frame[:2] if fit else (0, 0)
        for number, box in view.boxes.items():
            made = _over(open_image(blobs[tiles[number].sha256]), whole, (box[0] - left, box[1] - top))
            data = requests.png(made)
            tiles[number] = tiles[number].replace(sha256=hashlib.sha256(data).hexdigest())
            files[tiles[number].sha256] = data
    return own.replace(tiles=tuple(tiles)), files
