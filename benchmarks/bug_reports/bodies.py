"""Pictures and requests for the cases."""

import base64
import io
from typing import Any

from PIL import Image

from benchmarks.bug_reports.own_engine.toy import Json
from tests.support import toy as drawing

DESCRIBE, SEE, COLOUR = "Describe the image.", "What do you see?", "What colour is it?"
WHERE, LOCATE = "Where is it?", "Locate the shape."
BRIEF: Json = {"role": "system", "content": "Be brief."}
HELPFUL: Json = {"role": "system", "content": "You are a helpful assistant."}


def draw(scene: str, size: tuple[int, int] = (112, 112), ground: str | None = "white") -> Image.Image:
    """`scene` is like "red square top left"."""
    paint: Any = drawing.picture
    image: Image.Image = paint(*scene.split(" ", 2), ground, max(size))
    return image.resize(size)


def ruled(scene: str) -> Image.Image:
    """A large picture with thin lines across it, like ruled paper."""
    image = draw(scene, (448, 448))
    for y in range(3, 448, 16):
        image.paste((90, 90, 90), (0, y, 448, y + 1))
    return image


def attach(image: Image.Image | str, kind: str = "PNG", **options: Any) -> Json:
    file = io.BytesIO()
    (draw(image) if isinstance(image, str) else image).save(file, kind, **options)
    url = f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def upside_down(scene: str) -> Json:
    """A JPEG whose EXIF tag turns it the right way up."""
    exif = Image.Exif()
    exif[0x0112] = 3
    return attach(draw(scene).rotate(180), "JPEG", quality=92, exif=exif)


def user(*content: Json | str) -> Json:
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
    return {"role": "user", "content": parts}


def assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}


def chat(*messages: Json, **settings: Any) -> Json:
    return {"messages": list(messages), "temperature": 0, "max_tokens": 32} | settings


def ask(picture: Json | str, question: str = DESCRIBE, **settings: Any) -> Json:
    return chat(user(attach(picture) if isinstance(picture, str) else picture, question), **settings)


def follow_up(scene: str, question: str, *system: Json, **settings: Any) -> Json:
    """A second question, after the picture has been described."""
    colour, shape, place = scene.split(" ", 2)
    said = assistant(f"A {colour} {shape} at the {place}.")
    return chat(*system, user(attach(scene), DESCRIBE), said, user(question), **settings)


def one_of(*choices: str) -> Json:
    schema = {"type": "string", "enum": list(choices)}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
