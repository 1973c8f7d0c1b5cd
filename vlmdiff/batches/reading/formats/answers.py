"""The answers that a record accepts."""

import ast
import json
from contextlib import suppress

_LONGEST_LIST = 100_000


def unprinted(cell: object) -> object:
    """A list of texts as Python or JSON prints it, which is how a table holds one."""
    if isinstance(cell, str) and cell.startswith("[") and len(cell) < _LONGEST_LIST:
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(found := read(cell), list) and all(isinstance(one, str) for one in found):
                    return found
    return cell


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
