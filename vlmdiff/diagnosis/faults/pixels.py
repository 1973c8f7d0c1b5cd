"""Faults in loading an image, and in its colours, levels and geometry.

To add one, put it in its family below, with `of_picture`. It is then looked for in pixels that an engine
shows, behind a server that hides them, and beneath quantisation.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from PIL import Image, ImageOps

from vlmdiff.diagnosis import requests
from vlmdiff.diagnosis.differences.pixels import NORMALISE, statistics
from vlmdiff.diagnosis.evidence import image_loading
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

Change = Callable[[Image.Image], Image.Image]
_STATISTICS = (
    ([0.5] * 3, [0.5] * 3),
    ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),  # ImageNet
    ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),  # CLIP
    ([0.0] * 3, [1.0] * 3),
)
_PADDING = ((122, 116, 104), (0, 0, 0), (255, 255, 255))
"""CLIP's mean colour, black and white."""


def of_picture(name: str, words: Sentence, change: Change, kind: str = "image_step") -> Fault:
    """`change` gets each image upright and in RGB."""
    return Fault(difference(kind, name), change=partial(requests.with_pictures, change=change), words=words)


def _of_step(name: str, words: Sentence | None = None) -> Fault:
    """For a step that `overrides.images` has."""
    undo = image_loading.UNDONE_BY.get(name)
    repair = Overrides(images=(undo,)) if undo else None
    found, imitation = difference("image_step", name), Overrides(images=(name,))
    return Fault(found, imitation, repair=repair, repair_both=False, words=words)


def _levels(curve: Callable[[float], float]) -> Change:
    return lambda picture: picture.point(lambda level: round(255 * curve(level / 255)))


def _padded(picture: Image.Image, colour: tuple[int, ...], centring: float) -> Image.Image:
    """As `ImageOps.pad`, which copies the picture first."""
    side = max(picture.size)
    square = Image.new("RGB", (side, side), colour)
    square.paste(
        picture, (round((side - picture.width) * centring), round((side - picture.height) * centring))
    )
    return square


BGR = _of_step("bgr", say("swapped the red and blue channels (BGR)"))
COLOURS = (
    BGR,
    _of_step("grey", say("made the image grey")),
    *(
        _of_step(order, say("reordered the colour channels ({order})", order=order.upper()))
        for order in ("gbr", "brg", "rbg", "grb")
    ),
    of_picture(
        "gamma_decoded",
        say("darkened the image's middle tones, as a conversion to linear light does"),
        _levels(lambda level: level**2.2),
    ),
    of_picture(
        "gamma_encoded",
        say("brightened the image's middle tones, as a conversion from linear light does"),
        _levels(lambda level: level ** (1 / 2.2)),
    ),
)
"""These leave black and white as they are."""
LEVELS = (
    _of_step("invert", say("inverted the image's colours")),
    of_picture(
        "video_range",
        say("squeezed the image's levels into the range of video, 16 to 235"),
        _levels(lambda level: (16 + 219 * level) / 255),
    ),
)
"""These change even a plain white picture."""
GEOMETRY = (
    _of_step("mirror", say("mirrored the image")),
    _of_step("flip", say("turned the image upside down")),
    _of_step("rotate:180", say("turned the image by half a turn")),
    _of_step("rotate:90", say("turned the image a quarter turn to the left")),
    _of_step("rotate:270", say("turned the image a quarter turn to the right")),
    _of_step("transpose", say("swapped the image's rows and columns")),
    _of_step("transverse", say("mirrored the image along its rising diagonal")),
    _of_step("crop_square", say("cropped the image to a square")),
    of_picture(
        "crop_centre",
        say("cropped the image to its centre"),
        lambda picture: ImageOps.fit(picture, picture.size, bleed=1 / 16),
    ),
)
"""These move pixels, and leave a plain white picture as it is."""
PADDING = tuple(
    of_picture(
        "pad_square", say("padded the image to a square"), partial(_padded, colour=colour, centring=at)
    )
    for colour, at in itertools.product(_PADDING, (0.5, 0.0))
)
COMPRESSION = tuple(_of_step(f"jpeg:{quality}") for quality in (75, 95, 90, 85, 80, 50, 30, 10))
ALL = (*COLOURS, *LEVELS, *GEOMETRY, *PADDING, *COMPRESSION)


def of_loading(request: Job) -> Iterator[Fault]:
    """The decisions that the request's files force on a loader."""
    forced = (
        step for i in request.conversation.images() for steps in image_loading.choices(i) for step in steps
    )
    for step in dict.fromkeys(forced):
        imitation = Overrides(images=image_loading.as_steps((step,)))
        yield Fault(difference("image_step", step), imitation, repair=NORMALISE)


def of_values(pixels: Pixels | None) -> Iterator[Fault]:
    """Other ways to normalise `pixels`, which are the reference's, and other levels."""
    own = statistics(pixels.low, pixels.high) if pixels and pixels.layout != "opaque" else None
    options: list[dict[str, object]] = [{"image_mean": mean, "image_std": std} for mean, std in _STATISTICS]
    options += [{"rescale_factor": 1.0}, {"rescale_factor": 255.0**-2}]
    if own:
        mean, std = own["image_mean"], own["image_std"]
        again = [round(m + m * s, 4) for m, s in zip(mean, std, strict=True)]
        options += [{"image_mean": again, "image_std": [round(s * s, 4) for s in std]}]  # normalised twice
        options += [{"image_mean": std, "image_std": mean}] * all(mean)
    for used in options:
        yield Fault(difference("normalisation", "", None, own, used), Overrides(processor=used))
    yield from LEVELS
