import numpy as np
import pytest
from PIL import Image

from tests.support.toy import picture, saved
from vlmdiff.transforms.tile_files import TileReader, strips


def grainy(width, height):
    """Smooth in places and noisy in others, so that its rows take each of PNG's filters."""
    levels = np.array(picture().convert("RGB").resize((width, height)))
    levels[height // 2 :] ^= np.random.default_rng(0).integers(0, 8, levels[height // 2 :].shape, np.uint8)
    return Image.fromarray(levels)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "1"])
@pytest.mark.parametrize("size", [(1, 1), (403, 701), (70_000, 2)])
def test_the_strips_are_the_whole_picture(mode, size):
    whole = grainy(*size).convert(mode)
    read = list(strips(saved(whole), 7))
    assert np.array_equal(np.concatenate([np.asarray(strip) for strip in read]), np.asarray(whole))
    assert all(strip.height % 7 == 0 for strip in read[:-1])


def test_a_tile_that_is_cut_short_is_an_error_and_not_black():
    data = saved(grainy(403, 701))
    with pytest.raises(ValueError, match="not enough image data"):
        list(strips(data[: len(data) // 2]))


def test_a_tile_that_was_compared_is_not_read_again_for_its_small_copy():
    whole = grainy(301, 3100)
    blobs = {"tile": saved(whole)}
    reader = TileReader(blobs)
    assert sum(strip.height for strip in reader.strips("tile", 4)) == 3100
    blobs.clear()
    assert reader.small("tile").tobytes() == whole.reduce(3).tobytes()
