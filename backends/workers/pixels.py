"""A model's pixel tensor as PNG tiles, and back.

Pixel values are 8-bit levels, scaled and shifted per channel, so 8-bit tiles and two numbers a
channel hold them without loss, at a fraction of the size.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from .layouts import Array, pictures

_OPAQUE_WIDTH = 1024


def encode_pixels(
    tensors: Sequence[Array],
    dtype: str,
    grids: Sequence[Sequence[int]] | None,
    config: Mapping[str, Any],
    companions: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`tensors` are `pixel_values`, whole or one per image, as float32; `dtype` is what they were.

    `grids` is `image_grid_thw` where the model has one, and `config` its image processor's settings.
    `companions` are the other tensors that tell the layout, each whole or one per image.
    """
    layout, found = pictures(tensors, {"image_grid_thw": grids or None, **(companions or {})}, config)
    tiles = [picture.read() for picture in found]
    if not tiles:
        flat = np.concatenate([tensor.ravel() for tensor in tensors])
        layout, tiles = (
            "opaque",
            [np.pad(flat, (0, _padding(len(flat))), "edge").reshape(1, -1, _OPAQUE_WIDTH)],
        )
    ranges = [_range([tile[c] for tile in tiles], dtype, _expected(config, c)) for c in range(len(tiles[0]))]
    low, high = (np.array(side, np.float32)[:, None, None] for side in zip(*ranges, strict=True))
    samples = ((tile[:, ::5, ::7] - low) * (255 / (high - low)) for tile in tiles)
    return {
        "layout": layout,
        "dtype": dtype,
        "low": low.ravel().tolist(),
        "high": high.ravel().tolist(),
        "exact": all(bool(np.abs(levels - levels.round()).max() < 0.01) for levels in samples),
        "tiles": [_png((tile - low) * (255 / (high - low))) for tile in tiles],
    }


def _padding(length: int) -> int:
    return -length % _OPAQUE_WIDTH


def open_tiles(pixels: Mapping[str, Any]) -> list[Image.Image]:
    return [Image.open(io.BytesIO(base64.b64decode(tile["png"]))) for tile in pixels["tiles"]]


def _values(pixels: Mapping[str, Any], tile: Image.Image) -> Array:
    low, high = (np.array(pixels[side], np.float32)[:, None, None] for side in ("low", "high"))
    return np.asarray(
        np.atleast_3d(np.asarray(tile, np.float32)).transpose(2, 0, 1) / 255 * (high - low) + low
    )


def write_pixels(
    pixels: Mapping[str, Any],
    tensors: Sequence[Array],
    companions: Mapping[str, Any],
    config: Mapping[str, Any],
) -> bool:
    """Put what `encode_pixels` gave into tensors of the same model. False if they hold other sizes."""
    tiles = open_tiles(pixels)
    if pixels["layout"] == "opaque":
        flat, ends = _values(pixels, tiles[0]).ravel(), np.cumsum([tensor.size for tensor in tensors])
        if len(flat) != ends[-1] + _padding(ends[-1]):
            return False
        for tensor, values in zip(tensors, np.split(flat, ends), strict=False):
            tensor[...] = values.reshape(tensor.shape)
        return True
    _, places = pictures(tensors, companions, config)
    if [(place.width, place.height) for place in places] != [tile.size for tile in tiles]:
        return False
    for place, tile in zip(places, tiles, strict=True):
        place.write(_values(pixels, tile))
    return True


def decode_pixels(
    pixels: Mapping[str, Any], config: Mapping[str, Any]
) -> tuple[Array, list[list[int]] | None]:
    """A new tensor, and its grids: Qwen-VL's patches, or tiles of one size as (n, 3, height, width)."""
    tiles = open_tiles(pixels)
    if pixels["layout"] == "tiles":
        return np.stack([_values(pixels, tile) for tile in tiles]), None
    patch, frames = config["patch_size"], config.get("temporal_patch_size") or 1
    grids = [[1, tile.height // patch, tile.width // patch] for tile in tiles]
    rows = np.empty((sum(height * width for _, height, width in grids), 3 * frames * patch**2), np.float32)
    write_pixels(pixels, [rows], {"image_grid_thw": grids}, config)
    return rows, grids


def _expected(config: Mapping[str, Any], channel: int) -> tuple[float, float]:
    """The values of black and white under the configured normalisation."""
    mean, std = (
        float(np.broadcast_to((config.get("do_normalize", True) and config.get(key)) or default, 3)[channel])
        for key, default in (("image_mean", 0.0), ("image_std", 1.0))
    )
    return -mean / std, (1 - mean) / std


def _range(planes: Sequence[Array], dtype: str, expected: tuple[float, float]) -> tuple[float, float]:
    """The configured range, unless the values show that another normalisation was used."""
    low, high = expected
    step = (high - low) / 255
    least = min(float(np.nan_to_num(plane.min())) for plane in planes)
    most = max(float(np.nan_to_num(plane.max())) for plane in planes)
    inside = least >= low - step and most <= high + step
    if dtype == "float32" and most > least:
        levels = (planes[0][::4, ::4] - low) / step
        if not inside or np.abs(levels - levels.round()).max() > 0.01:
            gaps = np.diff(np.unique(np.concatenate([np.unique(plane) for plane in planes])))
            count = round((most - least) / float(gaps.min()))
            if 16 <= count <= 255 and np.abs(gaps / gaps.min() - (gaps / gaps.min()).round()).max() < 0.05:
                return least, least + 255 * (most - least) / count
    return expected if inside else (min(least, low), max(most, high))


def _png(levels: Array) -> dict[str, Any]:
    channels = np.nan_to_num(levels).round().clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(channels[0] if len(channels) == 1 else channels.transpose(1, 2, 0))
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return {
        "png": base64.b64encode(buffer.getvalue()).decode(),
        "width": picture.width,
        "height": picture.height,
    }
