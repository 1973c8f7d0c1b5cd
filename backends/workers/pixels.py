"""A model's pixel tensor as PNG tiles, and back.

Pixel values are 8-bit levels, scaled and shifted per channel, so 8-bit tiles and two numbers a
channel hold them without loss, at a fraction of the size.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[np.float32]
_OPAQUE_WIDTH = 1024


def encode_pixels(
    tensors: Sequence[Array], dtype: str, grids: Sequence[Sequence[int]] | None, config: Mapping[str, Any]
) -> dict[str, Any]:
    """`tensors` are `pixel_values`, whole or one per image, as float32; `dtype` is what they were.

    `grids` is `image_grid_thw` where the model has one, and `config` its image processor's settings.
    """
    layout, tiles = _tiles(tensors, grids, config)
    ranges = [_range([tile[c] for tile in tiles], dtype, _expected(config, c)) for c in range(len(tiles[0]))]
    low, high = (np.array(side, np.float32)[:, None, None] for side in zip(*ranges, strict=True))
    return {
        "layout": layout,
        "dtype": dtype,
        "low": low.ravel().tolist(),
        "high": high.ravel().tolist(),
        "tiles": [_png((tile - low) * (255 / (high - low))) for tile in tiles],
    }


def decode_pixels(
    pixels: Mapping[str, Any], config: Mapping[str, Any]
) -> tuple[Array, list[list[int]] | None]:
    """The tensor and grids that `encode_pixels` was given; tiles come back as (n, 3, height, width)."""
    low, high = (np.array(pixels[side], np.float32)[:, None, None] for side in ("low", "high"))
    pictures = (Image.open(io.BytesIO(base64.b64decode(tile["png"]))) for tile in pixels["tiles"])
    tiles = [np.asarray(p, np.float32).transpose(2, 0, 1) / 255 * (high - low) + low for p in pictures]
    if pixels["layout"] == "tiles":
        return np.stack(tiles), None
    patch, merge, frames = config["patch_size"], config["merge_size"], config.get("temporal_patch_size") or 1
    grids = [[1, tile.shape[1] // patch, tile.shape[2] // patch] for tile in tiles]
    rows = []
    for tile, (_, height, width) in zip(tiles, grids, strict=True):
        blocks = tile.reshape(3, height // merge, merge, patch, width // merge, merge, patch)
        patches = blocks.transpose(1, 4, 2, 5, 0, 3, 6)[:, :, :, :, :, None].repeat(frames, axis=5)
        rows.append(patches.reshape(height * width, -1))
    return np.concatenate(rows), grids


def _tiles(
    tensors: Sequence[Array], grids: Sequence[Sequence[int]] | None, config: Mapping[str, Any]
) -> tuple[str, list[Array]]:
    if all(tensor.ndim >= 3 and tensor.shape[-3] == 3 for tensor in tensors):
        return "tiles", [tile for tensor in tensors for tile in tensor.reshape(-1, *tensor.shape[-3:])]
    patch, merge = config.get("patch_size"), config.get("merge_size")
    if grids and isinstance(patch, int) and merge and all(frames == 1 for frames, _, _ in grids):
        rows = np.concatenate([tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors])
        ends = np.cumsum([height * width for _, height, width in grids])
        if ends[-1] == len(rows) and rows.shape[1] % (3 * patch * patch) == 0:
            images = zip(np.split(rows, ends[:-1]), grids, strict=True)
            return "patches", [_unpatch(image, h, w, patch, merge) for image, (_, h, w) in images]
    flat = np.concatenate([tensor.ravel() for tensor in tensors])
    return "opaque", [np.pad(flat, (0, -len(flat) % _OPAQUE_WIDTH), "edge").reshape(1, -1, _OPAQUE_WIDTH)]


def _unpatch(rows: Array, height: int, width: int, patch: int, merge: int) -> Array:
    """Qwen-VL lists patches block by block, each repeated once per video frame."""
    blocks = rows.reshape(height // merge, width // merge, merge, merge, 3, -1, patch, patch)
    return blocks[:, :, :, :, :, 0].transpose(4, 0, 2, 5, 1, 3, 6).reshape(3, height * patch, width * patch)


def _expected(config: Mapping[str, Any], channel: int) -> tuple[float, float]:
    """The values of black and white under the configured normalisation."""
    mean, std = (
        float(np.broadcast_to(config.get(key) or default, 3)[channel])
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
