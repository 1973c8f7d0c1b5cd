"""A run as a reviewer may see it: nothing here depends on which engine is which."""

import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

from rapidfuzz.distance import Indel, Postfix, Prefix

from vlmdiff.inputs.conversation import Role, TextPart
from vlmdiff.inputs.media import MediaPart
from vlmdiff.review.votes import Shown
from vlmdiff.schema.run import Run
from vlmdiff.writing_systems import UNSPACED

# `\w` would leave out the vowel signs of Indic scripts.
_LETTER = rf"[^\s!-/:-@\[-`{{-~\u2010-\u205e\u3001-\u303f\uff01-\uff20{UNSPACED}]"
_THAI_SIGN = r"[\u0e31\u0e33-\u0e3a\u0e47-\u0e4e]"
WORD = re.compile(rf"[{UNSPACED}]{_THAI_SIGN}*|{_LETTER}+(?:[.,'’]{_LETTER}+)*|\s+|.")
LONGEST_ALIGNED = 20_000
"""Alignment needs quadratic memory. With more words, all but the common prefix and suffix is marked."""


@dataclass(frozen=True)
class Span:
    text: str
    differs: bool


@dataclass(frozen=True)
class Turn:
    role: Role
    parts: tuple[str | int, ...]
    """Text, or the number of an image."""


@dataclass(frozen=True)
class BlindRun:
    turns: tuple[Turn, ...]
    images: int
    answers: tuple[tuple[Span, ...], ...]
    own_histories: bool
    videos: frozenset[int] = frozenset()
    """The numbers of the images that are some frames of a video."""
    documents: frozenset[int] = frozenset()
    """The numbers of those that are shaped like a page."""


def by_answer(run: Run) -> Shown:
    """Equal answers are shown once: duplicates would split their votes, and look like a majority."""
    columns = defaultdict(list)
    for result in run.results:
        if result.has_answer:
            columns[run.answer(result).said].append(result.backend)
    return tuple(map(tuple, columns.values()))


def shuffled(run: Run) -> Shown:
    groups = list(by_answer(run))
    secrets.SystemRandom().shuffle(groups)
    return tuple(groups)


def blind(run: Run, shown: Shown) -> BlindRun:
    messages = run.request.conversation.messages
    images = len(list(run.request.conversation.media()))
    numbers = iter(range(1, images + 1))
    return BlindRun(
        turns=tuple(
            Turn(
                m.role,
                (
                    *(p.text if isinstance(p, TextPart) else next(numbers) for p in m.parts),
                    *map(str, m.tool_calls),
                ),
            )
            for m in messages
        ),
        images=images,
        answers=marked([run.answer(run.result(columns[0])).said for columns in shown]),
        videos=frozenset(
            n for n, part in enumerate(run.request.conversation.media(), 1) if part.type == "video"
        ),
        documents=frozenset(
            n for n, part in enumerate(run.request.conversation.media(), 1) if page_length(part) > 1
        ),
        own_histories=any(len(set(message.by_column.values())) > 1 for message in messages),
    )


def page_length(part: MediaPart) -> float:
    """Its height in widths, for a large upright image that is taller than wide. Otherwise 1."""
    if part.type != "image":
        return 1
    width, height = (part.height, part.width) if part.orientation > 4 else (part.width, part.height)
    return height / width if height > max(1.2 * width, 800) else 1


def marked(texts: Sequence[str]) -> tuple[tuple[Span, ...], ...]:
    """Mark each word that some other answer lacks. No answer is the baseline, so marks give none away."""
    words = [WORD.findall(text) for text in texts]
    differing: list[set[int]] = [set() for _ in texts]
    for a, b in combinations(range(len(texts)), 2):
        in_a, in_b = _differences(words[a], words[b])
        differing[a] |= in_a
        differing[b] |= in_b
    return tuple(_spans(each, indexes) for each, indexes in zip(words, differing, strict=True))


def _differences(a: list[str], b: list[str]) -> tuple[set[int], set[int]]:
    """Compare spaces only if the words are equal, or the alignment would match spaces instead of words."""
    at_a, at_b = ([i for i, word in enumerate(words) if not word.isspace()] for words in (a, b))
    in_a, in_b = _unmatched([a[i] for i in at_a], [b[i] for i in at_b])
    return ({at_a[i] for i in in_a}, {at_b[i] for i in in_b}) if in_a or in_b else _unmatched(a, b)


def _unmatched(a: list[str], b: list[str]) -> tuple[set[int], set[int]]:
    if max(len(a), len(b)) > LONGEST_ALIGNED:
        start = Prefix.similarity(a, b)
        end = Postfix.similarity(a[start:], b[start:])
        return set(range(start, len(a) - end)), set(range(start, len(b) - end))
    edits = Indel.editops(a, b)
    return {e.src_pos for e in edits if e.tag == "delete"}, {e.dest_pos for e in edits if e.tag == "insert"}


def _spans(words: list[str], differing: set[int]) -> tuple[Span, ...]:
    def differs(index: int) -> bool:
        return index in differing or (words[index] == " " and {index - 1, index + 1} <= differing)

    return tuple(
        Span("".join(words[index] for index in stretch), mark)
        for mark, stretch in groupby(range(len(words)), differs)
    )
