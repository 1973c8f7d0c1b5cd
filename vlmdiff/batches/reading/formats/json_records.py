"""Cutting JSON Lines, or a JSON list of any length, into the text of each record.

ijson stops at the first syntax error, whereas here a broken record is one bad row and the rest are read.
"""

import json
import re
from collections.abc import Iterator
from typing import IO

from vlmdiff.batches.reading.files.text import UNDECODED
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits

_CHUNK = _GLANCE = 1 << 16
_STRUCTURE = re.compile(r'\\[^\n]|["\[\]{}\n]')
_BETWEEN_RECORDS = " \t\n,[]\ufeff\x1a"
_SPREAD_OUT = re.compile(r'(?:\s*+(?://|#|```).*+)*+\s*(\[|\{\s*\n\s*"|\{[^\n]*[,\[{]\s*\n\s+\S)')
"""The start of a list, or of an object that goes on, indented, past its first line."""


def records(text: IO[str], limits: Limits) -> Iterator[tuple[int, str]]:
    """Each with the line that it starts on."""
    spread_out = _SPREAD_OUT.match(text.read(_GLANCE))
    text.seek(0)
    yield from _objects(text, limits) if spread_out else enumerate(lines(text, limits), 1)


def lines(text: IO[str], limits: Limits) -> Iterator[str]:
    most = int(limits.case_megabytes * 1e6)
    for number, line in enumerate(iter(lambda: text.readline(most + 1000), ""), 1):
        limits.enforce("case_megabytes", len(line) / 1e6, f"Line {number}", "MB or more")
        yield line


def is_blank(record: str) -> bool:
    """Or a comment, or the fence around text copied from a chat."""
    rest = record.strip(_BETWEEN_RECORDS).strip()
    return not rest or rest.startswith(("//", "#", "```"))


def decode(record: str, line: int) -> object:
    if UNDECODED.search(record):
        raise InputError("It has bytes that are not valid in the file's encoding.")
    try:
        return json.loads(record.lstrip("\ufeff").rstrip().removesuffix(","))
    except json.JSONDecodeError as error:
        hint = " Double each backslash in a Windows path." if "escape" in error.msg else ""
        where = f"line {line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"It is not valid JSON: {error.msg} ({where}).{hint}") from None
    except (RecursionError, ValueError):
        raise InputError("It is nested too deeply or holds a number too long to read.") from None


def _objects(text: IO[str], limits: Limits) -> Iterator[tuple[int, str]]:
    """Only braces and quotes are followed, so that a mistake inside one record spares the rest."""
    line = first_line = 1
    depth, quoted, held = 0, False, ""
    for chunk in _chunks(text):
        start = 0
        for mark in _STRUCTURE.finditer(chunk):
            sign, cut = mark[0], None
            if sign == "\n":
                line, quoted = line + 1, False
                cut = None if depth else mark.end()
            elif sign == '"':
                quoted = not quoted
            elif sign == "{" and not quoted:
                cut = None if depth else mark.start()
                depth += 1
            elif sign == "}" and depth and not quoted:
                depth -= 1
                cut = None if depth else mark.end()
            if cut is not None:
                yield first_line, held + chunk[start:cut]
                first_line, held, start = line, "", cut
        held += chunk[start:]
        limits.enforce("case_megabytes", len(held) / 1e6, f"The record at line {first_line}", "MB or more")
    yield first_line, held


def _chunks(text: IO[str]) -> Iterator[str]:
    """None ends between a backslash and what it escapes."""
    while chunk := text.read(_CHUNK):
        backslashes = len(chunk) - len(chunk.rstrip("\\"))
        yield chunk + text.read(backslashes % 2)
