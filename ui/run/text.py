"""Text with its differences marked and its invisible characters shown."""

import html
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markupsafe import Markup

from vlmdiff.diff.alignment import Change, changes, words

Difference = Literal["same", "extra", "missing"]

_ANSWERS_KEPT = 16
"""A run is drawn again at each step of its diagnosis, with the same answers."""
_SIGNS = {" ": "·", "\n": "↵", "\t": "→", "\r": "␍"}
# An answer must not make the reader's browser fetch or open anything.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["image", "link", "autolink"])


class Segment(NamedTuple):
    text: str
    mark: Difference = "same"
    special: bool = False


def visible(text: str) -> str:
    return "".join(_SIGNS.get(letter) or _escaped(letter) for letter in text)


def _escaped(letter: str) -> str:
    hidden = unicodedata.category(letter)[0] in "CZ" or letter in _SIGNS.values()
    return f"\\u{{{ord(letter):x}}}" if hidden else letter


def walk(found: Sequence[Change], length: int) -> Iterator[tuple[Difference, slice]]:
    """Slices that cover the candidate in order. Those marked `missing` index the reference instead."""
    at = 0
    for change in found:
        yield "same", slice(at, change.candidate.start)
        yield "missing", change.reference
        yield "extra", change.candidate
        at = change.candidate.stop
    yield "same", slice(at, length)


def aligned_prompt(reference: str, prompt: str, specials: set[str]) -> list[Segment]:
    expected, actual = words(reference, specials), words(prompt, specials)
    segments = []
    for mark, part in walk(changes(expected, actual), len(actual)):
        for special, group in groupby(
            (expected if mark == "missing" else actual)[part], specials.__contains__
        ):
            if special:
                segments += [Segment(visible(word), mark, special=True) for word in group]
            else:
                segments.append(Segment(visible("".join(group)).replace("↵", "↵\n"), mark))
    return segments


@lru_cache(_ANSWERS_KEPT)
def marked_answer(reference: str, answer: str) -> Markup:
    """With <mark> around what the reference does not have."""
    actual = words(answer)
    parts = walk(changes(words(reference), actual), len(actual))
    texts = ((mark, html.escape("".join(actual[part]))) for mark, part in parts if mark != "missing")
    return Markup(
        "".join(f"<mark>{text}</mark>" if text and mark == "extra" else text for mark, text in texts)
    )


@lru_cache(_ANSWERS_KEPT)
def markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
