"""Image features that reach the language model in other places, or not at all."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from ....workers.server import Json
from .imitation import Imitation, mechanism
from .parts import Parts

_DEEP_FEATURES = "deepstack_visual_embeds"


def _takes(parts: Parts, argument: str) -> bool:
    return argument in inspect.signature(parts.decoder.forward).parameters


def _is_given_features(parts: Parts) -> bool:
    return bool(parts.image_token_ids) and _takes(parts, "inputs_embeds")


def _with_features(on: Imitation, change: Callable[[Any], Any]) -> None:
    """`change` is given one row for each image token."""

    def hook(args: tuple[Any, ...], kwargs: Json) -> Any:
        rows = kwargs.get("inputs_embeds")
        if rows is None or rows.shape[1] != on.length or not on.in_image.any():
            return None
        rows, in_image = rows.clone(), on.in_image.to(rows.device)
        rows[0, in_image] = change(rows[0, in_image]).to(rows)
        return args, kwargs | {"inputs_embeds": rows}

    on.before(on.parts.decoder, hook)


@mechanism(_is_given_features)
def chunk_restarts(on: Imitation, size: str) -> None:
    if (tokens := int(size)) < 1:
        raise ValueError(size)

    def from_the_start(features: Any) -> Any:
        places = on.in_image.nonzero()[:, 0]
        used_before = torch.searchsorted(places, places // tokens * tokens)
        return features[torch.arange(len(places)) - used_before]

    _with_features(on, from_the_start)


@mechanism(_is_given_features)
def no_features(on: Imitation, instead: str) -> None:
    def placeholder(features: Any) -> Any:
        table = on.parts.embedding
        return table(torch.tensor(on.parts.image_token_ids[:1], device=table.weight.device))

    _with_features(on, {"zeros": torch.zeros_like, "placeholder": placeholder}[instead])


@mechanism(_is_given_features)
def scaled_features(on: Imitation, direction: str) -> None:
    """By the factor that some models put on their text's embeddings."""
    power = {"up": 0.5, "down": -0.5}[direction]
    _with_features(on, lambda features: features * features.shape[-1] ** power)


@mechanism(_is_given_features)
def moved_features(on: Imitation, order: str) -> None:
    orders: dict[str, Callable[[Any], Any]] = {
        "reversed": lambda features: features.flip(0),
        "late": lambda features: features.roll(1, 0),
        "early": lambda features: features.roll(-1, 0),
    }
    _with_features(on, orders[order])


@mechanism(lambda parts: _takes(parts, _DEEP_FEATURES))
def no_deep_features(on: Imitation) -> None:
    on.before(on.parts.decoder, lambda args, kwargs: (args, kwargs | {_DEEP_FEATURES: None}))
