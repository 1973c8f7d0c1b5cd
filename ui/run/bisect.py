"""A bisect's error against the floor, block by block, as bars on a logarithmic scale."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ui.i18n import _
from ui.run.drift import Bar
from vlmdiff.schema.findings import BlockError

_LOWEST = -1
"""A power of ten."""
_CHARACTERS = 8
"""In a bar of text, for each power of ten."""


class Chart(NamedTuple):
    bars: list[Bar]
    ticks: list[float]
    """From the top."""
    floor: float
    groups: list[tuple[str, int]]
    """Each run of numbered blocks, or other module, and how many bars it has."""


def _powers(floors: float) -> float:
    return max(math.log10(max(floors, 1e-30)) - _LOWEST, 0.05)


def chart(blocks: Sequence[BlockError]) -> Chart:
    span = max(2, math.ceil(max(_powers(block.floors) for block in blocks)))
    bars = [
        Bar(
            round(100 * _powers(block.floors) / span, 1),
            _(
                "{name}: error {error:.2g}, floor {floor:.2g}",
                name=block.name,
                error=block.error,
                floor=block.floor,
            ),
            block.at_fault,
        )
        for block in blocks
    ]
    stacks = groupby(blocks, lambda block: block.name.rstrip("0123456789").rstrip("."))
    counts = [(name.split("."), len(list(members))) for name, members in stacks]
    groups = [(".".join(path[-2 if count > 1 else -1 :]), count) for path, count in counts]
    ticks = [10.0 ** (power + _LOWEST) for power in range(span, -1, -1)]
    return Chart(bars, ticks, round(100 * _powers(1) / span, 1), groups)


def as_text(blocks: Sequence[BlockError]) -> str:
    width = max(len(block.name) for block in blocks)
    rows = (
        f"{block.name:<{width}} {block.error:8.2g} {block.floor:8.2g} {block.floors:10,.1f} "
        f"{'#' * round(_CHARACTERS * _powers(block.floors))}{' at fault' * block.at_fault}".rstrip()
        for block in blocks
    )
    return "\n".join([f"{'block':<{width}} {'error':>8} {'floor':>8} {'floors':>10}", *rows])
