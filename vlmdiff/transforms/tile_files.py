"""Reading tiles, each of which is a PNG of its pixels. A strip at a time, since one can be a whole page."""

import math
import struct
import zlib
from collections.abc import Iterator

from cachetools import LRUCache
from PIL import Image

from vlmdiff.inputs.images import Blobs, open_image

SMALL_SIDE = 1024
_STRIP_PIXELS = 2**16
"""Few enough to stay in the processor's cache."""
_SIGNATURE, _PIECE = 8, 2**16


def strips(data: bytes, multiple: int = 1) -> Iterator[Image.Image]:
    """From the top. All but the last have a multiple of `multiple` rows."""
    picture = open_image(data)
    (width, height), mode = picture.size, picture.mode
    rows = max(1, _STRIP_PIXELS // width // multiple) * multiple
    plain = picture.format == "PNG" and mode in ("L", "RGB") and not picture.info.get("interlace")
    if not (plain and picture.tile[0].args == mode):  # type: ignore[attr-defined]
        yield from (picture.crop((0, top, width, min(top + rows, height))) for top in range(0, height, rows))
        return
    # Pillow decodes only whole pictures. A row is filtered against the last, so each strip is given that too.
    above, inflated, pieces = bytes(width * len(mode)), bytearray(), _inflated(data)
    for top in range(0, height, rows):
        count = min(rows, height - top)
        size = count * (1 + len(above))
        while len(inflated) < size and (piece := next(pieces, None)) is not None:
            inflated += piece
        stream = zlib.compress(b"".join((b"\0", above, inflated[:size])), 0)
        del inflated[:size]
        both = Image.frombytes(mode, (width, 1 + count), stream, "zip", mode)
        above = both.crop((0, count, width, 1 + count)).tobytes()
        yield both.crop((0, 1, width, 1 + count))


def _inflated(png: bytes) -> Iterator[bytes]:
    at, inflater = _SIGNATURE, zlib.decompressobj()
    while at + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        start, end = at + 8, min(at + 8 + length, len(png))
        for piece in range(start, end, _PIECE) if kind == b"IDAT" else ():
            yield inflater.decompress(png[piece : min(piece + _PIECE, end)], _PIECE)
            while inflater.unconsumed_tail and not inflater.eof:
                yield inflater.decompress(inflater.unconsumed_tail, _PIECE)
        at = end + 4
    yield inflater.flush()


class TileReader:
    """For drawing. It keeps a small copy of the last tiles that it read, so that each is decoded once."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._small: LRUCache[str, Image.Image] = LRUCache(3)

    def strips(self, name: str, multiple: int = 1) -> Iterator[Image.Image]:
        data = self._blobs[name]
        whole = open_image(data)
        factor = max(1, max(whole.size) // SMALL_SIDE)
        small, top = Image.new(whole.mode, [math.ceil(side / factor) for side in whole.size]), 0
        for strip in strips(data, math.lcm(multiple, factor)):
            small.paste(strip.reduce(factor), (0, top // factor))
            top += strip.height
            if top == whole.height:
                self._small[name] = small
            yield strip

    def small(self, name: str) -> Image.Image:
        """At least SMALL_SIDE long, or whole. The caller must not change it."""
        if name not in self._small:
            for _ in self.strips(name):
                pass
        return self._small[name]
