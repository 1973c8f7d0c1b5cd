"""Testing draws against their chances, by betting on each way in which a sampler can be wrong.

A bet's wealth is a likelihood ratio whose expectation is at most 1 under any chances within the ranges. By
Ville's inequality, the mean wealth reaches 1/p with probability p at most. That holds although each draw
depends on the ones before it, and although an answer's length depends on its draws.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlmdiff.diagnosis.repeats.chances import CUT_OFF, REST, Chances

Way = Literal["narrower", "wider", "cut_off"]
_OUTCOMES = np.arange(CUT_OFF + 1)
_OTHER_TEMPERATURES = (0.25, 0.5, 0.7, 1.4, 2, 4)
"""As multiples of the one that is tested."""
_STAKES = (-5.0, -1.0, 1.0, 3.0)
_LARGEST_GAP = 12


class Evidence(NamedTuple):
    p_value: float
    way: Way


class Draws:
    def __init__(self, drawn: Sequence[Chances], temperature: float) -> None:
        self.least, self.most, gaps = (np.array([one[part] for one in drawn]) for part in range(3))
        self.drawn = np.array([one.drawn for one in drawn])
        self._gaps = np.minimum(gaps / temperature, _LARGEST_GAP)

    def against_any_fault(self) -> Evidence:
        bets = self._on_temperatures(_OTHER_TEMPERATURES)
        for rank in (1, 2, 3, REST):
            beyond = np.broadcast_to(rank <= _OUTCOMES, self.least.shape)
            bets += [
                (self._wealth(stake * beyond), "wider" if stake > 0 else "narrower") for stake in _STAKES
            ]
        cut_off = np.broadcast_to(_OUTCOMES == CUT_OFF, self.least.shape)
        return _mixed([*bets, *((self._wealth(stake * cut_off), "cut_off") for stake in (2.0, 4.0))])

    def against(self, ratio: float) -> float:
        """The p-value from the bets that the temperature is `ratio` times this one."""
        return _mixed(self._on_temperatures((ratio,))).p_value

    def most_chance(self) -> float:
        """Of all these draws together, given that the answer goes on at each."""
        own = self.most[np.arange(len(self.drawn)), self.drawn]
        others = self.least.sum(1) - self.least[np.arange(len(self.drawn)), self.drawn]
        return float(np.prod(own / (own + np.maximum(others, 0))))

    def _on_temperatures(self, ratios: Sequence[float]) -> list[tuple[float, Way]]:
        """Also among the likeliest tokens alone, whose ranges are narrow whatever the vocabulary."""
        return [
            (self._wealth((1 - 1 / ratio) * self._gaps, outcomes), "wider" if ratio > 1 else "narrower")
            for ratio in ratios
            for outcomes in (CUT_OFF + 1, REST)
        ]

    def _wealth(self, stakes: NDArray[np.floating], outcomes: int = CUT_OFF + 1) -> float:
        """Its logarithm, over the draws that are among the first `outcomes`."""
        counted = self.drawn < outcomes
        stakes, least, most = (of[counted, :outcomes] for of in (stakes, self.least, self.most))
        payouts, dearest = np.exp(stakes), np.zeros(len(stakes))
        # The payouts are in order, so the dearest chances are the most up to some outcome or from it on.
        for split in range(1, outcomes + 1):
            for generous in (_OUTCOMES[:outcomes] < split, _OUTCOMES[:outcomes] >= outcomes - split):
                weights = np.where(generous, most, least)
                dearest = np.maximum(dearest, (weights * payouts).sum(1) / weights.sum(1))
        return float((stakes[np.arange(len(stakes)), self.drawn[counted]] - np.log(dearest)).sum())


def _mixed(bets: Sequence[tuple[float, Way]]) -> Evidence:
    from scipy.special import logsumexp  # slow to import, and only repeats need it

    wealth = float(logsumexp([won for won, _ in bets])) - math.log(len(bets))
    return Evidence(math.exp(-max(wealth, 0)), max(bets)[1])


def too_often(count: int, answers: int, chance: float) -> float:
    """The p-value for any one answer, of at most this chance, coming `count` times."""
    from scipy.stats import binom

    return min(1.0, answers / count * float(binom.sf(count - 2, answers - 1, chance)))
