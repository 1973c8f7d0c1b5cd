"""Steps of the network that a port leaves out, or builds with another constant or function."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import activations

from .imitation import Imitation, mechanism
from .parts import Parts

_EPSILONS = ("variance_epsilon", "eps")


def _activations(parts: Parts, part: str) -> list[Any]:
    kinds = ("gelu", "silu", "relu")
    return [
        module
        for module in parts.named(part)
        if type(module).__module__ in (activations.__name__, torch.nn.ReLU.__module__)
        if any(kind in type(module).__name__.lower() for kind in kinds)
    ]


def _other_activation(part: str) -> Callable[[Imitation, str], None]:
    def install(on: Imitation, name: str) -> None:
        function = activations.ACT2FN[name]
        on.changes_sight |= part != "language"
        for module in _activations(on.parts, part):
            on.after(module, lambda hidden, _: function(hidden))

    return install


activation = mechanism(lambda parts: _activations(parts, "language"))(_other_activation("language"))
vision_activation = mechanism(lambda parts: _activations(parts, "vision"))(_other_activation("vision"))
projector_activation = mechanism(lambda parts: _activations(parts, "projector"))(
    _other_activation("projector")
)


def _skip(on: Imitation, module: Any) -> None:
    on.after(module, lambda hidden, output: (hidden, *output[1:]) if isinstance(output, tuple) else hidden)


@mechanism(lambda parts: parts.layers)
def no_last_layer(on: Imitation) -> None:
    _skip(on, on.parts.layers[-1])


@mechanism(lambda parts: parts.vision_blocks)
def no_last_vision_block(on: Imitation) -> None:
    on.changes_sight = True
    _skip(on, on.parts.vision_blocks[-1])


def _is_norm(module: Any) -> bool:
    return any(isinstance(getattr(module, name, None), float) for name in _EPSILONS)


def _final_norms(parts: Parts) -> list[Any]:
    return list(filter(_is_norm, parts.decoder.children()))


@mechanism(_final_norms)
def no_final_norm(on: Imitation) -> None:
    _skip(on, _final_norms(on.parts)[-1])


@mechanism(_final_norms)
def norm_epsilon(on: Imitation, epsilon: str) -> None:
    for norm in filter(_is_norm, (*on.parts.named("language"), *_final_norms(on.parts))):
        on.set(norm, next(name for name in _EPSILONS if hasattr(norm, name)), float(epsilon))
