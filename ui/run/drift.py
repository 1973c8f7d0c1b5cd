"""Drift token by token, as bars on a logarithmic scale."""

import math
from typing import NamedTuple

from ui.i18n import _
from ui.run.text import visible
from vlmdiff.schema.run import Result

LOWEST, HIGHEST = -6, 1
"""Powers of ten."""
MOST_BARS = 400


class Bar(NamedTuple):
    height: float
    label: str
    above: bool
    outlier: bool = False


def height(value: float) -> float:
    """From 0 to 100."""
    power = min(max(math.log10(max(value, 1e-30)), LOWEST), HIGHEST)
    return round(100 * (power - LOWEST) / (HIGHEST - LOWEST), 1)


def tokens_per_bar(result: Result) -> int:
    return max(1, math.ceil(len(result.drift.by_token if result.drift else ()) / MOST_BARS))


def bars(result: Result) -> list[Bar]:
    """Where a bar stands for several tokens, it shows the worst of them, and an outlier before any other."""
    if result.drift is None:
        return []
    floor, values, steps = result.drift.floor or math.inf, result.drift.by_token, result.logprobs or ()
    outliers, width = set(result.drift.outliers), tokens_per_bar(result)
    places = range(min(len(steps), len(values)))
    groups = (places[start : start + width] for start in places[::width])
    return [
        Bar(
            height(values[at]),
            _(
                "Token {number}, {piece}: {drift:.2g}",
                number=at + 1,
                piece=visible(result.pieces.get(steps[at].id, "")),
                drift=values[at],
            ),
            values[at] > floor,
            at in outliers,
        )
        for at in (max(group, key=lambda at: (at in outliers, values[at])) for group in groups)
    ]
