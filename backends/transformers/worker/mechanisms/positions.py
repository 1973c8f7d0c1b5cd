"""Other position IDs, and other rotary embeddings of them."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ....workers.server import Json
from .imitation import Imitation, mechanism
from .parts import Parts, frequency_tables


def _takes_positions(parts: Parts) -> bool:
    signatures = (list(inspect.signature(rotary.forward).parameters) for rotary in parts.rotaries)
    return bool(parts.rotaries) and all(names[1:2] == ["position_ids"] for names in signatures)


def _has_axes(parts: Parts) -> bool:
    return _takes_positions(parts) and len(parts.rope.get("mrope_section") or ()) == 3


def _with_positions(on: Imitation, change: Callable[[Any], Any]) -> None:
    def hook(args: tuple[Any, ...], kwargs: Json) -> Any:
        positions = args[1] if len(args) > 1 else kwargs["position_ids"]
        if positions.shape[-1] != on.length:
            return None
        if len(args) > 1:
            return (args[0], change(positions), *args[2:]), kwargs
        return args, kwargs | {"position_ids": change(positions)}

    for rotary in on.parts.rotaries:
        on.before(rotary, hook)


def _running(positions: Any) -> Any:
    return torch.arange(positions.shape[-1]).to(positions).expand_as(positions)


def _in_the_answer(on: Imitation, change: Callable[[Any], Any]) -> None:
    def joined(positions: Any) -> Any:
        return torch.cat([positions[..., : on.prompt_length], change(positions)[..., on.prompt_length :]], -1)

    _with_positions(on, joined)


@mechanism(_has_axes)
def flat_positions(on: Imitation) -> None:
    _with_positions(on, _running)


@mechanism(_has_axes)
def swapped_axes(on: Imitation) -> None:
    _with_positions(on, lambda positions: positions[[0, 2, 1]] if len(positions) == 3 else positions)


@mechanism(_has_axes)
def lost_offset(on: Imitation) -> None:
    _in_the_answer(on, _running)


@mechanism(_takes_positions)
def answer_positions(on: Imitation, rule: str) -> None:
    rules: dict[str, Callable[[Any], Any]] = {
        "ahead": lambda positions: positions + 1,
        "behind": lambda positions: positions - 1,
        "restart": lambda positions: _running(positions) - on.prompt_length,
        "stuck": lambda positions: positions[..., on.prompt_length - 1, None].expand_as(positions) + 1,
        "zero": torch.zeros_like,
    }
    _in_the_answer(on, rules[rule])


@mechanism(lambda parts: frequency_tables(parts.language))
def rope_base(on: Imitation, base: str) -> None:
    for rotary, name in frequency_tables(on.parts.language):
        own = getattr(rotary, name)
        on.set(rotary, name, (float(base) ** -(torch.arange(len(own)) / len(own))).to(own))


@mechanism(_has_axes)
def rope_layout(on: Imitation, layout: str) -> None:
    """Which of time, row and column turns each frequency."""
    time, rows, columns = on.parts.rope["mrope_section"]
    count = time + rows + columns
    axes = {
        "sections": [0] * time + [1] * rows + [2] * columns,
        "interleaved": [n % 3 if n < 3 * (0, rows, columns)[n % 3] else 0 for n in range(count)],
        "alternating": [1 + n % 2 if n < rows + columns else 0 for n in range(count)],
        "time": [0] * count,
    }[layout]
    (rotary, *_), seen = on.parts.rotaries, list[Any]()

    def noted(positions: Any) -> Any:
        seen.append(positions)
        return positions

    def recomposed(hidden: Any, output: Any) -> Any:
        if not seen or len(positions := seen.pop()) != 3 or output[0].shape[-1] != 2 * count:
            return None
        by_axis = [rotary.forward(hidden, axis.expand_as(positions)) for axis in positions]
        chosen = torch.tensor(axes, device=positions.device)
        in_halves = torch.equal(*by_axis[0][1].chunk(2, -1))
        chosen = chosen.repeat(2) if in_halves else chosen.repeat_interleave(2)
        return tuple(
            sum(table * (chosen == axis) for axis, table in enumerate(tables))
            for tables in zip(*by_axis, strict=True)
        )

    _with_positions(on, noted)
    on.after(rotary, recomposed)


@mechanism(lambda parts: frequency_tables(parts.sight))
def no_vision_rope(on: Imitation) -> None:
    on.changes_sight = True
    for rotary, name in frequency_tables(on.parts.sight):
        on.set(rotary, name, torch.zeros_like(getattr(rotary, name)))
