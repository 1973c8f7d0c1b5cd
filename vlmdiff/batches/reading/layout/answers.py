"""A record's options, and the answers that it accepts."""

import json
import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any, Literal

from vlmdiff.batches.extraction.options import options_listed
from vlmdiff.batches.reading.layout.cells import holds_media, is_filled, unprinted
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

Counting = int | Literal["texts", "unclear"]
"""What answers that are whole numbers mean: places, with that of option A, or the options' own texts."""
_WHOLE = re.compile(r"([0-9]{1,2})(\.0)?")
_ROWS_THAT_SHOW = 4
"""From this many rows on, answers that are all among their options' texts are not there by chance."""


def listed_options(cells: Sequence[Any]) -> dict[str, Any]:
    """By letter, from a cell for each or one cell for all. A label before an option's text is taken off."""
    listed = _unpacked(cells[0]) if len(cells) == 1 else cells
    if len(listed) > len(ascii_uppercase):
        raise InputError(say("It has {count:,} options, and there are only 26 letters.", count=len(listed)))
    options = {key: text for key, text in zip(ascii_uppercase, listed, strict=False) if is_filled(text)}
    if any(isinstance(text, list | dict) and not holds_media(text) for text in options.values()):
        raise InputError(say("Its options cannot be read. Give them as a list of texts."))
    labels = {key: re.match(rf"\s*\(?{key}[.):：、]\s*(?=\S)", str(text)) for key, text in options.items()}
    if all(labels.values()):
        return {key: options[key][label.end() :] for key, label in labels.items() if label}
    return options


def _unpacked(cell: object) -> Sequence[Any]:
    match unprinted(cell):
        case {"text": list(texts)}:
            return texts
        case dict() as by_label:
            return [by_label[label] for label in sorted(by_label, key=lambda label: (len(label), label))]
        case list() as listed:
            return [one.get("text", one) if isinstance(one, dict) else one for one in listed]
        case str(text) if text.strip().lower() not in ("", "nan", "none", "null"):
            separated = (pieces for separator in "\n|;" if len(pieces := text.split(separator)) > 1)
            if found := list(options_listed(text).values()) or next(separated, []):
                return [one.strip() for one in found]
            raise InputError(
                say("Its options cannot be told apart in {text!r}. Put | between them.", text=text[:100])
            )
    return []


def counting(
    rows: Sequence[tuple[Any, dict[str, Any]]], answer_column: Sequence[str], option_columns: Sequence[str]
) -> Counting:
    """What the column as a whole shows."""
    wholes = [_WHOLE.fullmatch(str(answer).strip()) for answer, _ in rows]
    if not rows or not all(wholes):
        return "texts"
    places = [
        (int(whole[1]), len(options)) for whole, (_, options) in zip(wholes, rows, strict=True) if whole
    ]
    from_zero = all(place < count for place, count in places)
    from_one = all(0 < place <= count for place, count in places)
    could_be_texts = all(_with_text(str(answer), options) for answer, options in rows)
    is_named_so = re.search(r"(?i)idx|index", answer_column[0])
    is_number = all(type(answer) is int for answer, _ in rows) and len(option_columns) == 1
    if could_be_texts and not is_named_so and (len(rows) >= _ROWS_THAT_SHOW or not is_number):
        return (
            "unclear" if len(rows) < _ROWS_THAT_SHOW and from_zero and len(option_columns) == 1 else "texts"
        )
    if not from_zero and not from_one:
        return "texts"
    if from_zero != from_one:
        return 0 if from_zero else 1 if len(rows) > 1 else "unclear"
    if from_zero and (numbered := re.search(r"[01]$", option_columns[0].strip())) and len(option_columns) > 1:
        return int(numbered[0])
    # A list is counted from 0, but a long column that never says 0 is no evidence of that.
    return 0 if from_zero and len(option_columns) == 1 and len(rows) < 20 else "unclear"


def _with_text(answer: str, options: dict[str, Any]) -> list[str]:
    return [key for key, text in options.items() if str(text).strip().casefold() == answer.strip().casefold()]


def as_option(expected: object, options: dict[str, Any], first: Counting) -> object:
    """Its letter, with its text if it was given so."""
    if type(expected) not in (str, int, float):
        return expected
    given = str(expected).strip()
    whole, same = _WHOLE.fullmatch(given), _with_text(given, options)
    if whole and isinstance(first, int):
        if letter := dict(enumerate(options, first)).get(int(whole[1])):
            return letter
    elif (label := given.strip("().")) in options:
        return label
    elif len(same) == 1 and (first == "texts" or not whole):
        return [same[0], given]
    elif label.upper() in options and not same:
        return label.upper()
    elif not whole and not same:
        # Several letters, or a letter with its text. Anything else could never be chosen.
        if re.match(r"\(?[A-Z](?:[.):,;、 ]|[A-Z]*$)", given) or not given:
            return expected
        raise InputError(say("The answer {given!r} is none of its options.", given=given[:100]))
    elif same and not whole:
        return same
    raise InputError(
        say("It is not clear which option the answer {said!r} is. Give its letter.", said=given[:100])
    )


def accepted_answers(expected: object) -> tuple[str, ...]:
    """Any one of them counts. A list of numbers is one answer, such as a box."""
    match expected:
        case None | "" | []:
            return ()
        case str():  # MM-Vet joins answers with these marks.
            return tuple(one.replace("<AND>", " and ") for one in expected.split("<OR>"))
        case [{"role": _, "content": content}]:
            return accepted_answers(content)
        case [{"type": "text"}, *_]:
            return ("".join(str(part.get("text") or "") for part in expected if isinstance(part, dict)),)
        case [{"answer": _}, *_] if all(isinstance(one, dict) and "answer" in one for one in expected):
            return accepted_answers([str(one["answer"]) for one in expected if isinstance(one, dict)])
        case list() if all(isinstance(one, str) for one in expected):
            return tuple(dict.fromkeys(filter(str.strip, expected)))
    return (json.dumps(expected, ensure_ascii=False),)
