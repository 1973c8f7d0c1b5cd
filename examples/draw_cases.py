"""Draw the signs that the guides use, and list them in cases.csv: python examples/draw_cases.py demo"""

import csv
import sys
from pathlib import Path

from PIL import ExifTags, Image, ImageDraw, ImageFont

SIZE = (512, 256)
QUESTION = "What does the sign say?"
SIGNS = {"exit.png": ("EXIT", "green"), "welcome.png": ("Welcome", "navy")}
PHONE_SIGNS = {"photo.jpg": ("Half price", "firebrick")}


def sign(words: str, colour: str) -> Image.Image:
    picture = Image.new("RGB", SIZE, "lightgrey")
    draw = ImageDraw.Draw(picture)
    draw.rounded_rectangle((24, 40, SIZE[0] - 24, SIZE[1] - 40), radius=20, fill=colour)
    draw.text((SIZE[0] / 2, SIZE[1] / 2), words, "white", ImageFont.load_default(72), anchor="mm")
    return picture


def save_as_a_phone_does(picture: Image.Image, path: Path) -> None:
    """A phone that is held upside down stores the pixels that way, and a tag says how to turn them."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    picture.rotate(180).save(path, exif=exif, quality=95)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (words, colour) in SIGNS.items():
        sign(words, colour).save(folder / name)
    for name, (words, colour) in PHONE_SIGNS.items():
        save_as_a_phone_does(sign(words, colour), folder / name)
    with (folder / "cases.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(name, QUESTION, words) for name, (words, _) in (SIGNS | PHONE_SIGNS).items()]
        csv.writer(file).writerows([("image", "prompt", "expected"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
