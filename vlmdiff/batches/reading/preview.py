"""The first cases as they were understood, to show before a batch starts. This blocks."""

from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from vlmdiff.batches.cases import BadRow, LoadedCase, Source
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

SHOWN = 3


class Preview(NamedTuple):
    entries: list[LoadedCase | BadRow]
    notes: list[str]
    """What was assumed or left out so far, such as the columns that are not used."""
    source: Source
    """The same source, from its start."""


class Census(NamedTuple):
    cases: int
    bad_rows: list[BadRow]


def preview_of(source: Source) -> Preview:
    entries = list(islice(source.entries, SHOWN))
    of_cases = (note for entry in entries if isinstance(entry, LoadedCase) for note in entry.case.notes)
    notes = list(dict.fromkeys([*source.notes, *of_cases]))
    return Preview(entries, notes, replace(source, entries=chain(entries, source.entries)))


def census_of(source: Source, limits: Limits) -> Census:
    """It reads the source to its end, and so finds every image that is missing."""
    cases, bad_rows = 0, []
    for entry in source.entries:
        if isinstance(entry, BadRow):
            bad_rows.append(entry)
        else:
            cases += 1
        limits.enforce("cases", cases + len(bad_rows), source.name, say("cases or more"))
    return Census(cases, bad_rows)
