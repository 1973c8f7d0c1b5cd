"""Conversations for any model: photographs of several shapes, alone, in pairs and with a history."""

import io

from PIL import Image

from tests.support.photos import photo
from tests.support.requests import ask
from tests.support.toy import saved

_PHOTOS = ("chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg")
_SIZES = ((168, 112), (84, 168), (112, 112), (200, 90), (120, 150))
_QUESTIONS = ("Describe the image.", "What do you see?", "Where is it?")


def small_photo(number):
    picture = Image.open(io.BytesIO(photo(_PHOTOS[number % len(_PHOTOS)]))).convert("RGB")
    return saved(picture.resize(_SIZES[number % len(_SIZES)]))


def scene(number, max_tokens=12):
    """Scenes 1, 4, 7 and so on have two images of different shapes, and 2, 5, 8 a history."""
    first, question = small_photo(number), _QUESTIONS[number // 3 % 3]
    if number % 3 == 2:
        history = [("user", [first, question]), ("assistant", ["A red square."])]
        return ask("What colour is it?", history=history, max_tokens=max_tokens)
    return ask(first, *[small_photo(number + 1)] * (number % 3), question, max_tokens=max_tokens)
