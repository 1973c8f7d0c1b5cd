"""One cases file, of whichever kind its content shows it to be."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from vlmdiff.batches.cases import BadRow, Case, LoadedCase, ReadingOptions
from vlmdiff.batches.reading.files.bundle import File
from vlmdiff.batches.reading.files.text import open_text
from vlmdiff.batches.reading.formats import json_records
from vlmdiff.batches.reading.formats.columns import Columns
from vlmdiff.batches.reading.formats.delimited import csv_records
from vlmdiff.batches.reading.formats.dialects import body_and_answers
from vlmdiff.batches.reading.formats.pdf import Pages
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import ImageFinder, load_json, parse_body, printable

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_LARGEST_STRAY = 1_000_000
_OTHER_KINDS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as a plain XLSX",
    b"\x1f\x8b": "gzipped. Unpack it first",
    b"Rar!": "a RAR archive. Use a zip",
    b"7z\xbc\xaf": "a 7z archive. Use a zip",
    b"%PDF": "a PDF, not a cases file",
    b"\x89PNG": "an image, not a cases file",
    b"\xff\xd8\xff": "an image, not a cases file",
}


def is_about_something_else(file: File) -> bool:
    """One small JSON object that is no case, such as the metadata.json in an album's export."""
    if file.suffix != ".json" or file.size > _LARGEST_STRAY:
        return False
    with file.open() as stream, suppress(InputError):
        found = load_json(stream.read())
        keys = set(found) & {"messages", "conversations", "body"} if isinstance(found, dict) else True
        return not (keys or Columns.of(list(found)).places.keys() & {"prompt", "image"})
    return False


class CasesFile:
    def __init__(self, find_image: ImageFinder, options: ReadingOptions, limits: Limits) -> None:
        self.find_image, self.options, self.limits = find_image, options, limits

    def entries(self, file: File, notes: list[str]) -> Iterator[LoadedCase | BadRow]:
        with file.open() as stream:
            head = stream.read(8)
            stream.seek(0)
            if kind := next((kind for start, kind in _OTHER_KINDS.items() if head.startswith(start)), None):
                raise InputError(f"{file.name} is {kind}.")
            if head.startswith(b"PAR1"):
                from vlmdiff.batches.reading.formats.parquet import parquet_records  # slow to import

                yield from self._table("row", parquet_records(stream, file.name, self.limits))
                return
            if head.startswith(b"PK\3\4"):
                from vlmdiff.batches.reading.formats.workbook import xlsx_records

                yield from self._table("row", xlsx_records(stream, file.name, self.limits, notes))
                return
            try:
                yield from self._text(open_text(stream, file.name, self.options.encoding, notes), file, notes)
            except UnicodeError:
                raise InputError(f"{file.name} is cut short, or mixes encodings. Save it as UTF-8.") from None

    def _text(self, text: IO[str], file: File, notes: list[str]) -> Iterator[LoadedCase | BadRow]:
        start = text.read(1000).lstrip()
        text.seek(0)
        if file.suffix not in JSON_SUFFIXES and not start.removeprefix("[").lstrip().startswith("{"):
            yield from self._table(
                "line", csv_records(text, file.name, self.limits, notes) if start else iter(())
            )
            return
        for line, record in json_records.records(text, self.limits):
            if not json_records.is_blank(record):
                try:
                    yield self.case(f"line {line}", json_records.decode(record, line))
                except InputError as error:
                    yield BadRow(f"line {line}", printable(str(error)))

    def _table(self, unit: str, records: Iterator[tuple[int, object]]) -> Iterator[LoadedCase | BadRow]:
        for number, record in records:
            label = f"{unit} {number}"
            yield BadRow(label, printable(record)) if isinstance(record, str) else self.case(label, record)

    def case(self, label: str, record: object) -> LoadedCase | BadRow:
        try:
            body, answers = body_and_answers(record, self.options)
            pages = Pages(self.find_image, self.limits)
            pages.expand(body)
            parsed = parse_body(body, self.limits, pages.find)
            fields = {"conversation": parsed.conversation, "notes": (*parsed.notes, *pages.notes)}
            fields |= {"expected": next(iter(answers), None), "also_accepted": answers[1:]}
            decoding = self.options.applied_to(parsed.decoding)
            return LoadedCase(
                Case.parse(fields | {"label": label, "decoding": decoding}, "The case"), parsed.blobs
            )
        except InputError as error:
            return BadRow(label, printable(str(error)))
