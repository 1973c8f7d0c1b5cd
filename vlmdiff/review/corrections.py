"""What a reviewer's correction changed in the answer that it started from."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from rapidfuzz.distance import Indel, Postfix, Prefix

from vlmdiff.review.blinding import LONGEST_ALIGNED, WORD
from vlmdiff.review.votes import Vote
from vlmdiff.schema.run import Run

_CONTEXT = 100
"""The most characters that are shown on each side of a change, within its own line and the next."""


@dataclass(frozen=True)
class Stretch:
    before: str
    after: str


@dataclass(frozen=True)
class Changes:
    columns: tuple[str, ...]
    """Those that gave the answer which the correction is compared with."""
    stretches: tuple[Stretch | None, ...]
    """None stands for unchanged text that is left out."""
    same: int
    """How many characters of the correction come before its first change."""


def changes_of(run: Run, vote: Vote) -> Changes:
    """A correction that began as no copy is compared with the answer that shares most of its words."""
    answers = [_words(run.answer(run.result(columns[0])).said) for columns in vote.shown]
    corrected, place = _words(vote.correction), vote.started_from
    if place is None:
        place = min(range(len(answers)), key=lambda at: len({*answers[at]} ^ {*corrected}))
    stretches = _stretches(answers[place], corrected)
    shown = (
        part
        for at, stretch in enumerate(stretches)
        for part in _shortened(stretch, is_first=at == 0, is_last=at == len(stretches) - 1)
    )
    same = sum(len(first.after) for first in stretches[:1] if first.before == first.after)
    return Changes(vote.shown[place], tuple(shown), same)


def _words(text: str) -> list[str]:
    return WORD.findall(text.replace("\r\n", "\n"))  # a browser's text box has no CR


def _stretches(old: list[str], new: list[str]) -> list[Stretch]:
    """A lone space between two changes joins them, so that a rewritten sentence reads as one."""
    aligned = [Stretch("".join(before), "".join(after)) for before, after in _aligned(old, new)]

    def is_changed(at: int) -> bool:
        one = aligned[at]
        return one.before != one.after or (one.before == " " and 0 < at < len(aligned) - 1)

    groups = ([aligned[at] for at in group] for _, group in groupby(range(len(aligned)), is_changed))
    return [Stretch("".join(s.before for s in group), "".join(s.after for s in group)) for group in groups]


def _aligned(old: list[str], new: list[str]) -> list[tuple[list[str], list[str]]]:
    if max(len(old), len(new)) <= LONGEST_ALIGNED:
        edits = Indel.opcodes(old, new)
        return [(old[e.src_start : e.src_end], new[e.dest_start : e.dest_end]) for e in edits]
    start = Prefix.similarity(old, new)
    end = Postfix.similarity(old[start:], new[start:])
    middle = old[start : len(old) - end], new[start : len(new) - end]
    return [(old[:start], new[:start]), middle, (old[len(old) - end :], new[len(new) - end :])]


def _shortened(stretch: Stretch, is_first: bool, is_last: bool) -> Iterator[Stretch | None]:
    text, lines = stretch.before, stretch.before.split("\n")
    head = "" if is_first else "\n".join(lines[:2])[:_CONTEXT]
    tail = "" if is_last else "\n".join(lines[-2:])[-_CONTEXT:]
    if text != stretch.after or len(text) <= len(head) + len(tail) + _CONTEXT:
        yield stretch
    else:
        yield from (Stretch(head, head), None, Stretch(tail, tail))
