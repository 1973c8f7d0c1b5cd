"""A tile's file: a PNG of its pixels, or of their difference from the upload that they were resized from.

A difference names its base in a text chunk, so the file needs only the upload beside it. Pillow makes the
base again at each reading, and a checksum shows that it came out the same.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Literal

from cachetools import LRUCache
from PIL import Image, ImageChops, PngImagePlugin
from pydantic import Field, ValidationError

from vlmdiff.errors import StorageError
from vlmdiff.inputs.images import Blobs, Sha256, encode, open_image
from vlmdiff.transforms.image_steps import take_steps
from vlmdiff.values import Value

Box = tuple[int, int, int, int]
LoadingStep = Literal["upright", "alpha_white", "rgb"]
Side = Annotated[int, Field(gt=0, le=2**16)]

_CHUNK = "vlmdiff base"
_HEADER_BYTES = 1024
_STRIP_PIXELS = 2**16


class Resized(Value):
    """An upload as a processor may have read and resized it."""

    image: Sha256
    steps: tuple[LoadingStep, ...]
    size: tuple[Side, Side]
    resample: Image.Resampling = Image.Resampling.BICUBIC


class Base(Value):
    """The part of a resized upload that a tile is nearly equal to."""

    resized: Resized
    left: int = 0
    top: int = 0
    bgr: bool = False
    crc32: int = 0


def strips(size: tuple[int, int], multiple: int = 1) -> Iterator[Box]:
    """Rows that are few enough to stay in the processor's cache, in multiples of `multiple`."""
    width, height = size
    rows = max(1, _STRIP_PIXELS // width // multiple) * multiple
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


class TileReader:
    """Keeps the last two tiles and bases, since a comparison asks for those of two columns in turn."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._tiles: LRUCache[str, Image.Image] = LRUCache(2)
        self._resized: LRUCache[Resized, Image.Image] = LRUCache(2)

    def open(self, name: str) -> Image.Image:
        """The pixels that the model was given. The caller must not change them."""
        if name not in self._tiles:
            if len(self._tiles) == self._tiles.maxsize:
                self._tiles.popitem()  # before the next is decoded
            picture = open_image(self._blobs[name])
            base = _base_of(picture)
            if base and self._combine(picture, base, ImageChops.add_modulo) != base.crc32:
                raise StorageError(
                    "These pixels are stored as their difference from the image, which this build of Pillow "
                    "reads or resizes in another way. Install the version that vlmdiff pins."
                )
            picture.info.pop(_CHUNK, None)
            self._tiles[name] = picture
        return self._tiles[name]

    def plain_png(self, name: str) -> bytes:
        """For a reader that does not have the upload."""
        data = self._blobs[name]
        return encode(self.open(name), "PNG", compress_level=1) if _base_in(data) else data

    def as_difference(self, name: str, base: Base) -> bytes:
        """The file of a plain tile's difference from `base`."""
        picture, chunks = open_image(self._blobs[name]), PngImagePlugin.PngInfo()
        checksum = self._combine(picture, base, ImageChops.subtract_modulo)
        chunks.add_text(_CHUNK, base.replace(crc32=checksum).model_dump_json())
        return encode(picture, "PNG", pnginfo=chunks, compress_level=6, compress_type=zlib.Z_RLE)

    def _combine(
        self, picture: Image.Image, base: Base, operation: Callable[[Image.Image, Image.Image], Image.Image]
    ) -> int:
        """Changes `picture` in place, and returns the base's checksum."""
        whole, checksum = self._resize(base.resized), 0
        for box in strips(picture.size):
            under = whole.crop((base.left, base.top + box[1], base.left + box[2], base.top + box[3]))
            under = Image.merge("RGB", under.split()[::-1]) if base.bgr else under
            checksum = zlib.crc32(under.tobytes(), checksum)
            picture.paste(operation(picture.crop(box), under), box)
        return checksum

    def _resize(self, resized: Resized) -> Image.Image:
        if resized not in self._resized:
            if resized.image not in self._blobs:
                raise StorageError("The image that these pixels were made from is not stored with them.")
            picture = take_steps(open_image(self._blobs[resized.image]), resized.steps)[0]
            # Across and then down, as torch does. Pillow would pick the order, and hold the upload meanwhile.
            picture = picture.resize((resized.size[0], picture.height), resized.resample)
            self._resized[resized] = picture.resize(resized.size, resized.resample)
        return self._resized[resized]


def uploads_needed(files: Iterable[bytes]) -> set[str]:
    """Those that the files are differences from."""
    return {base.resized.image for data in files if (base := _base_in(data))}


def _base_in(data: bytes) -> Base | None:
    return _base_of(open_image(data)) if _CHUNK.encode() in data[:_HEADER_BYTES] else None


def _base_of(picture: Image.Image) -> Base | None:
    try:
        return Base.model_validate_json(picture.info[_CHUNK]) if _CHUNK in picture.info else None
    except ValidationError:
        raise StorageError("A stored tile of pixels is damaged: its base cannot be read.") from None
