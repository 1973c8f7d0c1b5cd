"""Finding a table's header, and turning the rows under it into records."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from vlmdiff.batches.reading.files.text import NOT_IN_THE_ENCODING, UNDECODED
from vlmdiff.batches.reading.layout import names
from vlmdiff.batches.reading.layout.cells import Record, TableRow, Unreadable, holds_media, is_a_question
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

HEADER_WITHIN = 30
"""The header must be within this many rows, since titles and remarks may come first."""


class Row(NamedTuple):
    number: int
    cells: list[str]
    problem: str | None = None
    unreadable: dict[int, str] | None = None
    """By column index: why a cell has no usable value."""

    @property
    def blank(self) -> bool:
        return not (
            self.problem or self.unreadable or any(cell.strip(" \t\n\x1a\xa0") for cell in self.cells)
        )


class Header(NamedTuple):
    row: Row
    known: int
    """How many roles its names suggest, and how many of its columns --map names."""

    def places(self, role: str) -> list[int]:
        return [self.row.cells.index(name) for name in names.by_name(self.row.cells).get(role, ())]


def find_header(rows: Iterable[Row], mapped: Collection[str] = ()) -> Header | None:
    """The row with the most known names. With none, the first row of names above rows as wide as it."""
    filled = list(islice((row for row in rows if not row.blank), HEADER_WITHIN))
    wanted, named = {name.casefold() for name in mapped}, []
    for row in filled:
        if any(map(holds_media, row.cells)):
            break
        roles, given = names.by_name(row.cells), sum(cell.strip().casefold() in wanted for cell in row.cells)
        if given or roles.keys() & {"prompt", "image"}:
            named.append(Header(row, len(roles) + given))
    if named:
        return max(named, key=lambda header: header.known)
    for row, below in pairwise(filled):
        cells = [cell for cell in row.cells if cell.strip()]
        are_names = all(len(c) < 50 and not holds_media(c) and not is_a_question(c) for c in cells)
        are_names = are_names and "".join(cells).isprintable() and any(len(cell) > 1 for cell in cells)
        if not are_names and len(cells) > 1:
            return None
        if len(cells) > 1 and len(cells) >= sum(bool(cell.strip()) for cell in below.cells) > 1:
            return Header(row, 0)
    return None


def no_header(name: str) -> InputError:
    return InputError(
        say(
            "{name} has no header row. Name its columns image and prompt, and optionally system and "
            "expected.",
            name=name,
        )
    )


def table_records(rows: Iterable[Row], header: Header) -> Iterator[tuple[int, Record | str]]:
    """Each row's record, or what is wrong with the row."""
    for role in ("prompt", "system", "expected"):
        if len(places := header.places(role)) > 1 and header.known == len(names.by_name(header.row.cells)):
            raise InputError(
                say("There are {places} {role} columns. Rename all but one.", places=len(places), role=role)
            )
    headings, seen = {}, Counter[str]()
    for place, heading in enumerate(map(str.strip, header.row.cells)):
        if heading:
            headings[place] = heading + " " * seen[heading]  # Two columns of one name stay two.
            seen[heading] += 1
    for row in rows:
        if row.number > header.row.number and not row.blank and row.cells != header.row.cells:
            cells = dict(enumerate(row.cells)) | {
                at: Unreadable(why) for at, why in (row.unreadable or {}).items()
            }
            record = TableRow({heading: cells.get(place, "") for place, heading in headings.items()})
            yield row.number, _problem(row, max(headings) + 1) or record


def _problem(row: Row, width: int) -> str | None:
    if any(cell.strip() for cell in row.cells[width:]):
        return say(
            "It has more cells than the header. In a CSV, put quotes around text that has the separator."
        )
    return NOT_IN_THE_ENCODING if any(map(UNDECODED.search, row.cells)) else row.problem
