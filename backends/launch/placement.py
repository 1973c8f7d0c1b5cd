"""Spreading launched engines over the GPUs, and sharing out the memory of a GPU that holds several."""

import math
from collections.abc import Sequence

from backends.launch.gpus import VISIBLE, Gpu
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.transforms.overrides import Overrides

HEADROOM = 0.1
"""The fraction of a GPU that is left out of the shares, since no engine counts its own CUDA context."""
IDLE = 0.95
LEAST_SHARE = 0.01


def place(config: Config, devices: Sequence[Gpu]) -> Config:
    """Fill in `gpus` and `memory_share` wherever the config leaves them open."""
    if not devices:
        return config
    process_of = {name: config.backend(name).replace(overrides=Overrides()) for name in config.backends}
    first_names = {backend.model_dump_json(): name for name, backend in reversed(process_of.items())}
    engines = {name: b for name, b in process_of.items() if name in first_names.values() and _wants_gpu(b)}
    chosen = _spread(engines, devices)
    shares = _shares(engines, chosen, devices)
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


def _gpu_count(backend: BackendConfig) -> int:
    """How many GPUs its options ask for. Any engine's spelling counts, since a script can wrap any."""
    groups = (group for spec in ENGINES.values() for group in spec.parallel_options)
    return int(max(1, *(math.prod(_option(backend, name) or 1 for name in group) for group in groups)))


def _stated_share(backend: BackendConfig) -> float | None:
    own = (_option(backend, spec.share_option) for spec in ENGINES.values() if spec.share_option)
    return backend.memory_share or next(filter(None, own), None)


def _spread(engines: dict[str, BackendConfig], devices: Sequence[Gpu]) -> dict[str, tuple[int, ...]]:
    """Engines that need more GPUs choose first. Each takes those where it would get the most memory."""
    chosen = {name: gpus for name, b in engines.items() if (gpus := b.gpus or _named_device(b))}

    def room(device: int) -> float:
        sharers = sum(device in gpus for gpus in chosen.values())
        return max(round(devices[device].free / 2**30), 1) / (sharers + 1)

    for name in sorted(
        (name for name in engines if name not in chosen), key=lambda n: -_gpu_count(engines[n])
    ):
        best = sorted(range(len(devices)), key=room, reverse=True)[: _gpu_count(engines[name])]
        chosen[name] = tuple(sorted(best))
    return chosen


def _shares(
    engines: dict[str, BackendConfig], chosen: dict[str, tuple[int, ...]], devices: Sequence[Gpu]
) -> dict[str, float]:
    """An engine alone on idle GPUs keeps its own default."""
    shares: dict[str, float] = {}
    stated = {name: _stated_share(backend) for name, backend in engines.items()}
    for number, device in enumerate(devices):
        sharers = [name for name in engines if number in chosen[name]]
        free = device.free / device.total if device.total else 1
        taken = sum(stated[name] or 0 for name in sharers)
        if round(taken, 6) > 1:
            raise InputError(
                f"The memory shares of {', '.join(sharers)} add up to {taken:g} of GPU {number}. "
                "Lower memory_share, or give them different gpus."
            )
        if len(sharers) > 1 or free < IDLE:
            unstated = [name for name in sharers if not stated[name]]
            for name in unstated:
                share = math.floor(round((free - HEADROOM - taken) / len(unstated) * 100, 6)) / 100
                shares[name] = max(min(share, shares.get(name, 1)), LEAST_SHARE)
    return shares
