"""Storing large tiles as their difference from the upload, which is stored anyway.

No lossless format takes much more than a third off a photograph's PNG. But a processor mostly just resizes
the upload, and perhaps cuts it into a grid, so that the difference from Pillow's resize is nearly all zeros.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vlmdiff.inputs.images import Blobs, ImagePart, digest, open_image
from vlmdiff.schema.run import Run
from vlmdiff.schema.trace import Pixels, Tile
from vlmdiff.transforms.image_steps import take_steps
from vlmdiff.transforms.tile_files import Base, LoadingStep, Resized, TileReader

_LEAST_BYTES = 1_000_000
_WORTHWHILE = 0.75
"""A difference is kept if it takes at most this share of the plain file."""
_STEADY_FORMATS = ("image/jpeg", "image/png", "image/webp", "image/gif", "image/bmp", "image/tiff")
"""AVIF is left out, because its colours depend on the libraries that the decoder was built with."""
_FILTERS = (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS)
_MOST_CELLS = 48
_LONGEST_SIDE = 2**16
_THUMBNAIL = 8
_ALIKE = 8.0
"""The root mean square, in levels, between the thumbnails of a tile and of a base that is worth trying."""
_one_at_a_time = threading.Lock()
"""Packing holds two copies of the image, and a run's columns tend to end together."""


def is_large(tiles: Blobs) -> bool:
    return sum(map(len, tiles.values())) >= _LEAST_BYTES


def packed(pixels: Pixels, images: Sequence[ImagePart], blobs: Blobs) -> tuple[Pixels, dict[str, bytes]]:
    """The same pixels in smaller files, and those files. `blobs` has the tiles and the images. It blocks."""
    files = {tile.sha256: blobs[tile.sha256] for tile in pixels.tiles}
    with _one_at_a_time:
        bases = _bases(pixels, images, blobs) if pixels.layout != "opaque" else {}
        reader = TileReader(blobs)
        for resized, group in itertools.groupby(bases.items(), lambda pair: pair[1].resized):
            tiles = dict(group)
            resized = resized.replace(resample=_filter(*next(iter(tiles.items())), blobs))
            for tile, base in tiles.items():
                data = reader.as_difference(tile.sha256, base.replace(resized=resized))
                if len(data) <= _WORTHWHILE * len(files[tile.sha256]):
                    files[tile.sha256] = data
    return _in_files(pixels, files)


def unpacked(run: Run, blobs: Blobs) -> tuple[Run, dict[str, bytes]]:
    """The run and its files with every tile as a plain PNG, for a reader that is not vlmdiff. It blocks."""
    reader, files, results = TileReader(blobs), dict(blobs), []
    for result in run.results:
        if result.pixels:
            plain = {tile.sha256: reader.plain_png(tile.sha256) for tile in result.pixels.tiles}
            pixels, renamed = _in_files(result.pixels, plain)
            files |= renamed
            results.append(result.replace(pixels=pixels))
        else:
            results.append(result)
    run = run.replace(results=tuple(results))
    return run, {name: files[name] for name in run.blob_names()}


def _in_files(pixels: Pixels, files: Blobs) -> tuple[Pixels, dict[str, bytes]]:
    """`files` has a new file under each tile's name. Both are renamed by its SHA-256."""
    names = {old: digest(data) for old, data in files.items()}
    renamed = tuple(tile.replace(sha256=names[tile.sha256]) for tile in pixels.tiles)
    return pixels.replace(tiles=renamed), {names[old]: data for old, data in files.items()}


def _bases(pixels: Pixels, images: Sequence[ImagePart], blobs: Blobs) -> dict[Tile, Base]:
    """For each tile, the cell of a grid over an upload that looks most like it."""
    tiles = [tile for tile in dict.fromkeys(pixels.tiles) if open_image(blobs[tile.sha256]).mode == "RGB"]
    if not tiles:
        return {}
    seen = np.concatenate([_cells(open_image(blobs[tile.sha256]), 1, 1) for tile in tiles])
    most = 1 if pixels.layout == "patches" else min(len(pixels.tiles), _MOST_CELLS)
    grids = [(columns, rows) for columns in range(1, most + 1) for rows in range(1, most // columns + 1)]
    found, least = {}, np.full(len(tiles), _ALIKE**2)
    for image, steps, small in _readings(images, blobs):
        for (columns, rows), bgr in itertools.product(grids, (False, True)):
            cells = _cells(small, columns, rows)[..., :: -1 if bgr else 1]
            errors = np.square(seen[:, None] - cells).mean(axis=(2, 3))
            for at in np.flatnonzero(errors.min(axis=1) < least):
                tile, (row, column) = tiles[at], divmod(int(errors[at].argmin()), columns)
                if max(size := (columns * tile.width, rows * tile.height)) <= _LONGEST_SIDE:
                    resized, least[at] = Resized(image=image, steps=steps, size=size), errors[at].min()
                    found[tile] = Base(
                        resized=resized, left=column * tile.width, top=row * tile.height, bgr=bgr
                    )
    return {tile: found[tile] for tile in tiles if tile in found}


def _readings(
    images: Sequence[ImagePart], blobs: Blobs
) -> Iterator[tuple[str, tuple[LoadingStep, ...], Image.Image]]:
    """Each way in which loaders read each upload, as a small picture."""
    for image in {image.sha256: image for image in images if image.mime in _STEADY_FORMATS}.values():
        turns: list[tuple[LoadingStep, ...]] = [(), ("upright",)] if image.orientation != 1 else [()]
        grounds: list[tuple[LoadingStep, ...]] = [(), ("alpha_white",)] if image.transparent else [()]
        for turn, ground in itertools.product(turns, grounds):
            steps: tuple[LoadingStep, ...] = (*turn, *ground, "rgb")
            picture = take_steps(open_image(blobs[image.sha256]), steps)[0]
            picture = picture.resize((256, 256), Image.Resampling.BOX)
            yield image.sha256, steps, picture


def _cells(picture: Image.Image, columns: int, rows: int) -> NDArray[np.float32]:
    """A thumbnail of each cell, row by row, as cells x pixels x channels."""
    small = picture.resize((columns * _THUMBNAIL, rows * _THUMBNAIL), Image.Resampling.BOX)
    cells = np.asarray(small, np.float32).reshape(rows, _THUMBNAIL, columns, _THUMBNAIL, 3)
    return cells.transpose(0, 2, 1, 3, 4).reshape(rows * columns, -1, 3)


def _filter(tile: Tile, base: Base, blobs: Blobs) -> Image.Resampling:
    """The one that comes closest on a few of the tile's rows."""
    rows = range(0, tile.height, max(1, tile.height // 32))
    picture = open_image(blobs[tile.sha256])
    wanted = np.array([picture.crop((0, row, tile.width, row + 1)) for row in rows], np.int16)
    picture.close()
    source = take_steps(open_image(blobs[base.resized.image]), base.resized.steps)[0]
    across, down = (old / new for old, new in zip(source.size, base.resized.size, strict=True))
    left, right = base.left * across, min((base.left + tile.width) * across, source.width)
    tops = [(base.top + row) * down for row in rows]

    def error(resample: Image.Resampling) -> int:
        boxes = ((left, top, right, min(top + down, source.height)) for top in tops)
        made = np.array([source.resize((tile.width, 1), resample, box) for box in boxes], np.int16)
        return int(np.abs(made[..., :: -1 if base.bgr else 1] - wanted).sum())

    return min(_FILTERS, key=error)
