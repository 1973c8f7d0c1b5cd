"""A table's row or a flat record, as a conversation."""

import re
from typing import Any

from vlmdiff.batches.extraction.options import options_listed
from vlmdiff.batches.reading.layout import names
from vlmdiff.batches.reading.layout.answers import as_option, listed_options
from vlmdiff.batches.reading.layout.cells import (
    Record,
    Unreadable,
    holds_media,
    images_in,
    is_filled,
    unprinted,
)
from vlmdiff.batches.reading.layout.columns import SAY_WHICH, Roles, Survey
from vlmdiff.errors import InputError
from vlmdiff.sentences import joined, say

_OPTION_IMAGES = 100
"""Images that are options are numbered from here, beyond those of any column."""


def cell_of(record: Record, roles: Roles, role: str) -> Any:
    return next((record[column] for column in roles.get(role, ()) if is_filled(record.get(column))), None)


def check_readable(record: Record, roles: Roles) -> None:
    for column in (one for role, some in roles.items() if role not in ("other", "id") for one in some):
        if isinstance(record.get(column), Unreadable):
            raise InputError(say("Its {column} cell {why}.", column=column.strip(), why=record[column].why))


def numbered_images(record: Record, roles: Roles, survey: Survey) -> dict[int, Any]:
    """By the number that a marker such as <image 2> calls each: its column's, or else its place from 1."""
    columns = roles.get("image", [])
    cells = [images_in(record[column]) if is_filled(record.get(column)) else [] for column in columns]
    numbers = [int(found[0]) for column in columns if (found := re.search(r"\d{1,2}$", column.strip()))]
    if len(set(numbers)) == len(columns) and all(len(cell) < 2 for cell in cells):
        images = {number: cell[0] for number, cell in zip(numbers, cells, strict=True) if cell}
    else:
        images = dict(enumerate((image for cell in cells for image in cell if is_filled(image)), 1))
    return {number: _located(image, survey) for number, image in sorted(images.items())}


def _located(image: Any, survey: Survey) -> Any:
    """An ID stands for the file of that name."""
    if type(image) not in (str, int) or holds_media(image) or len(str(image)) > 200:
        return image
    return survey.stems.find(str(image)) or str(image)


def conversation_of(
    record: Record, roles: Roles, survey: Survey, images: dict[int, Any], default_prompt: str | None
) -> tuple[list[Record], object]:
    """Its messages and its expected answer. An option that is an image is added to `images`."""
    prompt, expected = cell_of(record, roles, "prompt"), cell_of(record, roles, "expected")
    if more := cell_of(record, roles, "input"):
        prompt = more if prompt is None else f"{prompt}\n{more}"
    prompt = default_prompt if prompt is None else prompt
    if prompt is None:
        if roles.get("prompt") or not record.keys() - {c for some in roles.values() for c in some}:
            raise InputError(say("It has no prompt. Fill it in, or give the batch one for such rows."))
        keys = ", ".join(map(repr, list(record)[:12]))[:300]
        raise InputError(
            joined([say("It has no prompt among {keys}. Give the batch one.", keys=keys), SAY_WHICH])
        )
    if "answer" in names.plain("".join(roles.get("expected", ()))) and _is_list_of_texts(unprinted(expected)):
        expected = unprinted(expected)
    options = (
        listed_options([record.get(column) for column in roles["options"]]) if roles.get("options") else {}
    )
    hint = cell_of(record, roles, "hint") if roles.get("options") else None
    if options and isinstance(prompt, str):
        expected = (
            as_option(expected, options, survey.counting(roles))
            if not cell_of(record, roles, "letter")
            else expected
        )
        for number, (letter, option) in enumerate(options.items(), _OPTION_IMAGES):
            if (not isinstance(option, str) and holds_media(option)) or _is_an_image(option, survey):
                images[number], options[letter] = option, f"<image {number}>"
        prompt = _multiple_choice(hint, prompt, options)
    elif hint:
        prompt = f"Hint: {hint}\nQuestion: {prompt}"
    if (letter := cell_of(record, roles, "letter")) and str(letter).strip() in options_listed(str(prompt)):
        expected = str(letter).strip()
    return _with_history(record.get("history") or [], prompt), expected


def _is_an_image(option: object, survey: Survey) -> bool:
    """A file's name can also be the text of an option."""
    if not isinstance(option, str) or not holds_media(option):
        return False
    return len(option) > 200 or "/" in option or survey.stems.has(option.rpartition(".")[0])


def _is_list_of_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, str | dict) for one in value)


def _multiple_choice(hint: object, question: str, options: dict[str, Any]) -> str:
    """VLMEvalKit's prompt, unless the question already lists the options."""
    hints = [f"Hint: {hint}"] * bool(hint)
    listed = options_listed(question)
    if all(key in listed and str(text).strip() in listed[key] for key, text in options.items()):
        return "\n".join([*hints, question])
    lines = [*hints, f"Question: {question}", "Options:"]
    lines += [f"{letter}. {text}" for letter, text in options.items()]
    return "\n".join([*lines, "Please select the correct answer from the options above."])


def _with_history(history: object, prompt: object) -> list[Record]:
    history = unprinted(history)
    if not isinstance(history, list) or not all(isinstance(t, list) and len(t) == 2 for t in history):
        raise InputError(say('"history" must be a list of [question, answer] pairs.'))
    texts = [*(text for turn in history for text in turn), prompt]
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
