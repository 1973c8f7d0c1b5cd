import base64
import io
import zlib

import numpy as np
import pytest
from PIL import Image

from backends.worker_backend import wire_job
from tests.support.photos import photo
from tests.support.requests import ask
from tests.support.toy import saved, sideways_jpeg
from vlmdiff.diff import tiles
from vlmdiff.errors import StorageError
from vlmdiff.inputs.images import digest, open_image
from vlmdiff.runs.tile_packing import packed
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels, Tile
from vlmdiff.transforms.image_steps import take_steps
from vlmdiff.transforms.tile_files import TileReader

COFFEE, CAT = (open_image(photo(name)).convert("RGB") for name in ("coffee.png", "chelsea.png"))
JPEG, SIZE = saved(COFFEE, "JPEG"), (588, 392)


def read(upload, *steps):
    return take_steps(open_image(upload), (*steps, "rgb"))[0]


def grid(picture):
    whole = picture.resize((672, 448), Image.Resampling.LANCZOS)
    cells = [whole.crop((x, y, x + 224, y + 224)) for y in (0, 224) for x in (0, 224, 448)]
    return [*cells, picture.resize((224, 224), Image.Resampling.LANCZOS)]


def pack(uploads, pictures, layout="tiles"):
    """The request, the pixels and the blobs that would be stored, and the share of the bytes that is left."""
    request, blobs = ask(*uploads, "?")
    files = [saved(picture, compress_level=1) for picture in pictures]
    plain = [
        Tile(sha256=digest(f), width=p.width, height=p.height) for f, p in zip(files, pictures, strict=True)
    ]
    pixels = Pixels(layout=layout, dtype="float32", low=(0,) * 3, high=(1,) * 3, tiles=plain)
    pixels, kept = packed(pixels, list(request.conversation.images()), blobs | {digest(f): f for f in files})
    return request, pixels, blobs | kept, sum(map(len, kept.values())) / sum(map(len, files))


HALF_CLEAR = saved(Image.merge("RGBA", [*CAT.split(), Image.linear_gradient("L").resize(CAT.size)]))
CASES = {
    "resized": ([JPEG], [read(JPEG).resize(SIZE)]),
    "bilinear, BGR": ([JPEG], [read(JPEG, "bgr").resize(SIZE, Image.Resampling.BILINEAR)]),
    "upright": ([sideways_jpeg(CAT)], [read(sideways_jpeg(CAT), "upright").resize(SIZE)]),
    "sideways": ([sideways_jpeg(CAT)], [read(sideways_jpeg(CAT)).resize(SIZE[::-1])]),
    "on white": ([HALF_CLEAR], [read(HALF_CLEAR, "alpha_white").resize(SIZE)]),
    "two images, swapped": ([JPEG, saved(CAT)], [CAT.resize(SIZE), read(JPEG).resize(SIZE)]),
    "a grid and a thumbnail": ([JPEG], grid(read(JPEG))),
}


@pytest.mark.parametrize(("uploads", "pictures"), CASES.values(), ids=CASES)
def test_a_resized_upload_takes_little_room_and_every_level_comes_back(uploads, pictures):
    _, pixels, blobs, share = pack(uploads, pictures)
    assert share < 0.05
    for tile, picture in zip(pixels.tiles, pictures, strict=True):
        assert np.array_equal(tiles.levels(pixels, tile, blobs, pixels), picture)


def test_levels_that_stray_from_the_base_come_back_too_and_reach_a_worker_as_a_plain_png():
    levels = np.array(read(JPEG).resize(SIZE))
    levels[::9, ::7] ^= 255
    request, pixels, blobs, share = pack([JPEG], [Image.fromarray(levels)])
    assert share < 0.5
    (sent,) = wire_job(Job(request.conversation, request.decoding, blobs, pixels=pixels))["pixels"]["tiles"]
    assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(sent["png"]))), levels)


@pytest.mark.parametrize(("picture", "layout"), [(CAT, "tiles"), (COFFEE.convert("L"), "opaque")])
def test_pixels_that_are_like_no_upload_stay_as_they_came(picture, layout):
    _, pixels, blobs, _ = pack([JPEG], [picture], layout)
    assert blobs[pixels.tiles[0].sha256] == saved(picture, compress_level=1)


def test_a_base_that_comes_out_otherwise_is_an_error_and_never_other_pixels():
    _, pixels, blobs, _ = pack(*CASES["resized"])
    other = blobs | {digest(JPEG): saved(COFFEE, "JPEG", quality=74)}
    with pytest.raises(StorageError, match="this build of Pillow"):
        TileReader(other).open(pixels.tiles[0].sha256)


def test_pillow_still_makes_the_bases_that_stored_tiles_were_packed_against():
    """If a new Pillow fails this, stored tiles need a migration before it can be pinned."""
    filters = (Image.Resampling.BICUBIC, Image.Resampling.BILINEAR, Image.Resampling.LANCZOS)
    sources = (read(photo("rocket.jpg")), read(photo("retina.jpg")), read(HALF_CLEAR, "alpha_white"))
    halfway = ((source.resize((SIZE[0], source.height), one), one) for source in sources for one in filters)
    made = b"".join(picture.resize(SIZE, one).tobytes() for picture, one in halfway)
    assert zlib.crc32(made) == 743252996
