"""JSON that is too long for one call into C, which would hold the GIL throughout, even in a thread."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_ITEMS_AT_ONCE = 2000


def loads(text: str | bytes) -> Any:
    """Each call of the hook is a point at which another thread can run."""
    return json.loads(text, parse_float=lambda digits: float(digits))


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
