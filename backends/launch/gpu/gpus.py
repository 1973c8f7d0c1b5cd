"""The NVIDIA GPUs that this process may use, read without starting CUDA."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpu:
    id: str
    """How CUDA_VISIBLE_DEVICES names it."""
    name: str
    total: int
    """Bytes; 0 where the driver does not say."""
    free: int


def visible_gpus() -> list[Gpu]:
    """A config's `gpus` are positions in this list."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        listed = os.environ.get(VISIBLE)
        names = map(str, range(pynvml.nvmlDeviceGetCount())) if listed is None else listed.split(",")
        devices = []
        with suppress(pynvml.NVMLError, LookupError):  # CUDA too reads up to the first name it does not know
            for name in names:
                devices.append(_read_gpu(name.strip()))
        return devices
    finally:
        pynvml.nvmlShutdown()


def _read_gpu(name: str) -> Gpu:
    handle = _handle(name)
    try:
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError:  # unified memory, or no permission
        return Gpu(name, pynvml.nvmlDeviceGetName(handle), 0, 0)
    return Gpu(name, pynvml.nvmlDeviceGetName(handle), memory.total, memory.free)


def _handle(name: str) -> Any:
    if name.isdecimal():
        return pynvml.nvmlDeviceGetHandleByIndex(int(name))
    if name.startswith("MIG-"):
        return pynvml.nvmlDeviceGetHandleByUUID(name)
    for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
        if name.startswith("GPU-") and pynvml.nvmlDeviceGetUUID(handle).startswith(name):
            return handle
    raise LookupError(name)


def wants_gpu(backend: BackendConfig) -> bool:
    """Whether it is launched here, and uses an NVIDIA GPU if there is one."""
    on_gpu = backend.weights and (backend.device == "auto" or backend.device.startswith("cuda"))
    return on_gpu and not backend.url and backend.gpus != () and backend.env.get(VISIBLE) not in ("", "-1")


def environment_for(gpus: Sequence[int] | None) -> Mapping[str, str]:
    """The variables that show an engine these GPUs only."""
    if gpus is None:
        return {}
    devices = visible_gpus()
    if missing := [gpu for gpu in gpus if gpu >= len(devices)]:
        raise EngineError(
            say(
                "gpus names GPU {missing}, but the GPUs here are numbered 0 to {last}."
                if devices
                else "gpus names GPU {missing}, but no NVIDIA GPU was found.",
                missing=missing[0],
                last=len(devices) - 1,
            )
        )
    # The driver numbers GPUs by bus, and CUDA by speed unless told otherwise.
    return {VISIBLE: ",".join(devices[gpu].id for gpu in gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
