"""transformers batches a request's images, and vLLM processes each alone. Both must give the same tiles."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from backends.transformers.worker.inputs import companions_in
from backends.workers.pixels import encode_pixels, open_tiles, write_pixels
from tests.support.families import FAMILIES
from tests.support.scenes import small_photo

PHOTOS = [Image.open(io.BytesIO(small_photo(number))) for number in (0, 1, 2)]


def encoded(processor, *batches):
    outputs = [processor(batch, return_tensors="pt") for batch in batches]
    found = [companions_in(output) for output in outputs]
    companions = {name: [one[name][0] for one in found] for name in found[0]}
    tensors = [output["pixel_values"].float().numpy() for output in outputs]
    return encode_pixels(tensors, "float32", None, processor.to_dict(), companions)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_and_its_images_apart_give_the_same_tiles(family):
    processor = FAMILIES[family]()[0].image_processor
    together, apart = encoded(processor, PHOTOS), encoded(processor, *([photo] for photo in PHOTOS))
    assert together["layout"] != "opaque"
    assert together == apart


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4", "minicpmv", "mistral3"])
def test_the_first_tile_is_the_picture(family):
    tile = open_tiles(encoded(FAMILIES[family]()[0].image_processor, PHOTOS))[0]
    resized = PHOTOS[0].resize(tile.size, Image.Resampling.BICUBIC)
    assert np.abs(np.asarray(tile, float) - np.asarray(resized)).mean() < 1


@pytest.mark.parametrize("family", FAMILIES)
def test_tiles_written_into_another_requests_tensor_give_their_own_tensor_back(family):
    processor = FAMILIES[family]()[0].image_processor
    wanted = processor(PHOTOS, return_tensors="pt")["pixel_values"]
    other = processor([photo.rotate(180) for photo in PHOTOS], return_tensors="pt")
    values, pixels = other["pixel_values"].float().contiguous(), encoded(processor, PHOTOS)
    assert write_pixels(pixels, [values.numpy()], companions_in(other), processor.to_dict())
    assert pixels["exact"] == (wanted.dtype == torch.float32)
    assert torch.allclose(values, wanted.float(), atol=1e-5 if pixels["exact"] else 0.01)
