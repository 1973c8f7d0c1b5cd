"""What differs between a candidate and the reference, as data. diagnosis/explain turns it into sentences."""

from typing import Any, Literal

from vlmdiff.values import Value

Stage = Literal["template", "tokens", "image_loading", "resize", "model", "decoding", "text"]
"""In the order in which a request passes through an engine."""


class Place(Value):
    unit: Literal["character", "prompt_token", "image", "output_token"]
    index: int
    """From 0, in the candidate."""


class Difference(Value):
    stage: Stage
    kind: str
    """One of the kinds in diagnosis/kinds.py. A later release may add more."""
    name: str = ""
    """The step or setting, for a kind that has several, such as `bgr` or `repetition_penalty`."""
    place: Place | None = None
    reference: Any = None
    candidate: Any = None
    """The two values, as JSON. They may quote the conversation or an answer."""
