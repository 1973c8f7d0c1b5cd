"""The parts of any torch model, found by its structure and not by its names."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .server import Json

Call = Callable[..., Any]
Around = Callable[[Call, tuple[Any, ...], Json], Any]
"""Is given a module's own call and its arguments, and returns in its place."""


@dataclass
class Parts:
    stacks: dict[str, Any] = field(default_factory=dict)
    """Lists of repeated blocks. A list inside a block, such as its experts, belongs to that block."""
    others: dict[str, Any] = field(default_factory=dict)
    """The largest modules that hold no stack, such as a projector, a final norm and the head."""


def _is_stack(module: Any) -> bool:
    listed = isinstance(module, torch.nn.ModuleList) and len(module) > 0
    return listed and all(any(True for _ in block.children()) for block in module)


def parts_of(model: Any) -> Parts:
    parts = Parts()

    def visit(module: Any, prefix: str) -> None:
        for name, child in module.named_children():
            if _is_stack(child):
                parts.stacks[prefix + name] = child
            elif any(map(_is_stack, child.modules())):
                visit(child, f"{prefix}{name}.")
            else:
                parts.others[prefix + name] = child

    visit(model, "")
    return parts


def attention_of(block: Any) -> Any:
    named = ((name.lower(), child) for name, child in block.named_children())
    found = (child for name, child in named if ("attn" in name or "attention" in name) and "norm" not in name)
    return next(found, None)


def rotaries_of(model: Any) -> list[Any]:
    named = ((type(module).__name__.lower(), module) for module in model.modules())
    return [module for name, module in named if ("rotary" in name or "rope" in name) and "emb" in name]


@contextmanager
def intercepted(module: Any, around: Around) -> Iterator[None]:
    """Outside the module's own hooks, and also where its class has a `__call__` that skips hooks."""
    own = type(module)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return around(functools.partial(own.__call__, self), args, kwargs)

    module.__class__ = type(own.__name__, (own,), {"__call__": call, "__module__": own.__module__})
    try:
        yield
    finally:
        module.__class__ = own


def first_tensor(values: Any, floating: bool = True) -> Any:
    tensors = filter(torch.is_tensor, tree_leaves(values))
    return next((one for one in tensors if one.is_floating_point() == floating and one.ndim > floating), None)


def replaced(args: tuple[Any, ...], kwargs: Json, old: Any, new: Any) -> tuple[tuple[Any, ...], Json]:
    return (
        tuple(new if value is old else value for value in args),
        {name: new if value is old else value for name, value in kwargs.items()},
    )


@functools.cache
def _parameters(forward: Call) -> list[str]:
    return list(inspect.signature(forward).parameters)[1:]


def _by_name(module: Any, args: tuple[Any, ...], kwargs: Json) -> Json:
    return dict(zip(_parameters(type(module).forward), args, strict=False)) | kwargs


def hidden_in(module: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    hidden = _by_name(module, args, kwargs).get("hidden_states")
    return first_tensor((args, kwargs)) if hidden is None else hidden


def block_input(block: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    """vLLM and LMDeploy carry the residual beside the hidden state. Their sum is transformers' state."""
    return _sum(hidden_in(block, args, kwargs), _by_name(block, args, kwargs).get("residual"))


def side_input(block: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
    """What else a layer takes for each token, such as Gemma 4's embeddings for that layer, or None."""
    hidden, given = hidden_in(block, args, kwargs), _by_name(block, args, kwargs).items()
    others = (one for name, one in given if name != "residual" and "mask" not in name and one is not hidden)
    return next(
        (one for one in others if torch.is_tensor(one) and one.is_floating_point() and one.ndim > 1), None
    )


def decodes(block: Any) -> bool:
    """Whether it is a language layer, to judge by its taking positions or a cache."""
    return any(
        "past" in name or name in ("positions", "position_ids") for name in _parameters(type(block).forward)
    )


def block_output(block: Any, output: Any) -> Any:
    paired = isinstance(output, tuple) and len(output) > 1 and "residual" in _parameters(type(block).forward)
    return _sum(first_tensor(output), output[1] if paired else None)


def _sum(hidden: Any, residual: Any) -> Any:
    fits = torch.is_tensor(residual) and residual.shape == hidden.shape
    return hidden.float() + residual.float() if fits else hidden


def as_rows(tensor: Any) -> Any:
    """One for each token or patch, whatever the engine's batch axes."""
    return tensor.detach().reshape(-1, tensor.shape[-1])


def angles_in(output: Any) -> Any:
    """A rotary embedding's cosines and sines, a row for each position. None if it returns other things."""
    if not (isinstance(output, tuple) and len(output) == 2 and all(map(torch.is_tensor, output))):
        return None
    if output[0].shape != output[1].shape or output[0].ndim < 2:
        return None
    return torch.cat([one.movedim(-2, 0).flatten(1).float() for one in output], 1)
