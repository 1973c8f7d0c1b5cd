"""What one cell, or one value of a record, holds."""

import ast
import json
import math
import re
from contextlib import suppress
from typing import Any

from vlmdiff.inputs.videos import SUFFIXES as VIDEO_SUFFIXES

Record = dict[str, Any]

_IMAGE_KINDS = "jpg jpeg jfif png webp gif bmp tif tiff avif heic heif pdf"
IMAGE_SUFFIXES = tuple(f".{kind}" for kind in _IMAGE_KINDS.split())
BASE64_IMAGE = re.compile(r"(/9j/|iVBOR|UklGR|R0lGO|JVBER)[A-Za-z0-9+/=\s]{40,}")
_LONGEST_LIST = 100_000
_AFTER_A_NAME = "|".join(rf"(?<={re.escape(suffix)})" for suffix in IMAGE_SUFFIXES)
_AFTER_A_NAME += "".join(rf"|(?<=#page=\d{{{digits}}})" for digits in range(1, 6))
_BETWEEN_IMAGES = re.compile(rf"(?:{_AFTER_A_NAME})\s*[;|,\n]\s*", re.IGNORECASE)


class TableRow(dict[str, Any]):
    """A table's other columns are never taken for decoding settings, as a JSON record's keys are."""


class Unreadable(str):
    """In place of a cell: why it has no usable value. That matters only in a column that is used."""

    def __init__(self, why: str) -> None:
        self.why = why


def is_filled(cell: object) -> bool:
    if isinstance(cell, float):
        return not math.isnan(cell)  # pandas' empty cell
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None and cell not in ([], {})


def unprinted(cell: object) -> Any:
    """A list or a dict as Python or JSON prints it, which is how a table holds one."""
    if isinstance(cell, str) and cell.startswith(("[", "{")) and len(cell) < _LONGEST_LIST:
        # NumPy prints no commas, and Python would join the texts into one.
        spaced = (
            re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell) if not re.search(r"""['"],""", cell) else cell
        )
        for read, printed in ((json.loads, cell), (ast.literal_eval, spaced)):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return json.loads(json.dumps(read(printed)))
    return cell


def images_in(cell: object) -> list[Any]:
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, list) else [cell]
    if cell.startswith("["):  # a list as pandas writes it
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell if '"' in cell else cell.replace("'", '"')))
    return [cell] if is_embedded(cell) else [path for path in _BETWEEN_IMAGES.split(cell.strip()) if path]


def image_source(image: object) -> object:
    """A path or base64, which a struct holds under one of several keys."""
    if not isinstance(image, dict):
        return image
    named = (value for value in image.values() if isinstance(value, str) and names_media(value))
    return next(filter(None, map(image.get, ("image", "bytes", "path", "url"))), None) or next(named, None)


def is_embedded(cell: object) -> bool:
    source = image_source(cell[0] if isinstance(cell, list) and cell else cell)
    start = source[:100].lstrip("['\"") if isinstance(source, str) else ""
    return bool(re.match(r"data:(?:image/|video/|application/|;)", start) or BASE64_IMAGE.match(start))


def names_media(cell: object) -> bool:
    source = image_source(cell[0] if isinstance(cell, list) and cell else cell)
    name = re.sub(r"#page=\d+$", "", source[-300:].strip(" '\"]").lower()) if isinstance(source, str) else ""
    return name.endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES))


def holds_media(cell: object) -> bool:
    return is_embedded(cell) or names_media(cell)


def is_dialogue(cell: object) -> bool:
    turns = cell if isinstance(cell, list) else []
    return any(isinstance(turn, dict) and ("role" in turn or "from" in turn) for turn in turns[:2])


def is_a_question(cell: object) -> bool:
    return isinstance(cell, str) and bool(
        re.search(r"[?？](?:\s|$)|(?<=[\u4e00-\u9fff])？|<image", cell[:4000])
    )
