"""What the columns of a table, or the keys of a flat record, stand for."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from vlmdiff.batches.reading.formats.answers import as_option, unprinted
from vlmdiff.errors import InputError
from vlmdiff.inputs.videos import SUFFIXES as VIDEO_SUFFIXES

_IMAGE_KINDS = "jpg jpeg jfif png webp gif bmp tif tiff avif heic heif pdf"
IMAGE_SUFFIXES = tuple(f".{kind}" for kind in _IMAGE_KINDS.split())
# Each role's names, the most specific first.
_NAMES = {
    "image": "image images imagepath imagepaths imagefile imagename imageurl img imgpath picture photo "
    "filename filepath file path 图片 图像 图片路径 画像 video videopath 视频 pdf pdfpath",
    "prompt": "prompt prompts userprompt question query instruction text 提示词 问题 質問",
    "system": "system systemprompt systemmessage 系统提示词",
    "expected": "expected expectedanswer expectedoutput groundtruth answers answer response output label "
    "caption 答案 标准答案",
}
_ROLES = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}
_AFTER_A_NAME = "|".join(rf"(?<={re.escape(suffix)})" for suffix in IMAGE_SUFFIXES)
_AFTER_A_NAME += "".join(rf"|(?<=#page=\d{{{digits}}})" for digits in range(1, 6))
_BETWEEN_IMAGES = re.compile(rf"(?:{_AFTER_A_NAME})\s*[;|,\n]\s*", re.IGNORECASE)


def _plain(heading: str) -> str:
    return re.sub(r"\(.*?\)|[\W_]", "", unicodedata.normalize("NFKC", heading[:100]).casefold())


@dataclass(frozen=True)
class Columns:
    headings: tuple[str, ...]
    places: dict[str, list[int]]
    """The column indexes for each role. Only images may have several: image1, image2."""

    @classmethod
    def of(cls, headings: Sequence[str]) -> "Columns":
        ranked: dict[str, dict[int, list[int]]] = {}
        for place, heading in enumerate(headings):
            if name := _ROLES.get(re.sub(r"^(image|img|图片)\d+$", "image", _plain(heading))):
                ranked.setdefault(name[0], {}).setdefault(name[1], []).append(place)
        places = {role: ranks[min(ranks)] for role, ranks in ranked.items()}
        return cls(tuple(headings), _by_layout(list(headings), places))

    def check(self) -> None:
        for role, places in self.places.items():
            if role not in ("image", "options") and len(places) > 1:
                raise InputError(f"There are {len(places)} {role} columns. Rename all but one.")

    def unused(self) -> list[str]:
        used = {place for places in self.places.values() for place in places}
        return [
            name.strip() for place, name in enumerate(self.headings) if name.strip() and place not in used
        ]

    def cells(self, role: str, row: Sequence[Any]) -> list[Any]:
        """The row's cells for this role that are not empty."""
        cells = (row[place] for place in self.places.get(role, ()) if place < len(row))
        return [cell for cell in cells if cell is not None and str(cell).strip()]

    def problem(self, row: Sequence[Any]) -> str | None:
        try:
            if options := self._options(row):
                as_option(self._cell("expected", row), options, "choices" in self.places)
        except InputError as error:
            return str(error)
        return self.missed_image(row)

    def missed_image(self, row: Sequence[Any]) -> str | None:
        """Report an image under an unknown heading, or the case would run without it and pass."""
        unused = self.unused()
        for heading, cell in zip(self.headings, row, strict=False):
            name, file = heading.strip(), str(cell).strip(" ']").lower()
            is_image = file.endswith(IMAGE_SUFFIXES) or (isinstance(cell, dict) and "bytes" in cell)
            if name in unused and "image" not in self.places and is_image:
                return f'{name[:100]!r} seems to hold its image. Rename that to "image".'
            if name in unused and "image" not in self.places and file.endswith(VIDEO_SUFFIXES):
                return f'{name[:100]!r} seems to hold its video. Rename that to "video".'
            if name in unused and _plain(name) == "video" and file:
                return 'It has a video beside an image column. Name the two "image1" and "image2".'
        return None

    def _cell(self, role: str, row: Sequence[Any]) -> Any:
        return next(iter(self.cells(role, row)), None)

    def _options(self, row: Sequence[Any]) -> dict[str, Any]:
        listed = unprinted(self._cell("choices", row))
        given = [row[place] if place < len(row) else None for place in self.places.get("options", ())]
        options = zip(ascii_uppercase, listed if isinstance(listed, list) else given, strict=False)
        return {letter: text for letter, text in options if text is not None and str(text).strip()}

    def record(self, row: Sequence[Any]) -> dict[str, Any]:
        record = {role: self._cell(role, row) for role in ("prompt", "system", "expected")}
        if more := self._cell("input", row):
            record["prompt"] = more if record["prompt"] is None else f"{record['prompt']}\n{more}"
        if "expected" in self.places and _plain(self.headings[self.places["expected"][0]]).startswith(
            "answer"
        ):
            record["expected"] = unprinted(record["expected"])
        if record["prompt"] is not None and (options := self._options(row)):
            record["prompt"] = _multiple_choice(self._cell("hint", row), record["prompt"], options)
            with suppress(InputError):  # `problem` reports it
                record["expected"] = as_option(record["expected"], options, "choices" in self.places)
        elif record["prompt"] is not None and (hint := self._cell("hint", row)):
            record["prompt"] = f"Hint: {hint}\nQuestion: {record['prompt']}"
        return record | {"images": [path for cell in self.cells("image", row) for path in _paths(cell)]}


def _by_layout(headings: list[str], places: dict[str, list[int]]) -> dict[str, list[int]]:
    """Columns that have their meaning from the others beside them."""
    at = {heading.strip().lower(): place for place, heading in enumerate(headings)}
    if "prompt" not in places:
        return places
    prompt = _plain(headings[places["prompt"][0]])
    if prompt == "text" and "file_name" in at:  # Hugging Face's imagefolder, where it is a caption
        return {"expected": places["prompt"]} | {
            role: one for role, one in places.items() if role != "prompt"
        }
    if prompt == "instruction" and "input" in at:  # alpaca
        return places | {"input": [at["input"]]}
    letters = [at[letter] for letter in takewhile(at.__contains__, ascii_lowercase)]
    choices = [at[name] for name in ("choices", "options") if name in at]
    options = {"options": letters} if len(letters) > 1 else {"choices": choices[:1]} if choices else {}
    return places | options | ({"hint": [at["hint"]]} if options and "hint" in at else {})


def _multiple_choice(hint: object, question: object, options: dict[str, Any]) -> str:
    """VLMEvalKit's prompt."""
    lines = [f"Hint: {hint}"] * bool(hint) + [f"Question: {question}", "Options:"]
    lines += [f"{letter}. {text}" for letter, text in options.items()]
    return "\n".join([*lines, "Please select the correct answer from the options above."])


def _paths(cell: Any) -> list[Any]:
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    if cell.startswith("["):  # a list as pandas writes it
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell if '"' in cell else cell.replace("'", '"')))
    return [path for path in _BETWEEN_IMAGES.split(cell.strip()) if path]
