"""The answers that a record accepts."""

import ast
import json
import re
from contextlib import suppress

from vlmdiff.errors import InputError

_LONGEST_LIST = 100_000


def unprinted(cell: object) -> object:
    """A list of texts as Python or JSON prints it, which is how a table holds one."""
    if isinstance(cell, str) and cell.startswith("[") and len(cell) < _LONGEST_LIST:
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(found := read(cell), list) and all(isinstance(one, str) for one in found):
                    return found
    return cell


def as_option(expected: object, options: dict[str, object], by_index: bool) -> object:
    """Its letter, with its text if it was given so. `by_index` is for a list, counted from 0."""
    if type(expected) not in (str, int, float) or (given := str(expected).strip()) in options:
        return expected
    same = [letter for letter, text in options.items() if str(text).strip().casefold() == given.casefold()]
    whole = re.fullmatch(r"([0-9]{1,2})(\.0)?", given)
    indexed = dict(enumerate(options)).get(int(whole[1])) if whole and by_index else None
    if indexed and (type(expected) is int or same in ([], [indexed])):
        return indexed
    if len(same) == 1 and not indexed:
        return [same[0], given]
    if given.upper() in options and not same:
        return given.upper()
    if whole or same:
        raise InputError(f"It is not clear which option the answer {given[:100]!r} is. Give its letter.")
    return expected


def accepted_answers(expected: object) -> tuple[str, ...]:
    """Any one of them counts. A list of numbers is one answer, such as a box."""
    match expected:
        case None | "" | []:
            return ()
        case str():
            return (expected,)
        case [{"type": "text"}, *_]:
            return ("".join(str(part.get("text") or "") for part in expected if isinstance(part, dict)),)
        case [{"answer": _}, *_] if all(isinstance(one, dict) and "answer" in one for one in expected):
            return accepted_answers([str(one["answer"]) for one in expected if isinstance(one, dict)])
        case list() if all(isinstance(one, str) for one in expected):
            return tuple(dict.fromkeys(filter(str.strip, expected)))
    return (json.dumps(expected, ensure_ascii=False),)
