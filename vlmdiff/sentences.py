"""English that remembers its message and values, so that a page can put it into another language.

A value is kept as the text that it became. So a sentence holds nothing that its English does not show.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

PLACEHOLDER = re.compile(r"\{(?P<name>[a-z_]\w*)(?P<quoted>!r)?(?::(?P<spec>[^{}\s]+))?\}")
_DEEPEST, _MOST_GROWTH = 50, 20
"""For a stored sentence: how deep its values nest, and how many times its own size its text is."""


class Sentence(str):
    """Made by `say` or `joined`. It can be a clause or a name too."""

    message: str
    """The key of its translation."""
    values: dict[str, str] | list[str]
    """By placeholder. A list is joined, with `message` between its items."""

    def __str__(self) -> str:
        """So that `str(error)` is still the sentence that was raised."""
        return self

    def format(self, /, **values: object) -> "Sentence":  # type: ignore[override]
        """Fills the placeholders that `say` was given no value for, at any depth."""
        known = _changed(self.values, lambda one: one.format(**values) if isinstance(one, Sentence) else one)
        return _made(self.message, _texts(self.message, values) | known if isinstance(known, dict) else known)


def say(message: str, /, **values: object) -> Sentence:
    """`message` is a literal with named placeholders, such as `{count:,}`. Other braces are plain text."""
    return _made(message, _texts(message, values))


def joined(parts: Iterable[str | None], between: str = " ") -> Sentence:
    """Sentences, or with `between` the items of a list. Empty ones are left out."""
    return _made(between, [part for part in parts if part])


def listed(items: Sequence[str], before_last: str = " and ") -> Sentence:
    """As in "a, b and c"."""
    return joined([joined(items[:-1], ", "), *items[-1:]], before_last)


def edited(text: str, change: Callable[[str], str]) -> str:
    """`change(text)`. It stays a sentence if changing each of its values has the same result."""
    changed = change(text)
    if changed == text:
        return text
    if not isinstance(text, Sentence):
        return changed
    by_value = _made(text.message, _changed(text.values, lambda value: edited(value, change)))
    return by_value if by_value == changed else changed


def pieces(message: str, values: dict[str, str] | list[str]) -> Iterator[str]:
    """The message's own words and its values by turns, starting with words."""
    if isinstance(values, list):
        for index, value in enumerate(values):
            yield from (message if index else "", value)
        return
    start = 0
    for found in PLACEHOLDER.finditer(message):
        if found["name"] in values:
            yield from (message[start : found.start()], values[found["name"]])
            start = found.end()
    yield message[start:]


def to_stored(text: str) -> Any:
    """As JSON data."""
    if not isinstance(text, Sentence):
        return text
    return {"message": text.message, "values": _changed(text.values, to_stored)}


def from_stored(data: Any, depth: int = 0) -> str:
    """It can come from an imported file, so no format of its own is applied, and its size is bounded."""
    if isinstance(data, str):
        return data
    message, values = (data.get("message"), data.get("values", {})) if isinstance(data, dict) else (None, {})
    if not isinstance(message, str) or not isinstance(values, dict | list) or depth > _DEEPEST:
        raise ValueError(say("must be text"))
    if isinstance(values, dict):
        specs = {name: spec for name, _, spec in PLACEHOLDER.findall(message)}
        values = {name: _of_number(value, specs[name]) for name, value in values.items() if name in specs}
    values = _changed(values, lambda value: from_stored(value, depth + 1))
    if sum(map(len, pieces(message, values))) > _MOST_GROWTH * len(str(data)):
        raise ValueError(say("must be text"))
    return _made(message, values)


def _of_number(value: Any, spec: str) -> Any:
    """One release stored whole numbers as they were given."""
    return format(value, spec if spec in (",", "+,") else "") if isinstance(value, int) else value


def _texts(message: str, values: Mapping[str, object]) -> dict[str, str]:
    return {
        name: format(repr(values[name]) if quoted else values[name], spec)
        for name, quoted, spec in PLACEHOLDER.findall(message)
        if name in values
    }


def _changed(values: dict[str, Any] | list[Any], change: Callable[[Any], Any]) -> dict[str, Any] | list[Any]:
    if isinstance(values, list):
        return [change(value) for value in values]
    return {name: change(value) for name, value in values.items()}


def _made(message: str, values: dict[str, str] | list[str]) -> Sentence:
    sentence = Sentence("".join(pieces(message, values)))
    sentence.message, sentence.values = message, values
    return sentence
