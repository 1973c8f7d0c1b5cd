"""A long row of chips as blocks within blocks, of which only a few are open, and so sent."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ui.i18n import _
from ui.run.tokens import Chip

SMALLEST = 100
_MOST_PARTS = 20
_TAGS = {"same": "span", "extra": "mark", "missing": "del"}


class Block(NamedTuple):
    start: int
    chips: Sequence[Chip]
    open: bool = False
    parts: Sequence["Block"] = ()
    """An open block with no parts shows its chips."""

    @property
    def stop(self) -> int:
        return self.start + len(self.chips)

    @property
    def title(self) -> str:
        return _("Tokens {first:,} to {last:,}", first=self.chips[0].position, last=self.chips[-1].position)

    @property
    def remark(self) -> str:
        outliers = sum(chip.outlier for chip in self.chips)
        remarks = [_("differ")] * any(chip.mark != "same" for chip in self.chips)
        remarks += [_("{count:,} outliers", count=outliers) if outliers > 1 else _("1 outlier")] * bool(
            outliers
        )
        return ", ".join(remarks)

    def spelled(self) -> Iterator[tuple[str, str]]:
        """Each token and its ID as plain text, in stretches that share an HTML tag."""
        for tag, chips in itertools.groupby(self.chips, lambda c: "mark" if c.outlier else _TAGS[c.mark]):
            yield tag, "".join(f"{chip.text}[{chip.id}] " for chip in chips)


def outline(chips: Sequence[Chip], allowance: int) -> Block:
    """Open at the first difference, the first outlier, the start and more outliers, as far as allowed."""
    if len(chips) <= allowance:
        return Block(0, chips, open=True)
    first = [at for at, chip in enumerate(chips) if chip.first]
    outliers = [at for at, chip in enumerate(chips) if chip.outlier]
    starts = dict.fromkeys(at - at % SMALLEST for at in (*first, *outliers[:1], 0, *outliers))
    return opened(chips, 0, len(chips), list(starts)[: max(1, allowance // SMALLEST)])


def opened(chips: Sequence[Chip], start: int, stop: int, places: Sequence[int] = ()) -> Block:
    """The block from `start` to `stop`. Those of its parts that hold one of `places` are open too."""
    size = SMALLEST
    while stop - start > size * _MOST_PARTS:
        size *= 10
    spans = [range(at, min(at + size, stop)) for at in range(start, stop, size)]
    parts = [
        opened(chips, span.start, span.stop, places)
        if any(place in span for place in places)
        else Block(span.start, chips[span.start : span.stop])
        for span in (spans if len(spans) > 1 else ())
    ]
    return Block(start, chips[start:stop], True, parts)
