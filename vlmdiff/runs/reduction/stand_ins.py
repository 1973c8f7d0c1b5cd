"""Neutral text and generated pictures, to take the place of the user's."""

from PIL import ExifTags

from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Role
from vlmdiff.inputs.images import ImagePart, encode, open_image, read_image
from vlmdiff.inputs.limits import Limits
from vlmdiff.transforms.generated import stand_in

_SHORT: dict[Role, str] = {
    "system": "Be brief.",
    "user": "Describe the image.",
    "assistant": "I see.",
    "developer": "Be brief.",
    "tool": "Done.",
}
_WITH_NO_IMAGE = "Describe a square."
SHORT_TEXTS = (*_SHORT.values(), _WITH_NO_IMAGE)
_FILLER = "lorem ipsum dolor sit amet consectetur adipiscing elit sed do eiusmod tempor "


def short_text(role: Role, has_images: bool) -> str:
    return _WITH_NO_IMAGE if role == "user" and not has_images else _SHORT[role]


def filler(length: int) -> str:
    """Whole words, for a fault that needs only the length of a text."""
    repeated = _FILLER * (length // len(_FILLER) + 2)
    return repeated[: repeated.index(" ", length)]


def is_neutral(text: str) -> bool:
    return text in SHORT_TEXTS or set(text.split()) <= set(_FILLER.split())


def has_profile(data: bytes) -> bool:
    with open_image(data) as image:
        return bool(image.info.get("icc_profile"))


def generated(
    image: ImagePart, data: bytes, seed: int, keep_profile: bool, limits: Limits
) -> tuple[ImagePart, dict[str, bytes]] | None:
    """None if no such picture can be written within the limits. Call it off the event loop."""
    try:
        picture = stand_in(data, seed)
        if not keep_profile and has_profile(picture):
            picture = stand_in(_without_profile(picture), seed)
        part, blobs = read_image(picture, "", limits)
    except (InputError, OSError, ValueError):  # Pillow reads some modes that it cannot write.
        return None
    return part.replace(detail=image.detail), blobs


def _without_profile(data: bytes) -> bytes:
    """A colour profile can name the user's device."""
    with open_image(data) as image:
        exif, bare = image.getexif(), image.copy()
        bare.info.pop("icc_profile", None)
        exif.pop(ExifTags.Base.InterColorProfile, None)
        return encode(bare, str(image.format), exif=exif)
