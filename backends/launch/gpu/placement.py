"""Placing a config's launched engines on the GPUs, or saying why they cannot fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from backends.launch import sharing
from backends.launch.checkpoint import Checkpoint
from backends.launch.gpu.gpus import VISIBLE, Gpu, wants_gpu
from backends.launch.gpu.layout import IDLE, LEAST_SHARE, Layout, fits_alone, lay_out, room
from backends.launch.gpu.memory import GIB, Demand
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.config.turns import TurnGroup
from vlmdiff.errors import InputError
from vlmdiff.sentences import joined, listed, say
from vlmdiff.transforms.overrides import Overrides

_MOST_GPUS_SUGGESTED = 16
_SAVED_BY_4_BITS = 2 / 3
"""The embeddings and the vision tower usually stay as they are."""


def place(config: Config, devices: Sequence[Gpu]) -> Config:
    """Fill in `gpus` and `memory_share` wherever the config leaves them open, knowing no model's size."""
    return place_by_size(config, devices, {})[0]


def place_beside_server(
    config: Config, devices: Sequence[Gpu], checkpoints: Mapping[str, Checkpoint]
) -> tuple[Config, list[str]]:
    """An engine that a running server shares needs no more memory, and takes turns if it does there.

    It is still placed, as on idle GPUs, for the case that the server goes away.
    """
    shared = {
        name: engine
        for name in checkpoints
        for first in checkpoints  # a process is named after the first of its backends
        if (engine := sharing.find(sharing.identity(first, config.backend(name))))
    }
    own = {name: backend for name, backend in config.backends.items() if name not in shared}
    placed, remarks = place_by_size(config.replace(backends=own), devices, checkpoints)
    theirs, _ = place_by_size(
        config.replace(backends={name: config.backends[name] for name in shared}, turns=()),
        [replace(device, free=device.total) for device in devices],
        checkpoints,
    )
    named = {name for group in (*placed.turns, *theirs.turns) for name in group.backends}
    waiting = tuple(name for name, engine in shared.items() if engine.takes_turns and name not in named)
    turns = (*placed.turns, *theirs.turns, *([TurnGroup(backends=waiting)] if waiting else []))
    backends = config.backends | placed.backends | theirs.backends
    return config.replace(backends=backends, turns=tuple(dict.fromkeys(turns))), remarks


def place_by_size(
    config: Config, devices: Sequence[Gpu], checkpoints: Mapping[str, Checkpoint]
) -> tuple[Config, list[str]]:
    """The placed config, and what its user should be told. `checkpoints` are by backend."""
    if not devices:
        return config, []
    processes = {name: config.backend(name).replace(overrides=Overrides()) for name in config.backends}
    first_names = {backend.model_dump_json(): name for name, backend in reversed(processes.items())}
    process_of = {name: first_names[backend.model_dump_json()] for name, backend in processes.items()}
    sized = checkpoints if all(device.total for device in devices) else {}
    demands = {
        name: Demand(backend, sized.get(name, Checkpoint()))
        for name, backend in processes.items()
        if process_of[name] == name and is_placed(backend)
    }
    for name, demand in demands.items():
        _check_heads(name, demand, len(devices))
    if too_large := {name: demand for name, demand in demands.items() if is_too_large(demand, devices)}:
        raise _refusal(too_large, devices)
    scorers = (name for name in demands if _can_score(processes[name]))
    layout = lay_out(demands, devices, process_of.get(config.reference or "") or next(scorers, None))
    backends = dict(config.backends)
    for name, first in process_of.items():
        if first in demands:
            stated = backends[name]
            backends[name] = stated.replace(
                gpus=stated.gpus if demands[first].stated_gpus else layout.gpus[first],
                memory_share=layout.shares.get(first, stated.memory_share),
            )
    turns = tuple(dict.fromkeys((*config.turns, *layout.turns)))
    return config.replace(backends=backends, turns=turns), _remarks(demands, layout, devices)


def is_placed(backend: BackendConfig) -> bool:
    return wants_gpu(backend) and VISIBLE not in backend.env


def _can_score(backend: BackendConfig) -> bool:
    return backend.engine in ENGINES and ENGINES[backend.engine].capabilities.score


def _check_heads(name: str, demand: Demand, gpus: int) -> None:
    size = demand.tensor_parallel_size(demand.stated_width or 1)
    if size and demand.checkpoint.heads % size:
        sizes = [str(n) for n in range(1, gpus + 1) if demand.divides_heads(n)]
        raise InputError(
            say(
                "backends.{name} cannot spread over {size} GPUs: tensor parallelism must divide the {heads} "
                "attention heads of {model}. Give it {sizes}.",
                name=name,
                size=size,
                heads=demand.checkpoint.heads,
                model=demand.backend.model,
                sizes=listed(sizes, " or "),
            )
        )


def is_too_large(demand: Demand, devices: Sequence[Gpu]) -> bool:
    """The estimate never overrules stated `gpus` or a stated share."""
    if not demand.is_certain or demand.stated_gpus or demand.stated_share:
        return False
    stated = demand.stated_width and min(demand.stated_width, len(devices))
    widths = [stated] if stated else demand.possible_widths(len(devices))
    return not any(fits_alone(demand, width, devices) for width in widths)


def _refusal(too_large: Mapping[str, Demand], devices: Sequence[Gpu]) -> InputError:
    worst = max(too_large.values(), key=lambda demand: demand.weights)
    names = [name for name, demand in too_large.items() if demand.backend.model == worst.backend.model]
    free, largest = sum(device.free for device in devices), max(device.total for device in devices)

    def gpus_for(demand: Demand) -> float:
        widths = demand.possible_widths(_MOST_GPUS_SUGGESTED)
        return next((width for width in widths if demand.least(width) <= IDLE * largest), math.inf)

    remedies = [say("one GPU with {size} GiB free", size=math.ceil(worst.least(1) / IDLE / GIB))]
    if 1 < (count := max(gpus_for(too_large[name]) for name in names)) < math.inf:
        remedies.append(
            say(
                "{count} idle GPUs of {size:.0f} GiB, and options that spread it over them"
                if worst.stated_width
                else "{count} idle GPUs of {size:.0f} GiB",
                count=count,
                size=largest / GIB,
            )
        )
    idle = [replace(device, free=device.total) for device in devices]
    if taken := not any(is_too_large(too_large[name], idle) for name in names):
        remedies = [say("freeing memory that other programs hold, such as a server's gpu_memory_utilization")]
    if all(too_large[name].backend.engine == "transformers" for name in names):
        remedies.append(say('device = "cpu", which is slow'))
    if worst.backend.dtype == "float32":
        remedies.append(say('dtype = "bfloat16"'))
    if not worst.checkpoint.quantization and worst.least(1) - worst.weights * _SAVED_BY_4_BITS <= IDLE * free:
        remedies.append(say("a 4-bit checkpoint of the model (AWQ or GPTQ)"))
    return InputError(
        say(
            "{model} does not fit for {names}, {when}: its weights take {weights:.0f} GiB, and {free:.0f} "
            "GiB is free on {gpus}. No weights were downloaded. What would work: "
            "{remedies}; a smaller model; or a server elsewhere, attached with url, beside a "
            "transformers backend with weights = false, which compares their inputs and needs no GPU. To "
            "try it here anyway, set gpus.",
            model=worst.backend.model,
            names=listed(names),
            when=say("beside what other programs hold" if taken else "even with the GPUs to itself"),
            weights=worst.weights / GIB,
            free=free / GIB,
            gpus=say("{count} GPUs" if devices[1:] else "1 GPU", count=len(devices)),
            remedies=joined(remedies, "; "),
        )
    )


def _remarks(demands: Mapping[str, Demand], layout: Layout, devices: Sequence[Gpu]) -> list[str]:
    remarks: list[str] = []
    unread = {str(d.backend.model): None for d in demands.values() if d.loads_the_model and not d.weights}
    if not all(device.total for device in devices):
        remarks += [
            say("The driver does not give the GPU's memory, so the engines share it equally.")
        ] * bool(unread)
    elif unread:
        remarks.append(
            say(
                "The size of {unread} could not be read, so GPU memory is shared out without it, and may "
                "not be enough.",
                unread=listed(list(unread)),
            )
        )
    tight = [name for name, demand in demands.items() if _is_tight(name, demand, layout, devices)]
    if tight:
        remarks.append(
            say(
                "GPU memory is tight for {tight}: loading, or a large image, may run out of it.",
                tight=listed(tight),
            )
        )
    return remarks


def _is_tight(name: str, demand: Demand, layout: Layout, devices: Sequence[Gpu]) -> bool:
    gpus, share = layout.gpus[name], demand.stated_share or layout.shares.get(name)
    used = [devices[gpu] for gpu in gpus if gpu < len(devices)]
    limits = ((share + LEAST_SHARE) * device.total if share else room(device) for device in used)
    return demand.is_certain and any(demand.usual(len(gpus)) > limit for limit in limits)
