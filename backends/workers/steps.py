"""One output position as the protocol sends it."""

from collections.abc import Mapping
from typing import Any

TOP = 5
LOWEST_LOGPROB = -9999.0
"""Stands for minus infinity and NaN, which JSON cannot hold."""


def step(token: int, logprobs: Mapping[int, float]) -> list[Any]:
    finite = {int(t): float(v) if v > LOWEST_LOGPROB else LOWEST_LOGPROB for t, v in logprobs.items()}
    top = sorted(finite.items(), key=lambda pair: -pair[1])[:TOP]
    return [token, finite.get(token, LOWEST_LOGPROB), top]
