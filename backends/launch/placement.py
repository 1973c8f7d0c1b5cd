"""Spreading launched engines over the GPUs, and sharing out the memory of a card that holds several."""

import math
from collections.abc import Sequence

from backends.launch.gpus import VISIBLE, Card
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.transforms.overrides import Overrides

HEADROOM = 0.1
"""Of a card, left out of the shares: no engine counts its own CUDA context."""
IDLE = 0.95
LEAST_SHARE = 0.01


def place(config: Config, cards: Sequence[Card]) -> Config:
    """Fill in `gpus` and `memory_share` wherever the config leaves them open."""
    if not cards:
        return config
    process_of = {name: config.backend(name).replace(overrides=Overrides()) for name in config.backends}
    first_names = {backend.model_dump_json(): name for name, backend in reversed(process_of.items())}
    engines = {name: b for name, b in process_of.items() if name in first_names.values() and _wants_gpu(b)}
    chosen = _spread(engines, cards)
    shares = _shares(engines, chosen, cards)
    backends = dict(config.backends)
    for name, backend in process_of.items():
        if (first := first_names[backend.model_dump_json()]) in engines:
            gpus = backend.gpus if _named_device(backend) else chosen[first]
            backends[name] = backends[name].replace(
                gpus=gpus, memory_share=shares.get(first, backend.memory_share)
            )
    return config.replace(backends=backends)


def _wants_gpu(backend: BackendConfig) -> bool:
    on_gpu = backend.device == "auto" or backend.device.startswith("cuda")
    return on_gpu and not backend.url and backend.gpus != () and VISIBLE not in backend.env


def _named_device(backend: BackendConfig) -> tuple[int, ...] | None:
    number = backend.device.removeprefix("cuda:")
    return (int(number),) if number.isdecimal() and backend.gpus is None else None


def _option(backend: BackendConfig, name: str) -> float | None:
    value = backend.options.get(name, backend.options.get(name.replace("_", "-")))
    return value if isinstance(value, int | float) else None


def _width(backend: BackendConfig) -> int:
    """How many GPUs its options ask for. Any engine's spelling counts, since a script can wrap any."""
    groups = (group for spec in ENGINES.values() for group in spec.parallel_options)
    return int(max(1, *(math.prod(_option(backend, name) or 1 for name in group) for group in groups)))


def _stated_share(backend: BackendConfig) -> float | None:
    own = (_option(backend, spec.share_option) for spec in ENGINES.values() if spec.share_option)
    return backend.memory_share or next(filter(None, own), None)


def _spread(engines: dict[str, BackendConfig], cards: Sequence[Card]) -> dict[str, tuple[int, ...]]:
    """Widest first, each takes the cards where it would get the most memory."""
    chosen = {name: gpus for name, b in engines.items() if (gpus := b.gpus or _named_device(b))}

    def room(card: int) -> float:
        tenants = sum(card in gpus for gpus in chosen.values())
        return max(round(cards[card].free / 2**30), 1) / (tenants + 1)

    for name in sorted((name for name in engines if name not in chosen), key=lambda n: -_width(engines[n])):
        best = sorted(range(len(cards)), key=room, reverse=True)[: _width(engines[name])]
        chosen[name] = tuple(sorted(best))
    return chosen


def _shares(
    engines: dict[str, BackendConfig], chosen: dict[str, tuple[int, ...]], cards: Sequence[Card]
) -> dict[str, float]:
    """An engine alone on idle cards keeps its own default."""
    shares: dict[str, float] = {}
    stated = {name: _stated_share(backend) for name, backend in engines.items()}
    for number, card in enumerate(cards):
        tenants = [name for name in engines if number in chosen[name]]
        free = card.free / card.total if card.total else 1
        taken = sum(stated[name] or 0 for name in tenants)
        if round(taken, 6) > 1:
            raise InputError(
                f"The memory shares of {', '.join(tenants)} add up to {taken:g} of GPU {number}. "
                "Lower memory_share, or give them different gpus."
            )
        if len(tenants) > 1 or free < IDLE:
            unstated = [name for name in tenants if not stated[name]]
            for name in unstated:
                share = math.floor(round((free - HEADROOM - taken) / len(unstated) * 100, 6)) / 100
                shares[name] = max(min(share, shares.get(name, 1)), LEAST_SHARE)
    return shares
