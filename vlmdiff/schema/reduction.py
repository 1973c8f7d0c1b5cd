"""What a run records about reducing it to the smallest case that still fails."""

from typing import Literal

from vlmdiff.schema.findings import Cause
from vlmdiff.values import Said, Value

Leftover = Literal[
    "images",
    "colour_profiles",
    "text",
    "stop_strings",
    "json_schema",
    "fixes",
    "cached_inputs",
    "videos",
    "request_fields",
]
"""Something of the user's that a reduced case still holds."""


class Size(Value):
    turns: int
    """User messages."""
    images: int
    characters: int


class Reduction(Value):
    """On the user's own run: how reducing it is going, or how it went."""

    activity: Said = ""
    """What is being tried now; empty when nothing is."""
    error: Said = ""
    """Why the last attempt gave no case."""
    run_id: str | None = None
    """The latest reduced case."""


class Reduced(Value):
    """On a reduced case. `origin.parent_id` is the run that it was made from."""

    backend: str
    cause: Cause
    left: tuple[Leftover, ...]
    before: Size
    after: Size
    trials: int
    complete: bool
    """False when trials or time ran out, or an engine failed, so that a smaller case may exist."""
