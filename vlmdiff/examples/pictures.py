"""The examples' images, drawn here."""

from PIL import Image, ImageDraw, ImageFont

from vlmdiff.inputs.images import encode

_SIZE = (448, 336)


def _write(
    pen: ImageDraw.ImageDraw, place: tuple[int, int], text: str, size: int, ink: str = "black"
) -> None:
    pen.text(place, text, ink, ImageFont.load_default(size))


def premium_table() -> bytes:
    image = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(image)
    rows = (("Age", "Basic", "Plus"), ("30", "412", "655"), ("40", "538", "871"), ("50", "790", "1,264"))
    _write(pen, (24, 14), "Yearly premium", 34)
    for down, row in enumerate(rows):
        for across, cell in enumerate(row):
            left, top = 24 + across * 133, 70 + down * 60
            pen.rectangle((left, top, left + 133, top + 60), "white" if down else "lightblue", "black", 2)
            _write(pen, (left + 16, top + 12), cell, 30)
    return encode(image, "PNG")


def shape(colour: str, round_: bool) -> bytes:
    image = Image.new("RGB", _SIZE, "white")
    pen = ImageDraw.Draw(image)
    (pen.ellipse if round_ else pen.rectangle)((40, 24, 180, 164), colour)
    return encode(image, "PNG")


def shop_sign() -> bytes:
    image = Image.new("RGB", _SIZE, "wheat")
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle((44, 48, 404, 288), 18, "darkgreen")
    _write(pen, (104, 76), "BAKERY", 62, "white")
    _write(pen, (96, 186), "Open 7 to 18", 44, "gold")
    return encode(image, "PNG")
