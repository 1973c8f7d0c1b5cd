"""Weights that are rounded, left out or taken from elsewhere. The model's own are never written to."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .imitation import Imitation, mechanism
from .parts import Parts
from .rounding import rounder


def _linears(parts: Parts, part: str) -> list[Any]:
    """Without an adapter's own, which stay as they are beside a quantised base."""
    of_adapters = {module for name, module in parts.model.named_modules() if ".lora_" in name}
    return [m for m in parts.named(part) if type(m) is torch.nn.Linear and m not in of_adapters]


class _Rounding(TorchFunctionMode):
    """Each weight is rounded as it is used, so that one copy exists at a time."""

    def __init__(self, _: Imitation) -> None:
        super().__init__()
        self.of_module: dict[Any, Callable[[Any], Any]] = {}
        self.running: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and (module := self.running) is not None:
            self.running = None
            args = (args[0], self.of_module[module](args[1]).to(args[0].dtype), *args[2:])
        return func(*args, **kwargs or {})


@mechanism(lambda parts: _linears(parts, "language"))
def coarse_weights(on: Imitation, form: str, group: str, parts: str, dtype: str) -> None:
    """`parts` are joined by `+`."""
    mode, rounded = on.mode(_Rounding), rounder(form, group, dtype)
    for part in parts.split("+"):
        on.changes_sight |= part in ("vision", "projector")
        for linear in _linears(on.parts, part):
            mode.of_module[linear] = rounded
            on.before(linear, lambda *_, linear=linear: setattr(mode, "running", linear))


def _has_its_own_head(parts: Parts) -> bool:
    head, table = (getattr(module, "weight", None) for module in (parts.head, parts.embedding))
    return head is not None and table is not None and head is not table and head.shape == table.shape


@mechanism(_has_its_own_head)
def tied_head(on: Imitation) -> None:
    table = on.parts.embedding.weight
    on.after(on.parts.head, lambda hidden, _: functional.linear(hidden.to(table.device), table))


def _without_biases(on: Imitation, part: str) -> None:
    for linear in _linears(on.parts, part):
        on.set(linear, "bias", None)


def _has_biases(part: str) -> Callable[[Parts], bool]:
    return lambda parts: any(linear.bias is not None for linear in _linears(parts, part))


@mechanism(_has_biases("language"))
def no_biases(on: Imitation) -> None:
    _without_biases(on, "language")


@mechanism(_has_biases("vision"))
def no_vision_biases(on: Imitation) -> None:
    on.changes_sight = True
    _without_biases(on, "vision")


@mechanism(_has_biases("projector"))
def no_projector_biases(on: Imitation) -> None:
    on.changes_sight = True
    _without_biases(on, "projector")
