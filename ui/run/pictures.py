"""The image as each model saw it, and boxes drawn on the original. Pictures are inlined as data URLs."""

import base64
from typing import NamedTuple

import numpy as np
from PIL import Image

from ui.i18n import _
from vlmdiff.diff import tiles
from vlmdiff.diff.boxes import Box, find_boxes
from vlmdiff.inputs.images import Blobs, ImagePart, encode
from vlmdiff.inputs.media import preview
from vlmdiff.schema.run import Result, Run
from vlmdiff.schema.trace import Pixels, Tile
from vlmdiff.sentences import say
from vlmdiff.transforms.tile_files import SMALL_SIDE, TileReader

MAX_TILES = 20
SIDE = 320


class TileView(NamedTuple):
    result: Result
    tiles: list[str] = []
    maps: list[str] = []
    note: str = ""


class BoxView(NamedTuple):
    image: str
    boxes: dict[str, list[Box]]
    scales: dict[str, dict[str, tuple[float, float]]]
    """By the scale's name, then by column: the width and height of the image in the answer's units."""
    likeliest: str


def inline(data: bytes, side: int) -> str:
    return _data_url(preview(data, side))


def _whole_levels(levels: tiles.Levels) -> Image.Image:
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def _picture(picture: Image.Image, side: int = SIDE) -> str:
    picture.thumbnail((side, side))
    if side > SIDE:  # a lossless picture's quality is only the effort spent on it
        return _data_url(encode(picture, "WEBP", quality=0, method=0, lossless=True))
    return _data_url(encode(picture, "WEBP", quality=92, method=1))


def _tile_picture(pixels: Pixels, tile: Tile, reader: TileReader, scale: Pixels, side: int = SIDE) -> str:
    small = reader.small(tile.sha256).copy()
    small.thumbnail((side, side))  # before its levels become floats
    if (pixels.low, pixels.high) != (scale.low, scale.high):
        small = _whole_levels(tiles.rescaled(small, pixels, scale).transpose(1, 2, 0))
    return _picture(small, side)


def _data_url(webp: bytes) -> str:
    return f"data:image/webp;base64,{base64.b64encode(webp).decode()}"


def tile_view(reference: Result, result: Result, reader: TileReader) -> TileView:
    expected, actual = reference.pixels, result.pixels
    if actual is None:
        return TileView(result)
    measured, drawn = None, 0 if actual.layout == "opaque" else MAX_TILES
    if expected and result is not reference:
        measured = tiles.compare(expected, actual, reader.strips, drawn, 2 * SIDE)
    pictures, maps, notes = [], [], []
    if actual.layout == "opaque":
        notes.append(_("This model's tensor layout is not known, so it can be compared but not drawn."))
    else:
        scale = expected if expected and tiles.comparable(expected, actual) else actual
        pictures = [_tile_picture(actual, tile, reader, scale) for tile in actual.tiles[:MAX_TILES]]
        sizes = ", ".join(f"{w}×{h}" for w, h in dict.fromkeys(tiles.shapes(actual)))
        notes.append(_counted(len(actual.tiles), sizes))
    if measured and measured.same:
        notes.append(_("Equal to the reference's, within rounding."))
    elif measured:
        notes.append(
            _(
                "{share:.1%} of the pixels differ; the mean difference is {mean:.2f} of 255.",
                share=measured.beyond_rounding,
                mean=measured.mean,
            )
        )
        if pictures:
            largest = max(1.0, measured.largest)
            maps = [_picture(_whole_levels(one * np.float32(255 / largest**0.5))) for one in measured.maps]
            notes.append(
                _("In the map, black is equal and white is {levels:.0f} levels apart.", levels=largest)
            )
    elif expected and result is not reference:
        notes.append(_("The reference's tiles have other sizes, so there is no difference map."))
    return TileView(result, pictures, maps, " ".join(notes))


def _counted(count: int, sizes: str) -> str:
    if count > MAX_TILES:
        return _(
            "{count} tiles of {sizes}; the first {shown} are shown.",
            count=count,
            sizes=sizes,
            shown=MAX_TILES,
        )
    if count == 1:
        return _("1 tile of {sizes}.", sizes=sizes)
    return _("{count} tiles of {sizes}.", count=count, sizes=sizes)


def tile_pairs(run: Run) -> list[tuple[str, int]]:
    """Each column and tile that can be laid over the reference's. Those that may differ come first."""
    expected, pairs = run.result(run.reference).pixels, []
    for result in run.results:
        actual = result.pixels
        if result.backend == run.reference or not (expected and actual):
            continue
        if "opaque" not in (expected.layout, actual.layout) and len(expected.tiles) == len(actual.tiles):
            both = enumerate(zip(expected.tiles[:MAX_TILES], actual.tiles, strict=False))
            pairs += [(one.sha256 == other.sha256, result.backend, at) for at, (one, other) in both]
    return [(name, at) for _same, name, at in sorted(pairs, key=lambda pair: pair[0])]


def tile_pair(run: Run, name: str, at: int, reader: TileReader) -> list[str]:
    expected, actual = run.result(run.reference).pixels, run.result(name).pixels
    assert expected and actual
    scale = expected if tiles.comparable(expected, actual) else actual
    return [
        _tile_picture(pixels, pixels.tiles[at], reader, levels, SMALL_SIDE)
        for pixels, levels in ((expected, expected), (actual, scale))
    ]


def boxes_of(run: Run) -> dict[str, list[Box]]:
    found = {result.backend: find_boxes(result.text) for result in run.results}
    return found if any(found.values()) and any(run.request.conversation.images()) else {}


def drawn_boxes(run: Run, blobs: Blobs) -> BoxView | None:
    """On the conversation's last image."""
    if not (boxes := boxes_of(run)):
        return None
    image = list(run.request.conversation.images())[-1]
    size = _upright_size(image)
    scales: dict[str, dict[str, tuple[float, float]]] = {
        say("Pixels of the image"): dict.fromkeys(boxes, size),
        **{say("0 to {end}", end=end): dict.fromkeys(boxes, (end, end)) for end in (1, 100, 500, 1000, 1024)},
    }
    if resized := _model_size(run.result(run.reference)):
        scales[say("Pixels of the model's input")] = {
            r.backend: _model_size(r) or resized for r in run.results
        }
    right, bottom = (max(box[side] for found in boxes.values() for box in found) for side in (2, 3))
    inside = right <= size[0] and bottom <= size[1]
    likeliest = (
        say("0 to 1")
        if max(right, bottom) <= 1
        else say("Pixels of the image")
        if inside
        else say("0 to 1000")
    )
    return BoxView(inline(blobs[image.sha256], 1200), boxes, scales, likeliest)


def _upright_size(image: ImagePart) -> tuple[float, float]:
    return (image.height, image.width) if image.orientation >= 5 else (image.width, image.height)


def _model_size(result: Result) -> tuple[float, float] | None:
    return tiles.shapes(result.pixels)[-1] if result.pixels and result.pixels.layout == "patches" else None
