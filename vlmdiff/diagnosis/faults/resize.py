"""Faults in an image's size, in its fit to the model's shape, and in the filter that resizes it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from vlmdiff.diagnosis.faults import pixels
from vlmdiff.diagnosis.faults.fault import Fault, Faults
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides
from vlmdiff.transforms.resizing import Fit, Habit, Resizing

_PILLOWS_FILTERS = {"bilinear": 2, "bicubic": 3, "nearest": 0, "Lanczos": 1}
_COMMON_SIDES = (2048, 1536, 1280, 1024, 768, 512, 448, 384, 336, 256, 224)


def _of_fit(fit: Fit) -> Fault:
    return Fault(difference("image_fit", fit), resizing=Resizing(fit=fit))


def _of_own_filter(choices: Resizing) -> Fault:
    found = difference("own_filter", choices.filter or "", candidate=choices.overview_filter)
    return Fault(found, resizing=choices.replace(fit=None, pads_overview=None))


FITS = tuple(map(_of_fit, get_args(Fit)))
_PADDED_OVERVIEW = Fault(difference("image_fit", "padded_overview"), resizing=Resizing(pads_overview=True))
FILTERS = (
    *(
        Fault(difference("resize_filter", name), Overrides(processor={"resample": number}))
        for name, number in _PILLOWS_FILTERS.items()
    ),
    Fault(difference("no_antialiasing"), Overrides(processor={"antialias": False})),
)
"""Those that the model's processor can be given."""
OWN_FILTERS = (
    _of_own_filter(Resizing(filter="aliased_bilinear")),
    _of_own_filter(Resizing(filter="corner_bilinear")),
    _of_own_filter(Resizing(filter="origin_cubic", overview_filter="corner_bilinear")),
)
"""Those of code that resizes the file's own pixels in one go, and not with the model's processor."""
STRETCHED = pixels.of_picture(
    "stretched",
    say("stretched the image to a square"),
    lambda picture: picture.resize((max(picture.size),) * 2),
    "size_step",
)


def of_habit(habit: Habit, request: Job) -> Faults:
    faults = [one for one in pixels.of_loading(request) if one.difference.name in habit.loading]
    if habit.resizing.fit:
        faults.append(_of_fit(habit.resizing.fit))
    if habit.resizing.pads_overview:
        faults.append(_PADDED_OVERVIEW)
    if habit.resizing.filter:
        faults.append(_of_own_filter(habit.resizing))
    return tuple(faults)


def of_size(request: Job, own: Pixels | None) -> Iterator[Fault]:
    """`own` is what the reference makes of the request."""
    longest = max(max(image.width, image.height) for image in request.conversation.images())
    sides = [*[side for side in _COMMON_SIDES if side < longest][:4], longest * 3 // 4, longest // 2]
    for side in dict.fromkeys(side for side in sides if side >= 8):
        yield Fault(difference("size_step", f"max_side:{side}"), Overrides(images=(f"max_side:{side}",)))
    if any(image.width != image.height for image in request.conversation.images()):
        yield STRETCHED
    if own and own.layout == "tiles":
        for option, on in itertools.product(("do_image_splitting", "crop_to_patches"), (False, True)):
            tiling = Overrides(processor={option: on})
            yield Fault(difference("size_step", "tiled" if on else "not_tiled"), tiling)
        for edge in (across * own.tiles[0].width for across in (1, 2, 3)):
            tiling = Overrides(processor={"do_image_splitting": True, "size": {"longest_edge": edge}})
            yield Fault(difference("size_step", f"tiled_at:{edge}"), tiling)


def of_other_shapes() -> Iterator[Fault]:
    """For an image that takes another number of tokens. Cropping and padding are then ways to resize it."""
    for one in (*pixels.GEOMETRY, *pixels.PADDING):
        resizes = one.difference.name in ("crop_square", "pad_square")
        yield replace(one, difference=difference("size_step", one.difference.name)) if resizes else one


def of_options(request: Job) -> Iterator[Fault]:
    if request.decoding.mm_processor_kwargs:
        yield Fault(difference("dropped_options"), Overrides(decoding={"mm_processor_kwargs": {}}))


def of_area(area: int, larger: bool) -> Fault:
    """For processors that bound an image's area, as Qwen-VL's does."""
    size = {"shortest_edge": area if larger else 1, "longest_edge": 2**26 if larger else area}
    name = f"{'min' if larger else 'max'}_pixels:{area}"
    return Fault(difference("size_step", name), Overrides(processor={"size": size}))
