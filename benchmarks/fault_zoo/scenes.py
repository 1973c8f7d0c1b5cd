"""The conversations that the zoo asks."""

import io
from typing import Any

from PIL import Image

from tests.support.photos import photo
from tests.support.requests import ask
from tests.support.toy import picture, saved, sideways_jpeg
from vlmdiff.examples.pictures import premium_table, shop_sign
from vlmdiff.inputs.images import Blobs
from vlmdiff.schema.request import Request

Scene = tuple[Request, Blobs]
DESCRIBE = "Describe the image."
_DRAWN = {"table": premium_table, "sign": shop_sign}


def shape(
    colour: str, form: str = "square", place: str = "top left", ask_for: str = DESCRIBE, **options: Any
) -> Scene:
    return ask(saved(picture(colour, form, place)), ask_for, **{"max_tokens": 24} | options)


def shape_file(data: bytes) -> Scene:
    return ask(data, DESCRIBE, max_tokens=24)


def sideways_shape(colour: str, place: str) -> Scene:
    return shape_file(sideways_jpeg(picture(colour, "triangle", place)))


def transparent_shape(colour: str, place: str) -> Scene:
    return shape_file(saved(picture(colour, "circle", place, ground=None)))


def deep_shape(place: str) -> Scene:
    grey = picture("green", "square", place).convert("L").convert("I")
    return shape_file(saved(grey.point(lambda level: level * 257).convert("I;16")))


def follow_up(colour: str, place: str) -> Scene:
    history = [
        ("user", (saved(picture(colour, "circle", place)), DESCRIBE)),
        ("assistant", (f"A {colour} circle at the {place}.",)),
    ]
    return ask("Where is it?", history=history, max_tokens=24)


def text_first(colour: str, place: str) -> Scene:
    return ask(DESCRIBE, saved(picture(colour, "square", place)), max_tokens=24)


def two_shapes(first: str, second: str) -> Scene:
    images = saved(picture(first)), saved(picture(second, "circle", "bottom right"))
    return ask(*images, DESCRIBE, max_tokens=24)


def real(name: str, question: str = DESCRIBE, **options: Any) -> Scene:
    return ask(_DRAWN[name]() if name in _DRAWN else photo(name), question, **{"max_tokens": 24} | options)


def real_sideways(name: str) -> Scene:
    return ask(sideways_jpeg(Image.open(io.BytesIO(photo(name))).convert("RGB")), DESCRIBE, max_tokens=24)


def real_follow_up(name: str, said: str) -> Scene:
    history = [("user", (photo(name), "What is this?")), ("assistant", (said,))]
    return ask("Describe its colours.", history=history, max_tokens=24)
