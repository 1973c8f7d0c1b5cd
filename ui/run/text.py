"""Text with its differences marked and its invisible characters shown."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markupsafe import Markup

from vlmdiff.diff.alignment import Change, changes, words

CaseResult = Literal["same", "extra", "missing"]

_SIGNS = {" ": "·", "\n": "↵", "\t": "→", "\r": "␍"}
# An answer must not make the reader's browser fetch or open anything.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["image", "link", "autolink"])


class Stretch(NamedTuple):
    text: str
    mark: CaseResult = "same"
    special: bool = False


def visible(text: str) -> str:
    return "".join(_SIGNS.get(letter) or _escaped(letter) for letter in text)


def _escaped(letter: str) -> str:
    hidden = unicodedata.category(letter)[0] in "CZ" or letter in _SIGNS.values()
    return f"\\u{{{ord(letter):x}}}" if hidden else letter


def walk(found: Sequence[Change], length: int) -> Iterator[tuple[CaseResult, slice]]:
    """The other side from start to end. Slices marked `missing` index the reference."""
    at = 0
    for change in found:
        yield "same", slice(at, change.candidate.start)
        yield "missing", change.reference
        yield "extra", change.candidate
        at = change.candidate.stop
    yield "same", slice(at, length)


def aligned_prompt(reference: str, prompt: str, specials: set[str]) -> list[Stretch]:
    expected, actual = words(reference, specials), words(prompt, specials)
    stretches = []
    for mark, part in walk(changes(expected, actual), len(actual)):
        plain: list[str] = []
        for word in [*(expected if mark == "missing" else actual)[part], None]:
            if word is not None and word not in specials:
                plain.append(word)
                continue
            if plain:
                stretches.append(Stretch(visible("".join(plain)).replace("↵", "↵\n"), mark))
                plain = []
            if word is not None:
                stretches.append(Stretch(visible(word), mark, special=True))
    return stretches


def marked_answer(reference: str, answer: str) -> list[Stretch]:
    actual = words(answer)
    parts = walk(changes(words(reference), actual), len(actual))
    return [
        Stretch("".join(actual[part]), mark) for mark, part in parts if mark != "missing" and actual[part]
    ]


def markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
