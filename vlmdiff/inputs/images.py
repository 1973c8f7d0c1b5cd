"""Checking an uploaded image without changing its bytes."""

import base64
import hashlib
import io
from collections.abc import Mapping
from typing import Annotated, Literal, Protocol

import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pydantic import StringConstraints

from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say
from vlmdiff.values import Value

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # limits.image_megapixels takes its place, and can be raised

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Blobs = Mapping[str, bytes]
"""Bytes by their SHA-256."""

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
DEEP_MODES = ("I", "I;16", "I;16B", "I;16L")


class ImagePart(Value):
    """An image in a message. Its bytes are stored separately, under `sha256`."""

    type: Literal["image"] = "image"
    sha256: Sha256
    mime: Annotated[str, StringConstraints(pattern=r"^image/[a-z]+$")]
    name: str = ""
    width: int
    height: int
    mode: str = "RGB"
    orientation: int = 1
    transparent: bool = False
    detail: Literal["auto", "low", "high"] | None = None
    original: Sha256 | None = None
    """The HEIC upload that this image was converted from."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Stored(Protocol):
    @property
    def sha256(self) -> str: ...

    @property
    def mime(self) -> str: ...


def data_url(part: Stored, blobs: Blobs) -> str:
    return f"data:{part.mime};base64,{base64.b64encode(blobs[part.sha256]).decode()}"


def open_image(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=FORMATS)


def read_image(data: bytes, name: str, limits: Limits) -> tuple[ImagePart, dict[str, bytes]]:
    """Describe an upload, and return the blobs to keep for it. Only HEIC is converted."""
    label = name or say("The image")
    if not data:
        raise InputError(say("{label} is an empty file.", label=label))
    limits.enforce("image_megabytes", len(data) / 1e6, label, "MB")
    try:
        with open_image(data) as image:
            limits.enforce("image_megapixels", image.width * image.height / 1e6, label, say("megapixels"))
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)  # loading a TIFF clears it
            image.load()
            if image.format == "HEIF":  # no engine reads it
                return _converted(image, data, name)
            return describe(image, data, name, orientation), {digest(data): data}
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            say(
                "{label} is not an image, or its header is damaged. Use JPEG, PNG, WebP, GIF, BMP, TIFF, "
                "AVIF or HEIC.",
                label=label,
            )
        ) from None
    except Exception as error:  # each decoder has exception types of its own
        raise InputError(
            say(
                "{label} is truncated or damaged ({error}). Save or download it again.",
                label=label,
                error=error,
            )
        ) from None


def mime_of(data: bytes) -> str:
    kind = str(open_image(data).format).lower()
    return f"image/{'jpeg' if kind == 'mpo' else kind}"  # phones' JPEGs open as MPO


def describe(image: Image.Image, data: bytes, name: str, orientation: object = 1) -> ImagePart:
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    return ImagePart(
        sha256=digest(data),
        mime=mime_of(data),
        name=name,
        width=image.width,
        height=image.height,
        mode=image.mode,
        orientation=orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1,
        transparent=alpha is not None and alpha.getextrema() != (255, 255),
    )


def _converted(image: Image.Image, original: bytes, name: str) -> tuple[ImagePart, dict[str, bytes]]:
    data = encode(image, "PNG", compress_level=3)
    part = describe(open_image(data), data, name).replace(original=digest(original))
    return part, {part.sha256: data, digest(original): original}


def encode(image: Image.Image, kind: str, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def to_8_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey to 8 bits. Pillow's own conversion clips it to white."""
    if image.mode not in DEEP_MODES:
        return image
    return image.convert("I").point(lambda level: level / 257 + 0.5).convert("L")


def preview(data: bytes, side: int) -> bytes:
    """A WebP that any browser shows: upright, 8-bit and at most `side` pixels long."""
    with open_image(data) as image:
        image.draft(None, (side, side))
        shown = to_8_bit(ImageOps.exif_transpose(image)).convert("RGBA")
    shown.thumbnail((side, side))
    return encode(shown, "WEBP", quality=85, method=2)
