"""Faults in which an earlier request's image answers a later one."""

from typing import Any

from benchmarks.bug_reports.bodies import (
    COLOUR,
    ask,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine.engine import Answer, Engine
from benchmarks.bug_reports.own_engine.toy import Tensor


class PrefixByIds(Engine):
    """The prefix cache is keyed by token IDs alone, which are the same for every image of one size."""

    block = 4

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.blocks: dict[tuple[int, ...], Tensor] = {}

    def inputs(self, answer: Answer) -> tuple[Tensor, Tensor]:
        """Reusing a prefix's embeddings gives the same keys and values as reusing those."""
        x, positions = super().inputs(answer)
        for end in range(self.block, len(x), self.block):
            span = slice(end - self.block, end)
            x[span] = self.blocks.setdefault(tuple(answer.prompt_ids[:end]), x[span].clone())
        return x, positions


class SplicedImages(PrefixByIds):
    """Cached chunks ignore the image's hash and end inside it, so two images are spliced together."""

    block = 6


CASES = [
    Case(
        "prefix-by-ids",
        ask("green triangle bottom right"),
        PrefixByIds,
        "ROCm/ATOM#1358",
        ("stale_cache",),
        earlier=ask("red circle top left"),
    ),
    Case(
        "spliced-images",
        ask("blue square bottom left"),
        SplicedImages,
        "LMCache/LMCache#4086",
        ("stale_cache",),
        earlier=ask("yellow circle top right", COLOUR),
    ),
]
