"""Cutting JSON Lines, or a JSON list of any length, into the text of each record.

ijson stops at the first syntax error, whereas here a broken record is one bad row and the rest are read.
"""

import json
import re
from collections.abc import Iterator
from typing import IO

from vlmdiff.batches.reading.files.text import NOT_IN_THE_ENCODING, UNDECODED
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.mistakes import syntax_mistake
from vlmdiff.sentences import joined, say

_CHUNK = _HEAD = 1 << 16
_STRUCTURE = re.compile(r'\\[^\n]|["\[\]{}\n]')
_BETWEEN_RECORDS = " \t\n,[]\ufeff\x1a"
_MULTILINE = re.compile(r'(?:\s*+(?://|#|```).*+)*+\s*(\[|\{\s*\n\s*"|\{[^\n]*[,\[{]\s*\n\s+\S)')
"""The start of a list, or of an object that goes on, indented, past its first line."""


def records(text: IO[str], limits: Limits) -> Iterator[tuple[int, str]]:
    """Yield each record's first line number and its text."""
    multiline = _MULTILINE.match(text.read(_HEAD))
    text.seek(0)
    yield from _objects(text, limits) if multiline else enumerate(lines(text, limits), 1)


def lines(text: IO[str], limits: Limits) -> Iterator[str]:
    most = int(limits.case_megabytes * 1e6)
    for number, line in enumerate(iter(lambda: text.readline(most + 1000), ""), 1):
        limits.enforce(
            "case_megabytes", len(line) / 1e6, say("Line {number}", number=number), say("MB or more")
        )
        yield line


def is_blank(record: str) -> bool:
    """Comments and Markdown code fences count as blank too."""
    rest = record.strip(_BETWEEN_RECORDS).strip()
    return not rest or rest.startswith(("//", "#", "```"))


def decode(record: str, line: int) -> object:
    if UNDECODED.search(record):
        raise InputError(NOT_IN_THE_ENCODING)
    try:
        return json.loads(record.lstrip("\ufeff").rstrip().removesuffix(","))
    except json.JSONDecodeError as error:
        said = say("It is not valid JSON: {mistake}.", mistake=syntax_mistake(error, line))
        hint = say("Double each backslash in a Windows path.") if "escape" in error.msg else ""
        raise InputError(joined([said, hint])) from None
    except (RecursionError, ValueError):
        raise InputError(say("It is nested too deeply or holds a number too long to read.")) from None


def _objects(text: IO[str], limits: Limits) -> Iterator[tuple[int, str]]:
    """Only braces and quotes are followed, so that a mistake inside one record spares the rest."""
    line = first_line = 1
    depth, quoted, held = 0, False, ""
    for chunk in _chunks(text):
        start = 0
        for token in _STRUCTURE.finditer(chunk):
            char, cut = token[0], None
            if char == "\n":
                line, quoted = line + 1, False
                cut = None if depth else token.end()
            elif char == '"':
                quoted = not quoted
            elif char == "{" and not quoted:
                cut = None if depth else token.start()
                depth += 1
            elif char == "}" and depth and not quoted:
                depth -= 1
                cut = None if depth else token.end()
            if cut is not None:
                yield first_line, held + chunk[start:cut]
                first_line, held, start = line, "", cut
        held += chunk[start:]
        limits.enforce(
            "case_megabytes",
            len(held) / 1e6,
            say("The record at line {first_line}", first_line=first_line),
            say("MB or more"),
        )
    yield first_line, held


def _chunks(text: IO[str]) -> Iterator[str]:
    """No chunk ends between a backslash and what it escapes."""
    while chunk := text.read(_CHUNK):
        backslashes = len(chunk) - len(chunk.rstrip("\\"))
        yield chunk + text.read(backslashes % 2)
