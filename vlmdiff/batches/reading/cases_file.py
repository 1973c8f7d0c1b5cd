"""One cases file, of whichever kind its content shows it to be."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import IO

from vlmdiff.batches.cases import BadRow, Case, LoadedCase, MissingImage, ReadingOptions
from vlmdiff.batches.reading.files.bundle import File
from vlmdiff.batches.reading.files.paths import MissingImageError
from vlmdiff.batches.reading.files.stems import Stems
from vlmdiff.batches.reading.files.text import open_text
from vlmdiff.batches.reading.formats import json_records
from vlmdiff.batches.reading.formats.delimited import csv_records
from vlmdiff.batches.reading.formats.pdf import Pages
from vlmdiff.batches.reading.layout import names
from vlmdiff.batches.reading.layout.cells import Record, TableRow, is_filled
from vlmdiff.batches.reading.layout.columns import SAY_WHICH, Survey
from vlmdiff.batches.reading.layout.dialects import ALSO_READ, opened, rewritten, roles_of
from vlmdiff.batches.reading.layout.nesting import holds_records, records_in
from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import ImageFinder, load_json, parse_body, printable
from vlmdiff.sentences import Sentence, joined, say

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", *_WORKBOOK_SUFFIXES, ".xls", ".ods", ".parquet")
_LARGEST_STRAY = 1_000_000
_SURVEYED, _SURVEYED_CHARACTERS = 1000, 20_000_000
"""Columns are judged by this many records, or by fewer that are this large."""
_MOST_KEPT, _LONGEST_KEPT = 20, 100
_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": say("an old or password-protected Excel file. Save it as a plain XLSX"),
    b"\x1f\x8b": say("gzipped. Unpack it first"),
    b"Rar!": say("a RAR archive. Use a zip"),
    b"7z\xbc\xaf": say("a 7z archive. Use a zip"),
    b"%PDF": say("a PDF, not a cases file"),
    b"\x89PNG": say("an image, not a cases file"),
    b"\xff\xd8\xff": say("an image, not a cases file"),
}


def is_about_something_else(file: File) -> bool:
    """One small JSON object that is no case, such as the metadata.json in an album's export."""
    if file.suffix != ".json" or file.size > _LARGEST_STRAY:
        return False
    with file.open() as stream, suppress(InputError):
        return not holds_records(load_json(stream.read()))
    return False


class CasesFile:
    def __init__(
        self, find_image: ImageFinder, options: ReadingOptions, limits: Limits, stems: Stems | None = None
    ) -> None:
        self.find_image, self.options, self.limits = find_image, options, limits
        self._stems, self._mapped = stems or Stems(), names.parse_map(options.map)
        self._survey = Survey([], {}, find_image, self._stems)

    def entries(self, file: File, notes: list[str], columns: dict[str, str]) -> Iterator[LoadedCase | BadRow]:
        records = ((place, opened(record)) for place, record in self._records(file, notes))
        first, size = [], 0
        for place, record in records:
            first.append((place, record))
            if len(first) == _SURVEYED or (size := size + len(str(record))) > _SURVEYED_CHARACTERS:
                break
        surveyed = [record for _, record in first if isinstance(record, dict)]
        columns |= {printable(key): "other" for record in surveyed for key in record}
        self._survey = Survey(surveyed, self._mapped, self.find_image, self._stems)
        if surveyed:
            notes += self._describe(surveyed[0], columns)
        for place, record in chain(first, records):
            yield (
                BadRow(place, printable(str(record)))
                if isinstance(record, InputError)
                else self.case(place, record)
            )

    def _describe(self, record: Record, columns: dict[str, str]) -> list[str]:
        """Fill in each column's role, and return what there is to remark on them."""
        roles = self._survey.mapped
        with suppress(InputError):  # Each row then says what is unclear.
            roles = roles_of(record, self._survey)
        columns |= {
            printable(column): role for role, some in roles.items() for column in some if role != "id"
        }
        columns |= {printable(c): "id" for c in roles.get("id", ()) if columns.get(printable(c)) == "other"}
        sent = ALSO_READ if isinstance(record, TableRow) else {*ALSO_READ, *SETTINGS, *EXTRAS, "model"}
        columns |= {name: "request" for name in sent if columns.get(name) == "other"}
        notes = list(self._survey.notes)
        unused = [name for name, role in columns.items() if role == "other"]
        if isinstance(record, TableRow) and roles:
            notes += [say("Columns that are not sent: {names}.", names=", ".join(unused)[:300])] * bool(
                unused
            )
            if not roles.get("image") and "video" not in record:
                notes.append(say("There is no image column, so every case is text alone."))
        if unused and roles.get("prompt") and "expected" not in roles:
            notes.append(joined([say("No column is taken for the expected answer."), SAY_WHICH]))
        return notes

    def _records(self, file: File, notes: list[str]) -> Iterator[tuple[str, object]]:
        """Each with its place. One that cannot be read is an InputError."""
        named = [column for some in self._mapped.values() for listed in some for column in listed.split(",")]
        with file.open() as stream:
            head = stream.read(8)
            # A zip is known by its end too, so a workbook with a damaged start is not taken for text.
            is_zip = head.startswith(b"PK\3\4") or (
                file.suffix in _WORKBOOK_SUFFIXES and zipfile.is_zipfile(stream)
            )
            stream.seek(0)
            if kind := next((kind for start, kind in _OTHER_KINDS.items() if head.startswith(start)), None):
                raise InputError(say("{name} is {kind}.", name=file.name, kind=kind))
            if head.startswith(b"PAR1"):
                from vlmdiff.batches.reading.formats.parquet import parquet_records  # slow to import

                for number, row in parquet_records(stream, file.name, self.limits):
                    yield from self._inside(say("row {number}", number=number), row)
            elif is_zip:
                from vlmdiff.batches.reading.formats.workbook import xlsx_records

                yield from _placed(
                    say("row {number}"), xlsx_records(stream, file.name, self.limits, named, notes)
                )
            else:
                try:
                    yield from self._text(
                        open_text(stream, file.name, self.options.encoding, notes), file, named
                    )
                except UnicodeError:
                    raise InputError(
                        say("{name} is cut short, or mixes encodings. Save it as UTF-8.", name=file.name)
                    ) from None

    def _text(self, text: IO[str], file: File, named: list[str]) -> Iterator[tuple[str, object]]:
        start = text.read(1000).lstrip()
        text.seek(0)
        if file.suffix not in JSON_SUFFIXES and not start.removeprefix("[").lstrip().startswith("{"):
            yield from (
                _placed(say("line {number}"), csv_records(text, file.name, self.limits, named))
                if start
                else ()
            )
            return
        for line, record in json_records.records(text, self.limits):
            if not json_records.is_blank(record):
                try:
                    yield from self._inside(
                        say("line {number}", number=line), json_records.decode(record, line)
                    )
                except InputError as error:
                    yield say("line {number}", number=line), error

    def _inside(self, place: str, value: object) -> Iterator[tuple[str, object]]:
        for number, record in enumerate(records_in(value, self._mapped), 1):
            yield (
                place if record is value else say("{place}, record {number}", place=place, number=number),
                record,
            )

    def case(self, place: str, record: object) -> LoadedCase | BadRow:
        """It is known by its dataset's own index, or else by its place."""
        name = self._index_of(record)
        try:
            body, accepted, others = rewritten(record, self._survey, self.options)
            pages = Pages(self.find_image, self.limits)
            pages.expand(body)
            parsed = parse_body(body, self.limits, pages.find)
            kept = _kept(
                {key: cell for key, cell in others.items() if key in parsed.unused or key not in body}
            )
            kept = {key: cell for key, cell in kept.items() if (key, cell) != ("id", name)}
            fields = {"conversation": parsed.conversation, "notes": (*parsed.notes, *pages.notes)}
            fields |= {"expected": next(iter(accepted), None), "also_accepted": accepted[1:]}
            rest = {
                "label": name or place,
                "decoding": self.options.applied_to(parsed.decoding),
                "columns": kept,
            }
            return LoadedCase(Case.parse(fields | rest, say("The case")), parsed.blobs)
        except InputError as error:
            kind = MissingImage if isinstance(error, MissingImageError) else BadRow
            return kind(
                say("{name} ({place})", name=name, place=place) if name else place, printable(str(error))
            )

    def _index_of(self, record: object) -> str:
        cells = record if isinstance(record, dict) else {}
        columns = self._survey.mapped.get("id", names.by_name(cells).get("id", []))
        found = (cells[column] for column in columns if type(cells.get(column)) in (str, int))
        return printable(str(next(found, "")).strip()[:200])


def _placed(place: Sentence, records: Iterator[tuple[int, Record | str]]) -> Iterator[tuple[str, object]]:
    return (
        (place.format(number=number), InputError(one) if isinstance(one, str) else one)
        for number, one in records
    )


def _kept(others: Record) -> dict[str, str]:
    """The short cells, and those one level down, such as metadata.category."""
    inner = {
        f"{key}.{name}": one
        for key, cell in others.items()
        if isinstance(cell, dict)
        for name, one in cell.items()
    }
    kept: dict[str, str] = {}
    for name, cell in (others | inner).items():
        parts = cell if isinstance(cell, list) and len(cell) < 10 else [cell]
        if is_filled(cell) and all(type(part) in (str, int, float, bool) for part in parts):
            text = ", ".join(map(str, parts)).strip()
            if len(text) <= _LONGEST_KEPT and len(name) <= _LONGEST_KEPT and len(kept) < _MOST_KEPT:
                kept[printable(name).strip().replace("=", " ")] = printable(text)
    return kept
