"""XLSX workbooks. openpyxl parses their XML with defusedxml."""

import warnings
from collections.abc import Collection, Iterator
from typing import IO, Any
from zipfile import ZipFile

import openpyxl
from defusedxml.ElementTree import iterparse
from openpyxl.worksheet.cell_range import CellRange

from vlmdiff.batches.reading.files.archives import open_archive
from vlmdiff.batches.reading.formats.number_formats import displayed_text
from vlmdiff.batches.reading.formats.tables import Header, Row, find_header, no_header, table_records
from vlmdiff.batches.reading.layout.cells import Record
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_PASTED = say("has no path. Pictures pasted into a sheet are not read: name their files")

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which are not used


def xlsx_records(
    file: IO[bytes], name: str, limits: Limits, mapped: Collection[str], notes: list[str]
) -> Iterator[tuple[int, Record | str]]:
    archive = open_archive(file, name, limits)
    pictures = any(member.startswith("xl/media/") for member in archive.namelist())
    try:
        # One view has each formula's last result; only the other shows that there is a formula.
        values, formulas = (openpyxl.load_workbook(file, read_only=True, data_only=d) for d in (True, False))
        visible = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
        headers = {
            title: h for title in visible if (h := find_header(_rows(values[title], formulas[title]), mapped))
        }
        if not headers:
            raise no_header(name)
        title = max(headers, key=lambda title: headers[title].known)
        alike = [other for other in headers if headers[other].known == headers[title].known]
        if len(alike) > 1:  # A check of one of them would pass on cases that it never saw.
            raise InputError(
                say(
                    "{name} has cases on {count} sheets ({sheets}). Put them on one, or hide the sheets "
                    "that are not wanted.",
                    name=name,
                    count=len(alike),
                    sheets=", ".join(alike[:5]),
                )
            )
        if sum(bool(header.known) for header in headers.values()) > 1:
            notes.append(
                say("Only the sheet {title!r} was read, of: {names}.", title=title, names=", ".join(headers))
            )
        merges = _merged_down(archive, values[title])
        rows = _filled_down(_rows(values[title], formulas[title]), merges, headers[title].row.number)
        if pictures:
            rows = (_needing_a_path(row, headers[title]) for row in rows)
        yield from table_records(rows, headers[title])
    except InputError:
        raise
    except Exception:  # openpyxl lets through whatever its XML, zip and number parsers raise
        raise InputError(
            say("{name} is not a workbook that can be read. Save it again as XLSX or CSV.", name=name)
        ) from None


def _rows(values: Any, formulas: Any) -> Iterator[Row]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs state them wrongly
    for number, (cells, written) in enumerate(zip(values.rows, formulas.rows, strict=True), 1):
        unreadable: dict[int, str] = {}
        for place, (cell, source) in enumerate(zip(cells, written, strict=True)):
            if cell.data_type == "e":
                unreadable[place] = say("shows the error {value}", value=cell.value)
            elif source.data_type == "f" and cell.value is None and cell.data_type == "n":
                unreadable[place] = say("is a formula with no saved result. Open the workbook and save it")
        yield Row(number, [displayed_text(cell) for cell in cells], unreadable=unreadable)


def _needing_a_path(row: Row, header: Header) -> Row:
    places = header.places("image")
    if row.blank or not places or any(cell.strip() for at, cell in enumerate(row.cells) if at in places):
        return row
    return row._replace(unreadable={places[0]: _PASTED} | (row.unreadable or {}))


def _merged_down(archive: ZipFile, sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row: the place and last row of each cell merged downwards. A read-only sheet lists none."""
    merges: dict[int, list[tuple[int, int]]] = {}
    with archive.open(sheet._worksheet_path) as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                area = CellRange(element.get("ref"))
                merges.setdefault(area.min_row, []).append((area.min_col - 1, area.max_row))
            element.clear()
    return merges


def _filled_down(rows: Iterator[Row], merges: dict[int, list[tuple[int, int]]], header: int) -> Iterator[Row]:
    """A merged cell holds its value in its first row only, and stands for every row that it spans."""
    carried: dict[int, tuple[str, int]] = {}
    for row in rows:
        carried = {place: held for place, held in carried.items() if row.number <= held[1]}
        cells = row.cells + [""] * (max(carried, default=-1) + 1 - len(row.cells))
        for place, (value, _) in () if row.blank else carried.items():
            cells[place] = value
        if row.number > header:
            starting = (one for one in merges.get(row.number, ()) if one[0] < len(cells))
            carried |= {place: (cells[place], last) for place, last in starting}
        yield row._replace(cells=cells)
