"""CSV and TSV, split at whichever separator gives a header.

csv.Sniffer and CleverCSV find no separator in a short table that has a title above its header.
"""

import csv
from collections import deque
from collections.abc import Collection, Iterator
from functools import partial
from typing import IO

from vlmdiff.batches.reading.formats.json_records import lines
from vlmdiff.batches.reading.formats.shared_images import with_shared_images
from vlmdiff.batches.reading.formats.tables import Header, Row, find_header, no_header, table_records
from vlmdiff.batches.reading.layout.cells import Record
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_SEPARATORS = ",;\t|"


def csv_records(
    text: IO[str], name: str, limits: Limits, mapped: Collection[str]
) -> Iterator[tuple[int, Record | str]]:
    csv.field_size_limit(int(limits.case_megabytes * 1e6))  # a cell may hold a whole image

    def rows(separator: str, padded: bool = False) -> Iterator[Row]:
        text.seek(0)
        return _rows(lines(text, limits), separator, padded)

    headers = {
        separator: found for separator in _SEPARATORS if (found := find_header(rows(separator), mapped))
    }
    if not headers:
        raise no_header(name)
    separator = max(
        headers, key=lambda separator: (headers[separator].known, len(headers[separator].row.cells))
    )
    header: Header = headers[separator]
    padded = any(cell.startswith(" ") for cell in header.row.cells[1:])  # typed as "image, prompt"
    yield from table_records(with_shared_images(partial(rows, separator, padded), header), header)


def _rows(source: Iterator[str], separator: str, padded: bool) -> Iterator[Row]:
    """A row with broken quotes costs only its first line: those that it swallowed are read again."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=padded, strict=True):
                yield Row(number, [] if cells == ["```"] else cells)  # the fence around text from a chat
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield Row(number, [], say('Its quotes do not pair up. Write a quote inside quoted text as "".'))
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()
