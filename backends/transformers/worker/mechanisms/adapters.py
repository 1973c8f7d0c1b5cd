"""An adapter that is left out, in whole or in part, or applied with another strength."""

from collections.abc import Callable, Iterable
from typing import Any

from .imitation import Imitation, mechanism
from .parts import Parts


def _tuned(parts: Parts, modules: Iterable[Any]) -> list[Any]:
    """PEFT's wrappers. A model whose own code uses PEFT has some that are no adapter of the user's."""
    loaded = getattr(parts.model, "_hf_peft_config_loaded", False)
    return [module for module in modules if loaded and hasattr(module, "_disable_adapters")]


def _in_both(parts: Parts) -> bool:
    return bool(_tuned(parts, parts.sight) and _tuned(parts, parts.language))


def _disable(on: Imitation, modules: Iterable[Any]) -> None:
    tuned = _tuned(on.parts, modules)
    on.changes_sight |= not set(tuned).isdisjoint(on.parts.sight)
    for module in tuned:  # PEFT's own switch would also change which weights are trainable
        on.set(module, "_disable_adapters", True)


def _saved_whole(parts: Parts) -> list[Any]:
    return [module for module in _tuned(parts, parts.model.modules()) if hasattr(module, "modules_to_save")]


def _scaled(parts: Parts) -> list[Any]:
    return [m for m in _tuned(parts, parts.model.modules()) if hasattr(m, "scaling") and hasattr(m, "r")]


@mechanism(lambda parts: _tuned(parts, parts.model.modules()))
def no_adapter(on: Imitation) -> None:
    _disable(on, on.parts.model.modules())


@mechanism(_in_both)
def no_vision_adapter(on: Imitation) -> None:
    _disable(on, on.parts.sight)


@mechanism(_in_both)
def no_language_adapter(on: Imitation) -> None:
    _disable(on, on.parts.language)


@mechanism(lambda parts: _saved_whole(parts) and _scaled(parts))
def no_saved_modules(on: Imitation) -> None:
    _disable(on, _saved_whole(on.parts))


@mechanism(_scaled)
def adapter_scale(on: Imitation, rule: str) -> None:
    rules: dict[str, Callable[[float, int], float]] = {
        "twice": lambda own, rank: 2 * own,
        "half": lambda own, rank: own / 2,
        "one": lambda own, rank: 1.0,
        "no_rslora": lambda own, rank: own / rank**0.5,
    }
    scale = rules[rule]
    on.changes_sight |= bool(_tuned(on.parts, on.parts.sight))
    for layer in _scaled(on.parts):
        on.set(layer, "scaling", {name: scale(own, layer.r[name]) for name, own in layer.scaling.items()})
