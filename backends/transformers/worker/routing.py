"""What rounding can do to a mixture of experts: send a token to another expert, where two nearly tie.

That moves a logprob far more than rounding does, and each engine does it at other tokens. A router is
recognised by its `topk`.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_REACH = 6
"""Rounding can close a margin of this many times its median effect on margins: four standard deviations."""
Call = tuple[tuple[int, ...], int]
"""The shape of a router's scores, and how many calls with that shape came before."""


def has_experts(config: Mapping[str, Any]) -> bool:
    return any(
        has_experts(value)
        if isinstance(value, dict)
        else "expert" in str(key) and type(value) is int and value > 1
        for key, value in config.items()
    )


class Routers(TorchFunctionMode):
    """Records each router's scores. Where `reach` is given, it takes the runner-up at every near-tie."""

    def __init__(self, reach: Mapping[Call, float] | None = None) -> None:
        super().__init__()
        self.scores: dict[Call, tuple[Any, int]] = {}
        self._reach, self._calls = reach, Counter[tuple[int, ...]]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in (torch.topk, torch.Tensor.topk):
            return func(*args, **kwargs)
        given = dict(zip(("input", "k", "dim", "largest"), args, strict=False)) | kwargs
        scores, count = given.pop("input"), given["k"]
        last_axis = given.get("dim", -1) in (-1, scores.ndim - 1)
        if last_axis and given.get("largest", True) and count < scores.shape[-1]:
            self._calls[shape := tuple(scores.shape)] += 1
            call = (shape, self._calls[shape])
            if self._reach is None:
                self.scores[call] = (scores.to("cpu", torch.float32, copy=True), count)
            elif call in self._reach:
                scores = _flipped(scores, count, self._reach[call])
        return func(scores, *args[1:], **{name: value for name, value in kwargs.items() if name != "input"})

    def reach_of(self, rounded: "Routers") -> dict[Call, float]:
        """For each router, the largest margin that the rounding in the other pass could close."""
        reach = {}
        for call in self.scores.keys() & rounded.scores.keys():
            (exact, count), (moved, _) = self.scores[call], rounded.scores[call]
            shifts = (moved - exact).gather(-1, _last_in_and_first_out(exact, count)).diff().abs()
            reach[call] = _REACH * shifts.nanmedian().item()
        return reach


def _last_in_and_first_out(scores: Any, count: int) -> Any:
    return scores.topk(count + 1).indices[..., -2:]


def _flipped(scores: Any, count: int, reach: float) -> Any:
    places = _last_in_and_first_out(scores, count)
    pair = scores.gather(-1, places)
    return scores.scatter(-1, places, torch.where(pair.diff().abs() < reach, pair.flip(-1), pair))
