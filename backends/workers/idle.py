"""How long a recording waits to have the engine to itself."""

from collections.abc import Iterator

from .server import Refused

_PATIENCE, _PAUSE = 60, 0.05
"""Seconds."""


def pauses() -> Iterator[float]:
    """The seconds to sleep after each look that finds the engine busy. Raises Refused when they run out."""
    yield from [_PAUSE] * round(_PATIENCE / _PAUSE)
    raise Refused(
        "The engine was never idle, and a recording must hold no other request. Diagnose again later."
    )
