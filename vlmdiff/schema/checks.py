"""What a self-check says of each comparison of a server with itself."""

from typing import Literal

from vlmdiff.values import Said, Value

CheckName = Literal[
    "repeats", "stop_strings", "characters", "shared_prefix", "similar_images", "decode", "length", "load"
]
CheckStatus = Literal["passed", "failed", "unsure", "not_made", "not_asked"]


class Rate(Value):
    """How many answers were wrong, with the exact 95% interval of their share."""

    wrong: int
    answers: int
    low: float
    high: float


class Check(Value):
    name: CheckName
    status: CheckStatus
    detail: Said
    """What was seen, or why the check was not made."""
    gap: float | None = None
    """The mean difference in logprob, in the comparison that is highest against its limit."""
    limit: float | None = None
    rate: Rate | None = None
    requests: int = 0
