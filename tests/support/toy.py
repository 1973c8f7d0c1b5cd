"""The toy model (see toy_vlm.py), and pictures that it understands."""

import io
from pathlib import Path

from PIL import Image, ImageDraw

COLOURS = {
    "red": (220, 30, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
    "cyan": (30, 220, 220),
    "green": (30, 170, 30),
}
PLACES = {"top left": (0, 0), "top right": (1, 0), "bottom left": (0, 1), "bottom right": (1, 1)}


def toy_folder():
    """The weights are committed because training is not reproducible across CPUs, and near-ties move."""
    return Path(__file__).with_name("toy_model")


def picture(colour="red", shape="square", place="top left", ground="white", side=112):
    """One shape in one quadrant. A ground of None is transparent, with black under it."""
    image = Image.new("RGB", (side, side), ground) if ground else Image.new("RGBA", (side, side))
    size = side * 0.375
    x, y = (side * (cell / 2 + 0.0625) for cell in PLACES[place])
    pen = ImageDraw.Draw(image)
    if shape == "triangle":
        pen.polygon([(x + size / 2, y), (x, y + size), (x + size, y + size)], COLOURS[colour])
    else:
        (pen.rectangle if shape == "square" else pen.ellipse)((x, y, x + size, y + size), COLOURS[colour])
    return image


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def sideways_jpeg(image):
    """As a phone saves it: the pixels turned, and an EXIF tag that turns them back to `image`."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.rotate(90, expand=True), "JPEG", quality=95, exif=exif)
