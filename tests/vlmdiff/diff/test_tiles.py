import numpy as np
import pytest
from PIL import Image

from tests.support.toy import saved
from vlmdiff.diff import tiles
from vlmdiff.inputs.images import digest
from vlmdiff.schema.trace import Pixels, Tile
from vlmdiff.transforms.tile_files import TileReader


def pixels_of(levels, blobs, high=(1, 1, 1)):
    data = saved(Image.fromarray(levels))
    blobs[digest(data)] = data
    tile = Tile(sha256=digest(data), width=levels.shape[1], height=levels.shape[0])
    return Pixels(layout="patches", dtype="float32", low=(0, 0, 0), high=high, tiles=(tile,))


@pytest.mark.parametrize("green", [1, 2], ids=["one scale", "two scales"])
def test_strips_give_the_figures_of_the_whole_tile(green):
    one, other = np.random.default_rng(0).integers(0, 4, (2, 701, 403, 3), np.uint8)
    blobs = {}
    reference, candidate = pixels_of(one, blobs), pixels_of(other, blobs, (1, green, 1))
    apart = np.abs(one - other * np.array([1.0, green, 1])).max(axis=2)
    assert tiles.distance(reference, candidate, blobs) == pytest.approx((apart.mean(), (apart > 1.1).mean()))
    found = tiles.compare(reference, candidate, TileReader(blobs).strips, maps=1, side=100)
    assert (found.largest, found.maps[0].shape) == (3 * green, (101, 58))
    assert found.maps[0][99, 3] == pytest.approx(np.sqrt(apart[693:700, 21:28]).mean())
