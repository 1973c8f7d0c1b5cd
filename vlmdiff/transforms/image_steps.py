"""Named changes to an image: what a column may be told to do, and what diagnosis imitates.

A step is written `name` or `name:argument`. A step keeps the EXIF orientation and the alpha channel
unless it is about them, so steps can be combined. The result is stored without loss, as PNG.
"""

import re
from collections.abc import Callable, Sequence

from PIL import ExifTags, Image, ImageOps

from vlmdiff.inputs.images import ImagePart, describe, encode, open_image, to_8_bit
from vlmdiff.sentences import say

Picture = Image.Image
_ORIENTATION = ExifTags.Base.Orientation
_LARGEST = 10_000


def as_rgb(image: Picture) -> Picture:
    """Pillow's own conversion copies a picture that is RGB already."""
    return image if image.mode == "RGB" else image.convert("RGB")


def _ignore_exif(image: Picture) -> Picture:
    return _without_metadata(image.copy())


def _upright(image: Picture) -> Picture:
    turned = _without_metadata(ImageOps.exif_transpose(image))
    turned.getexif().clear()
    return turned


def _without_metadata(image: Picture) -> Picture:
    image.info = {key: value for key, value in image.info.items() if key == "transparency"}
    return image


def _on(colour: str) -> Callable[[Picture], Picture]:
    def flatten(image: Picture) -> Picture:
        if not image.has_transparency_data:
            return image
        ground, layer = Image.new("RGB", image.size, colour), image.convert("RGBA")
        ground.paste(layer, mask=layer)
        return ground

    return flatten


def _colours(change: Callable[[Picture], Picture]) -> Callable[[Picture], Picture]:
    def keeping_alpha(image: Picture) -> Picture:
        changed = as_rgb(change(as_rgb(image)))
        if image.has_transparency_data:
            changed.putalpha(image.convert("RGBA").getchannel("A"))
        return changed

    return keeping_alpha


def _channels(order: str) -> Callable[[Picture], Picture]:
    matrix = tuple(float(source == name) for name in order for source in "rgb+")

    def reordered(rgb: Picture) -> Picture:
        changed = rgb.convert("RGB", matrix)  # splitting it would take the memory of a third picture
        changed.info = {}
        return changed

    return _colours(reordered)


def _max_side(image: Picture, side: int) -> Picture:
    return ImageOps.contain(image, (side, side)) if max(image.size) > side else image


def _min_side(image: Picture, side: int) -> Picture:
    """The longer side stops at the largest size that a step can name."""
    scale = min(side / min(image.size), _LARGEST / max(image.size))
    return ImageOps.scale(image, scale) if scale > 1 else image


def _jpeg(image: Picture, quality: int) -> Picture:
    return _colours(lambda rgb: open_image(encode(rgb, "JPEG", quality=min(quality, 100))))(image)


_PLAIN: dict[str, Callable[[Picture], Picture]] = {
    "upright": _upright,
    "ignore_exif": _ignore_exif,
    "alpha_white": _on("white"),
    "alpha_black": _on("black"),
    "rgb": as_rgb,  # drops alpha and clips 16 bits, as most loaders do
    "scale_16_bit": to_8_bit,
    **{order: _channels(order) for order in ("bgr", "gbr", "brg", "rbg", "grb")},
    "grey": _colours(ImageOps.grayscale),
    "invert": _colours(ImageOps.invert),
    "mirror": ImageOps.mirror,
    "flip": ImageOps.flip,
    "transpose": lambda image: image.transpose(Image.Transpose.TRANSPOSE),
    "transverse": lambda image: image.transpose(Image.Transpose.TRANSVERSE),
    "crop_square": lambda image: ImageOps.fit(image, (min(image.size),) * 2),
    "pad_square": lambda image: ImageOps.pad(as_rgb(image), (max(image.size),) * 2, color="gray"),
}
_WITH_NUMBER: dict[str, Callable[[Picture, int], Picture]] = {
    "rotate": lambda image, degrees: image.rotate(degrees, expand=True),
    "jpeg": _jpeg,
    "max_side": _max_side,
    "min_side": _min_side,
    "square": lambda image, side: image.resize((side, side)),
}
NORMALISE = ("upright", "scale_16_bit", "alpha_white", "rgb")
"""What `normalise` stands for. After these, every loader reads the same pixels."""


def _size(step: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"resize:([1-9][0-9]{0,3})x([1-9][0-9]{0,3})", step)
    return (int(found[1]), int(found[2])) if found else None


def check_step(step: str) -> str:
    name, _, argument = step.partition(":")
    numbered = name in _WITH_NUMBER and argument.isdecimal() and 0 < int(argument) <= _LARGEST
    if not (numbered or _size(step) or step in _PLAIN or step == "normalise"):
        known = ["normalise", *_PLAIN, *(f"{name}:N" for name in _WITH_NUMBER), "resize:WxH"]
        raise ValueError(
            say("unknown image step {step!r}; the steps are {names}", step=step, names=", ".join(known))
        )
    return step


def take_steps(image: Picture, steps: Sequence[str]) -> tuple[Picture, int]:
    """The changed picture, and the EXIF orientation that is still to be applied to it."""
    image.load()
    orientation = image.getexif().get(_ORIENTATION, 1)
    for step in (one for given in steps for one in (NORMALISE if given == "normalise" else (given,))):
        name, _, argument = step.partition(":")
        if name == "upright" and orientation != 1:
            image.getexif()[_ORIENTATION] = orientation  # an earlier step may have made a bare copy
        if size := _size(step):
            image = image.resize(size)
        else:
            image = _WITH_NUMBER[name](image, int(argument)) if argument else _PLAIN[name](image)
        if name in ("upright", "ignore_exif"):
            orientation = 1
    return image, orientation


def apply_steps(part: ImagePart, data: bytes, steps: Sequence[str]) -> tuple[ImagePart, bytes]:
    image, orientation = take_steps(open_image(data), steps)
    if image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):  # what PNG can hold
        image = image.convert("RGB")
    exif = Image.Exif()
    if orientation != 1:
        exif[_ORIENTATION] = orientation
    changed = encode(_without_metadata(image), "PNG", compress_level=1, exif=exif if exif else b"")
    return describe(open_image(changed), changed, part.name, orientation).replace(detail=part.detail), changed
