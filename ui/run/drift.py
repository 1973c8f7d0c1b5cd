"""Drift token by token, as bars on a logarithmic scale."""

import math
from typing import NamedTuple

from ui.run.text import visible
from vlmdiff.schema.run import Result

LOWEST, HIGHEST = -6, 1
"""Powers of ten."""


class Bar(NamedTuple):
    height: float
    label: str
    above: bool
    outlier: bool = False


def height(value: float) -> float:
    """From 0 to 100."""
    power = min(max(math.log10(max(value, 1e-30)), LOWEST), HIGHEST)
    return round(100 * (power - LOWEST) / (HIGHEST - LOWEST), 1)


def bars(result: Result) -> list[Bar]:
    if result.drift is None:
        return []
    floor = result.drift.floor or math.inf
    steps = zip(result.logprobs or (), result.drift.by_token, strict=False)
    outliers = set(result.drift.outliers)
    return [
        Bar(
            height(value),
            f"Token {at + 1}, {visible(result.pieces.get(step.id, ''))}: {value:.2g}",
            value > floor,
            at in outliers,
        )
        for at, (step, value) in enumerate(steps)
    ]
