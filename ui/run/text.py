"""Text with its differences marked and its invisible characters shown."""

import html
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markupsafe import Markup

from vlmdiff.diff.alignment import Change, changes, words

Difference = Literal["same", "extra", "missing"]

_ANSWERS_KEPT = 16
"""A run is drawn again at each step of its diagnosis, with the same answers."""
_ANCHOR = "<span data-parted></span>"
_WHOLE: list[tuple[Difference, slice]] = [("same", slice(None))]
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
def marked_answer(reference: str, answer: str, parted: int | None = None, spaces: bool = False) -> Markup:
    """With <mark> around what the reference does not have, and an anchor at the character `parted`."""
    actual, pieces, at = words(answer), [], 0

    def shown(text: str) -> str:
        if not spaces:
            return html.escape(text)
        return html.escape(visible(text)).replace("·", "·<wbr>").replace("↵", "↵\n")

    for mark, part in walk(changes(words(reference), actual), len(actual)) if reference != answer else _WHOLE:
        if mark == "missing" or not (text := "".join(actual[part])):
            continue
        piece = shown(text)
        if parted is not None and at <= parted < at + len(text):
            piece = shown(text[: parted - at]) + _ANCHOR + shown(text[parted - at :])
        pieces.append(f"<mark>{piece}</mark>" if mark == "extra" else piece)
        at += len(text)
    return Markup("".join(pieces) + _ANCHOR * (parted == len(answer)))


def shown_as(form: str) -> Callable[..., Markup]:
    """Like `marked_answer`, for the form of text that the reader chose."""
    if form == "markdown":
        return lambda _reference, text, _parted=None: Markup('<div class="run-markdown">{}</div>').format(
            markdown(text)
        )
    return partial(marked_answer, spaces=form == "spaces")


@lru_cache(_ANSWERS_KEPT)
def markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))
