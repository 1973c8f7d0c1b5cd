"""JSON that is too long for one call into C, which would hold the GIL throughout, even in a thread."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_ITEMS_AT_ONCE = 2000
_GAP = re.compile(r"\s*[,:]?\s*")
_read = json.JSONDecoder().raw_decode


def loads(text: str, **each: Callable[[Any], object]) -> dict[str, Any]:
    """An object. The list under each key of `each` is read item by item, and becomes a tuple of its results.

    So the lists that items are parsed into never pile up for the garbage collector to walk.
    """

    def after_gap(at: int) -> int:
        return gap.end() if (gap := _GAP.match(text, at)) else at

    if not text.startswith("{", at := after_gap(0)):
        raise json.JSONDecodeError("Expecting an object", text, at)
    fields, at = {}, at + 1
    while not text.startswith("}", at := after_gap(at)):
        name, at = _read(text, at)
        if text.startswith("[", at := after_gap(at)) and name in each:
            items, at = [], at + 1
            while not text.startswith("]", at := after_gap(at)):
                item, at = _read(text, at)
                items.append(each[name](item))
            fields[name], at = tuple(items), at + 1
        else:
            fields[name], at = _read(text, at)
    return fields


def dumps(fields: Mapping[str, Any]) -> bytes:
    """An object whose values may be long lists."""

    def write(value: object) -> bytes:
        return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()

    def pieces() -> Iterator[bytes]:
        for at, (name, value) in enumerate(fields.items()):
            yield b"," * bool(at) + write(name) + b":"
            yield array(value, write) if isinstance(value, list | tuple) else write(value)

    return b"".join([b"{", *pieces(), b"}"])


def array(items: Sequence[Any], write: Callable[[Any], bytes]) -> bytes:
    """`write` makes a JSON array of a slice of the items."""
    slices = (items[at : at + _ITEMS_AT_ONCE] for at in range(0, len(items), _ITEMS_AT_ONCE))
    return b"[%s]" % b",".join(write(part)[1:-1] for part in slices)
