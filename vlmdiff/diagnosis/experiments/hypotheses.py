"""What a server may have done to inputs that it hides, in families that control requests choose among."""

import html
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from PIL import Image, ImageOps

from vlmdiff.diagnosis.differences.pixels import NORMALISE, statistics
from vlmdiff.diagnosis.evidence import image_loading, renderings
from vlmdiff.diagnosis.experiments import message_edits, prompt_edits, requests
from vlmdiff.diagnosis.experiments.prompt_edits import Edit
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.schema.differences import Difference, Place
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.transforms.overrides import Overrides

_USUAL_SYSTEMS = (
    "",
    "You are a helpful assistant.",
    "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
)
_TEXT_STEPS: dict[str, Callable[[str], str]] = {
    **{form: partial(unicodedata.normalize, form) for form in ("NFC", "NFD", "NFKC")},
    "lower": str.lower,
    "ascii": lambda text: text.encode("ascii", "ignore").decode(),
}
"""What a tokenizer's normaliser does."""
_TEMPLATE_FILTERS: dict[str, Callable[[str], str]] = {
    "strip": str.strip,
    "collapse": lambda text: " ".join(text.split()),
    "html": html.escape,
    "json": lambda text: json.dumps(text)[1:-1],
}
_STATISTICS = (
    ([0.5] * 3, [0.5] * 3),
    ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),  # ImageNet
    ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]),  # CLIP
    ([0.0] * 3, [1.0] * 3),
)
_FILTERS = {"bilinear": 2, "bicubic": 3, "nearest": 0, "Lanczos": 1}
_COMMON_SIDES = (2048, 1536, 1280, 1024, 768, 512, 448, 384, 336, 256, 224)
_ALL_ORDERS_UP_TO = 4
_KEPT_AT_THE_START = 6
_PADDING = ((122, 116, 104), (0, 0, 0), (255, 255, 255))
"""CLIP's mean colour, black and white."""


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A rule, so that it can be tried on any request."""

    difference: Difference
    imitation: Overrides = field(default_factory=Overrides)
    change: Callable[[Job], Job] | None = None
    """Imitates it in the conversation."""
    rewrite: Callable[[Sequence[int]], Sequence[int]] | None = None
    """Imitates it in the prompt's IDs."""
    repair: Overrides | None = None
    repair_both: bool = True
    """The repair goes to the reference as well, and makes a request that the fault leaves alone."""

    @property
    def unnamed(self) -> Difference:
        """What can be said when other hypotheses of its kind fit as well."""
        d = self.difference
        if d.kind in ("prompt_edit", "token_edit", "other_image_order", "normalisation"):
            return d.replace(candidate=[])
        if d.kind in ("image_step", "resize_filter", "size_step", "text_step", "dropped_images"):
            return d.replace(name="")
        return (
            difference("other_prompt") if d.kind in ("added_system", "message_step", "dropped_field") else d
        )


def _messages(kind: str, step: str, repair: str = "") -> Hypothesis:
    fix = Overrides(messages=(repair,)) if repair else None
    return Hypothesis(difference(kind, step), Overrides(messages=(step,)), repair=fix)


def of_messages(request: Job) -> Iterator[Hypothesis]:
    for dropped in renderings.dropping_template_fields(request.decoding):
        yield Hypothesis(difference("dropped_field", "".join(dropped.decoding)), dropped)
    if any(message.role == "developer" for message in request.conversation.messages):
        yield _messages("message_step", "developer_as_system", "developer_as_system")
    if request.conversation.system is None:
        for text in _USUAL_SYSTEMS:
            added = Overrides(system=text)
            yield Hypothesis(difference("added_system", "usual", candidate=text), added, repair=added)
    else:
        yield Hypothesis(difference("dropped_system"), Overrides(system=False))
    yield _messages("message_step", "print_lists", "as_strings")
    yield _messages("message_step", "as_strings", "as_lists")
    yield _messages("message_step", "as_lists", "as_lists")
    yield from (_messages("message_step", step) for step in ("newline_between_parts", "all_as_user"))
    yield from (_messages("part_order", step, step) for step in ("images_first", "images_last"))
    yield _messages("part_order", "first_text_only")
    yield Hypothesis(difference("dropped_turns"), Overrides(messages=("last_turn_only",)))
    sent = sum(1 for _ in request.conversation.images())
    for step, kept in (("no_images", ""), ("first_image_only", "first"), ("last_image_only", "last")):
        if sent > bool(kept):
            found = difference("dropped_images", kept, None, sent, int(bool(kept)))
            yield Hypothesis(found, Overrides(messages=(step,)))
    yield from (Hypothesis(found, change=change) for found, change in message_edits.edits(request))
    for kind, changes in (("message_step", _TEMPLATE_FILTERS), ("text_step", _TEXT_STEPS)):
        for name, change_text in changes.items():
            yield Hypothesis(difference(kind, name), change=partial(requests.with_texts, change=change_text))


def of_truncation(length: int, kept: int) -> Iterator[Hypothesis]:
    """The engine read `kept` tokens of a prompt of `length`."""
    starts = dict.fromkeys(start for start in (*range(_KEPT_AT_THE_START), kept // 2, kept) if start <= kept)
    for start in starts if 2 < kept < length - 1 else ():
        found = difference("dropped_tokens", "", Place(unit="prompt_token", index=start), length - kept)
        yield Hypothesis(found, rewrite=partial(_cut, start=start, kept=kept))


def _cut(ids: Sequence[int], start: int, kept: int) -> list[int]:
    return [*ids[:start], *ids[start + max(0, len(ids) - kept) :]]


def of_edits(edits: Sequence[Edit], vocabulary: Vocabulary) -> Hypothesis:
    rewrite = partial(prompt_edits.rewrite, chosen=edits, vocabulary=vocabulary)
    kind = "token_edit" if all(edit.is_a_tokenizers for edit in edits) else "prompt_edit"
    return Hypothesis(difference(kind, candidate=[list(edit) for edit in edits]), rewrite=rewrite)


def of_order(count: int) -> Iterator[Hypothesis]:
    same = list(range(count))
    orders = [same[::-1], same[1:] + same[:1], same[-1:] + same[:-1], [0] * count, [count - 1] * count]
    orders += [[*same[:n], n + 1, n, *same[n + 2 :]] for n in range(count - 1)]
    orders += map(list, itertools.permutations(same)) if count <= _ALL_ORDERS_UP_TO else ()
    for order in dict.fromkeys(tuple(order) for order in orders if order != same):
        change = partial(_reordered, order=order)
        yield Hypothesis(difference("other_image_order", candidate=list(order)), change=change)


def _reordered(request: Job, order: Sequence[int]) -> Job:
    images = list(request.conversation.images())
    return requests.with_images(request, [images[n] for n in order]) if len(images) == len(order) else request


def of_steps(*names: str, kind: str = "image_step") -> Iterator[Hypothesis]:
    for name in names:
        undo = image_loading.UNDONE_BY.get(name)
        repair = Overrides(images=(undo,)) if undo else None
        yield Hypothesis(difference(kind, name), Overrides(images=(name,)), repair=repair, repair_both=False)


def of_loading(request: Job) -> Iterator[Hypothesis]:
    """The decisions that the request's files force on a loader."""
    forced = (
        step for i in request.conversation.images() for steps in image_loading.choices(i) for step in steps
    )
    for step in dict.fromkeys(forced):
        imitation = Overrides(images=image_loading.as_steps((step,)))
        yield Hypothesis(difference("image_step", step), imitation, repair=NORMALISE)


def of_colour() -> Iterator[Hypothesis]:
    yield from of_steps("bgr", "grey", "gbr", "brg", "rbg", "grb")
    yield _of_picture("gamma_decoded", _levels(lambda level: level**2.2))
    yield _of_picture("gamma_encoded", _levels(lambda level: level ** (1 / 2.2)))


def _levels(curve: Callable[[float], float]) -> Callable[[Image.Image], Image.Image]:
    return lambda picture: picture.point(lambda level: round(255 * curve(level / 255)))


def _of_picture(
    name: str, change: Callable[[Image.Image], Image.Image], kind: str = "image_step"
) -> Hypothesis:
    return Hypothesis(difference(kind, name), change=partial(requests.with_pictures, change=change))


def _padded(picture: Image.Image, colour: tuple[int, ...], centring: float) -> Image.Image:
    return ImageOps.pad(picture, (max(picture.size),) * 2, color=colour, centering=(centring, centring))


def of_padding() -> Iterator[Hypothesis]:
    for colour, centring in itertools.product(_PADDING, (0.5, 0.0)):
        yield _of_picture("pad_square", partial(_padded, colour=colour, centring=centring))


def of_geometry() -> Iterator[Hypothesis]:
    turns = ("rotate:180", "rotate:90", "rotate:270", "transpose", "transverse")
    yield from of_steps("mirror", "flip", *turns, "crop_square")
    yield _of_picture("crop_centre", lambda picture: ImageOps.fit(picture, picture.size, bleed=1 / 16))
    yield from of_padding()


def of_other_shapes() -> Iterator[Hypothesis]:
    """For an image that takes another number of tokens. Cropping and padding are then ways to resize it."""
    for one in of_geometry():
        resizes = one.difference.name in ("crop_square", "pad_square")
        yield replace(one, difference=difference("size_step", one.difference.name)) if resizes else one


def of_compression() -> Iterator[Hypothesis]:
    return of_steps(*(f"jpeg:{quality}" for quality in (75, 95, 90, 85, 80, 50, 30, 10)))


def of_filters() -> Iterator[Hypothesis]:
    for name, number in _FILTERS.items():
        yield Hypothesis(difference("resize_filter", name), Overrides(processor={"resample": number}))


def of_values(pixels: Pixels | None) -> Iterator[Hypothesis]:
    own = statistics(pixels.low, pixels.high) if pixels and pixels.layout != "opaque" else None
    options: list[dict[str, object]] = [{"image_mean": mean, "image_std": std} for mean, std in _STATISTICS]
    options += [{"rescale_factor": 1.0}, {"rescale_factor": 255.0**-2}]
    if own:
        mean, std = own["image_mean"], own["image_std"]
        again = [round(m + m * s, 4) for m, s in zip(mean, std, strict=True)]
        options += [{"image_mean": again, "image_std": [round(s * s, 4) for s in std]}]  # normalised twice
        options += [{"image_mean": std, "image_std": mean}] * all(mean)
    for used in options:
        yield Hypothesis(difference("normalisation", "", None, own, used), Overrides(processor=used))
    yield from of_steps("invert")
    yield _of_picture("video_range", _levels(lambda level: (16 + 219 * level) / 255))


def of_size(request: Job, pixels: Pixels | None) -> Iterator[Hypothesis]:
    longest = max(max(image.width, image.height) for image in request.conversation.images())
    sides = [*[side for side in _COMMON_SIDES if side < longest][:4], longest * 3 // 4, longest // 2]
    for side in dict.fromkeys(side for side in sides if side >= 8):
        shrink = Overrides(images=(f"max_side:{side}",))
        yield Hypothesis(difference("size_step", f"max_side:{side}"), shrink)
    if any(image.width != image.height for image in request.conversation.images()):
        yield _of_picture("stretched", lambda picture: picture.resize((max(picture.size),) * 2), "size_step")
    if pixels and pixels.layout == "tiles":
        for option, on in itertools.product(("do_image_splitting", "crop_to_patches"), (False, True)):
            tiling = Overrides(processor={option: on})
            yield Hypothesis(difference("size_step", "tiled" if on else "not_tiled"), tiling)
        for edge in (across * pixels.tiles[0].width for across in (1, 2, 3)):
            tiling = Overrides(processor={"do_image_splitting": True, "size": {"longest_edge": edge}})
            yield Hypothesis(difference("size_step", f"tiled_at:{edge}"), tiling)


def of_options(request: Job) -> Iterator[Hypothesis]:
    if request.decoding.mm_processor_kwargs:
        yield Hypothesis(difference("dropped_options"), Overrides(decoding={"mm_processor_kwargs": {}}))


def of_area(area: int, larger: bool) -> Hypothesis:
    """For processors that bound an image's area, as Qwen-VL's does."""
    size = {"shortest_edge": area if larger else 1, "longest_edge": 2**26 if larger else area}
    name = f"{'min' if larger else 'max'}_pixels:{area}"
    return Hypothesis(difference("size_step", name), Overrides(processor={"size": size}))
