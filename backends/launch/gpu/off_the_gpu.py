"""The reference off the GPU: on the CPU, or else without weights, when the GPUs have no room for it."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from backends.launch import sharing
from backends.launch.checkpoint import Checkpoint, checkpoint_of
from backends.launch.gpu.gpus import Gpu
from backends.launch.gpu.memory import GIB, RUNTIME_BYTES, Demand
from backends.launch.gpu.placement import is_placed, is_too_large
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.sentences import say

CPU_TIMEOUT = 1800
"""A CPU can take many minutes over a large image, and shows no progress meanwhile."""
_RAM_PART = 0.8
"""How much of the available RAM it may take. A replay converts weights to float32 beside the stored ones."""
_CGROUP = Path("/sys/fs/cgroup")
_UNCHECKED = say(
    "This compares only the prompt, its tokens and the pixels. The model, the decoding and the answer stay "
    "unchecked, so no run can pass. To check them, make a golden file with `vlmdiff record` where a GPU is "
    "free, and give it to `check --golden`. Or free {needed} GiB of a GPU (in vLLM, lower "
    "--gpu-memory-utilization), or start `vlmdiff worker` on another machine and set backends.{name}.url."
)


def with_room_for_the_reference(
    config: Config, devices: Sequence[Gpu], checkpoints: Mapping[str, Checkpoint]
) -> tuple[Config, list[str]]:
    """It moves only if it has a server or another engine to be compared with, and its place is not stated.

    A model with its own code keeps its weights, since it builds the prompt inside them.
    """
    demands = {name: Demand(config.backend(name), checkpoint) for name, checkpoint in checkpoints.items()}
    crowded_out = [name for name, demand in demands.items() if _has_no_room(name, demand, devices)]
    if not config.backends.keys() - crowded_out:
        return config, []
    backends, ram = dict(config.backends), _RAM_PART * available_ram()
    remarks: list[str] = []
    for name in (name for name in crowded_out if _may_move(demands[name].backend)):
        demand, stated = demands[name], backends[name]
        slower = {} if "timeout" in stated.model_fields_set else {"timeout": CPU_TIMEOUT}
        if _is_running(name, demand.backend.replace(device="cpu")) or demand.usual(1) <= ram:
            backends[name], ram = stated.replace(device="cpu", **slower), ram - demand.usual(1)
            remarks.append(
                say(
                    "{name} does not fit in the free GPU memory, so it runs on the CPU, which is slow.",
                    name=name,
                )
            )
        elif "weights" not in stated.model_fields_set and not demand.checkpoint.own_code:
            backends[name] = stated.replace(weights=False)
            remarks.append(
                say(
                    "{name} fits neither in the free GPU memory nor in RAM, so it loads no weights.",
                    name=name,
                )
            )
            remarks.append(_UNCHECKED.format(name=name, needed=int(demand.usual(1) // GIB) + 1))
    return config.replace(backends=backends), remarks


def in_float32_on_a_cpu(config: Config, devices: Sequence[Gpu]) -> Config:
    """A CPU is slow in 16 bits, and a replay computes in float32 anyway. So the reference gets that, if its
    dtype is not stated and its weights then fit in RAM.
    """
    own = [name for name, backend in config.backends.items() if backend.engine == "transformers"]
    unstated = [name for name in own if "dtype" not in config.backends[name].model_fields_set]
    if len(unstated) != 1 or (name := unstated[0]) != (config.reference or own[0]):
        return config  # two whose dtype is not stated are meant to have the same one
    backend, wide = config.backend(name), config.backend(name).replace(dtype="float32")
    on_a_cpu = backend.device == "cpu" or (
        backend.device == "auto" and not devices and sys.platform != "darwin"
    )
    if not (on_a_cpu and backend.weights) or backend.url:
        return config
    if not _is_running(name, wide):
        demand = Demand(wide, checkpoint := checkpoint_of(wide))
        fits = checkpoint.size and demand.usual(1) <= _RAM_PART * available_ram()
        if not fits or checkpoint.quantization or checkpoint.own_code or _is_running(name, backend):
            return config
    return config.replace(backends=config.backends | {name: config.backends[name].replace(dtype="float32")})


def _may_move(backend: BackendConfig) -> bool:
    spec = ENGINES.get(backend.engine)
    return spec is not None and "weights" in spec.keys.launched and backend.device == "auto"


def _has_no_room(name: str, demand: Demand, devices: Sequence[Gpu]) -> bool:
    known = all(device.total for device in devices)
    if not (known and is_placed(demand.backend)) or _is_running(name, demand.backend):
        return False
    if not (demand.weights or demand.stated_gpus or demand.stated_share):  # whatever its size is
        return all(device.free < RUNTIME_BYTES for device in devices)
    return is_too_large(demand, devices)


def _is_running(name: str, backend: BackendConfig) -> bool:
    """A running vlmdiff server shares its own copy."""
    return bool(sharing.find(sharing.identity(name, backend)))


def available_ram() -> int:
    """In a container, psutil gives the host's. The cgroup's cached files can be dropped, and so are free."""
    available = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError, KeyError):  # there is no cgroup, or its limit is "max"
        used = dict(line.split() for line in (_CGROUP / "memory.stat").read_text("ascii").splitlines())
        return min(available, int((_CGROUP / "memory.max").read_text("ascii")) - int(used["anon"]))
    return available
