import pytest
from PIL import Image

from tests.support.toy import picture, saved, sideways_jpeg
from vlmdiff.inputs.images import open_image, read_image
from vlmdiff.inputs.limits import Limits
from vlmdiff.transforms.generated import stand_in

WIDE = picture().crop((0, 0, 112, 40))
FILES = {
    "sideways JPEG": sideways_jpeg(WIDE),
    "CMYK JPEG": saved(WIDE.convert("CMYK"), "JPEG"),
    "transparent PNG": saved(picture(ground=None)),
    "opaque RGBA PNG": saved(WIDE.convert("RGBA")),
    "grey PNG with alpha": saved(picture(ground=None).convert("LA")),
    "palette PNG with alpha": saved(picture(ground=None).quantize()),
    "16-bit PNG": saved(Image.new("I;16", (30, 20), 40_000)),
    "one-bit TIFF": saved(WIDE.convert("1"), "TIFF"),
    "animated GIF": saved(WIDE, "GIF", save_all=True, append_images=[WIDE.rotate(180)]),
    "WebP": saved(WIDE, "WEBP"),
    "one pixel": saved(Image.new("RGB", (1, 1)), "BMP"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_stand_in_has_the_traits_of_the_file_and_other_pixels(name):
    def traits(data):
        part = read_image(data, "", Limits())[0]
        return part.model_dump(exclude={"sha256"}), getattr(open_image(data), "n_frames", 1)

    made = stand_in(FILES[name])
    assert traits(made) == traits(FILES[name])
    assert open_image(made).tobytes() != open_image(FILES[name]).tobytes()


def test_a_stand_in_keeps_no_metadata_that_could_be_private():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x013B: "A private name"})
    made = stand_in(saved(WIDE, "JPEG", exif=exif, comment=b"A private comment"))
    assert b"private" not in made
    assert open_image(made).getexif()[0x0112] == 6
