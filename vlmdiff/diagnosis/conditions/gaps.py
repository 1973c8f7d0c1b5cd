"""How far apart two answers of one server are, and how far apart harmless rounding may put them."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from vlmdiff.diagnosis import thresholds
from vlmdiff.schema.steps import Step

_MASKED, _FURTHEST = -1000, 20

Steps = Sequence[Step]


class Gap(NamedTuple):
    mean: float
    tokens: int
    unexplained: bool = False
    """The two answers part where their logprobs show no near-tie, though those may be close."""

    def limit(self, spread: float) -> float:
        return limit_for(spread) * (1 + thresholds.SHORT_GAP / self.tokens)

    def exceeds(self, spread: float) -> bool:
        return self.mean > self.limit(spread)


def limit_for(spread: float) -> float:
    return max(thresholds.LEAST_LIMIT, thresholds.SPREADS * spread)


def gap(one: Steps, other: Steps, places: Sequence[int] = ()) -> Gap:
    """Up to and including the first token that differs, since both have read the same tokens that far.

    If any of `places` lie that early, only those count.
    """
    apart = []
    for first, second in zip(one, other, strict=False):
        apart.append(_at_one_token(first, second))
        if first.id != second.id:
            unexplained = not _could_tie(first, second)
            break
    else:
        # Many servers give no logprobs for the end token.
        rest = max(one, other, key=len)[len(apart) :]
        unexplained = bool(rest) and _is_certain(rest[0])
    apart = [apart[at] for at in places if at < len(apart)] or apart
    return pooled(apart)._replace(unexplained=unexplained)


def pooled(apart: Sequence[float]) -> Gap:
    """From the gaps at single tokens."""
    *others, furthest = sorted(apart)
    return Gap(fmean([*others, furthest * thresholds.FURTHEST_COUNTS if others else furthest]), len(apart))


def between_all(answers: Sequence[Steps], places: Sequence[int] = ()) -> list[Gap]:
    return [gap(one, other, places) for one, other in itertools.combinations(answers, 2)]


def _at_one_token(one: Step, other: Step) -> float:
    if one == other:
        return 0.0
    first, second = _likeliest(one), _likeliest(other)
    shared = [abs(value - second[token]) for token, value in first.items() if token in second]
    # A token that one side does not list is at most as likely there as the last that it does.
    unlisted = [
        max(0.0, value - min(theirs.values()))
        for own, theirs in ((first, second), (second, first))
        for token, value in own.items()
        if token not in theirs
    ]
    return fmean(min(apart, _FURTHEST) for apart in shared + unlisted)


def _could_tie(one: Step, other: Step) -> bool:
    """Whether greedy decoding can take these two tokens. A tie is of equals, and neither has over half."""
    first, second, slack = _likeliest(one), _likeliest(other), thresholds.LEAST_LIMIT
    if min(len(first), len(second)) == 1:
        low, high = sorted((one.logprob, other.logprob))
        return high <= min(low, math.log(0.5)) + slack
    return (
        first.get(other.id, -math.inf) <= one.logprob + slack
        and second.get(one.id, -math.inf) <= other.logprob + slack
    )


def _is_certain(step: Step) -> bool:
    rivals = [value for token, value in _likeliest(step).items() if token != step.id]
    return bool(rivals) and step.logprob - max(rivals) > thresholds.WRONG_TOKEN


def _likeliest(step: Step) -> dict[int, float]:
    return {token: value for token, value in step.top if value > _MASKED} | {step.id: step.logprob}
