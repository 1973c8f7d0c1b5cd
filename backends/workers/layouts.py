"""Where the pictures lie in a model's pixel tensor.

A layout is recognised by the tensors that come with `pixel_values`, and never by the model's name. Each
picture is a view, so the same code reads a tensor and writes into it. One that is not recognised is `opaque`:
it cannot be drawn, but it can still be compared and written.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Sizes = list[tuple[int, int]]
"""Each picture's height and width, in patches."""

_GRIDS = ("image_grid_thw", "grid_thws")
_POSITIONS = ("image_position_ids", "pixel_position_ids")
_STRIP_SIZES = ("target_sizes", "tgt_sizes")
COMPANIONS = (*_GRIDS, *_POSITIONS, "spatial_shapes", *_STRIP_SIZES)
"""The names, in transformers and vLLM, of the tensors that say how `pixel_values` is packed."""


class Picture(NamedTuple):
    view: Array
    """Its axes are the copies that the tensor holds, the channels, and then those of rows and of columns."""
    height: int
    width: int

    def read(self) -> Array:
        first: Array = self.view[0]
        return first.reshape(3, self.height, self.width)

    def write(self, values: Array) -> None:
        self.view[...] = values.reshape(self.view.shape[1:])


def pictures(
    tensors: Sequence[Array], companions: Mapping[str, Any], config: Mapping[str, Any]
) -> tuple[str, list[Picture]]:
    """The layout's name and its pictures, without padding. There are none in an opaque tensor."""

    def given(*names: str) -> list[Any]:
        found: Any = next((companions[name] for name in names if companions.get(name) is not None), [])
        return [np.asarray(one) for one in found]

    def rows(*names: str, length: int = 2) -> list[Any]:
        return [tuple(row) for one in given(*names) for row in one.reshape(-1, length).tolist()]

    positions = [sheet for one in given(*_POSITIONS) for sheet in one.reshape(-1, *one.shape[-2:])]
    sheets = [(int(y) + 1, int(x) + 1) for x, y in (one.max(0) for one in positions)] or rows(
        "spatial_shapes"
    )
    try:
        if grids := rows(*_GRIDS, length=3):
            return "patches", list(_in_blocks(tensors, grids, config))
        if sheets:
            return "tiles", list(_in_sheets(tensors, sheets))
        if strips := rows(*_STRIP_SIZES):
            return "tiles", list(_in_strips(tensors, strips))
    except ValueError:  # the sizes do not add up, so the name means something else in this model
        pass
    patch = config.get("patch_size")
    if all(tensor.ndim >= 3 and tensor.shape[-3] == 3 and tensor.shape[-2] != patch for tensor in tensors):
        return "tiles", list(_unpadded(tensors, config))
    return "opaque", []


def _in_blocks(
    tensors: Sequence[Array], grids: Sequence[tuple[int, int, int]], config: Mapping[str, Any]
) -> Iterator[Picture]:
    """Qwen-VL lists patches block by block, each once for every video frame. Square ones go row by row."""
    squares = tensors[0].ndim == 4
    patch, merge = (
        (tensors[0].shape[-1], 1) if squares else (config.get("patch_size"), config.get("merge_size"))
    )
    if not (isinstance(patch, int) and merge and all(frames == 1 for frames, _, _ in grids)):
        raise ValueError
    lists = [tensor.reshape(-1, 3 * patch**2 if squares else tensor.shape[-1]) for tensor in tensors]
    *images, rest = np.split(
        lists[0] if len(lists) == 1 else np.concatenate(lists), np.cumsum([h * w for _, h, w in grids])
    )
    if len(rest):
        raise ValueError
    for image, (_, height, width) in zip(images, grids, strict=True):
        blocks = image.reshape(height // merge, width // merge, merge, merge, 3, -1, patch, patch)
        yield Picture(blocks.transpose(5, 4, 0, 2, 6, 1, 3, 7), height * patch, width * patch)


def _in_sheets(tensors: Sequence[Array], sizes: Sizes) -> Iterator[Picture]:
    """Gemma 4 and SigLIP 2 list an image's patches row by row, with the channels last, and then padding."""
    sheets = (sheet for tensor in tensors for sheet in tensor.reshape(-1, *tensor.shape[-2:]))
    for sheet, (height, width) in zip(sheets, sizes, strict=True):
        patch = math.isqrt(sheet.shape[-1] // 3)
        patches = sheet[: height * width].reshape(1, height, width, patch, patch, 3)
        yield Picture(patches.transpose(0, 5, 1, 3, 2, 4), height * patch, width * patch)


def _in_strips(tensors: Sequence[Array], sizes: Sizes) -> Iterator[Picture]:
    """MiniCPM-V lays a slice's patches side by side. The strips come joined, or apart and maybe padded."""
    strips = [strip for tensor in tensors for strip in tensor.reshape(-1, 3, *tensor.shape[-2:])]
    patch = strips[0].shape[1]
    if len(strips) != len(sizes):
        joined = strips[0] if len(strips) == 1 else np.concatenate(strips, axis=-1)
        strips = np.split(joined, np.cumsum([h * w * patch for h, w in sizes[:-1]], dtype=int), axis=-1)
    for strip, (height, width) in zip(strips, sizes, strict=True):
        patches = strip[..., : height * width * patch].reshape(1, 3, patch, height, width, patch)
        yield Picture(patches.transpose(0, 1, 3, 2, 4, 5), height * patch, width * patch)


def _unpadded(tensors: Sequence[Array], config: Mapping[str, Any]) -> Iterator[Picture]:
    """A batch is padded with zeros, which no normalised colour gives. Engines batch in different ways."""
    centred = config.get("do_normalize", True) and np.any(config.get("image_mean") or 0)
    pads = centred or any(tensor.min() < 0 for tensor in tensors)
    for tile in (tile for tensor in tensors for tile in tensor.reshape(-1, *tensor.shape[-3:])):
        used = tile.any(axis=0) if pads else np.ones(tile.shape[1:], bool)
        if used.any():
            height, width = (int(np.flatnonzero(used.any(axis=axis))[-1]) + 1 for axis in (1, 0))
            yield Picture(tile[None, :, :height, :width], height, width)
