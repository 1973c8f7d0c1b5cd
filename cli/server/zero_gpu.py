"""Serving on ZeroGPU: which backends get its GPU, and what is said about it."""

import os
from collections.abc import Sequence
from pathlib import Path

from backends.defaults import with_defaults
from backends.registry import ENGINES, build_pool
from cli.wiring import given_config
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runtime.backend import Backend, Vocabularies
from vlmdiff.runtime.pool import BackendPool

DIAGNOSIS_SECONDS = 60
"""For each column, unless the config says. The usual limit is all of a free account's day."""
_PROCESS_KEYS = {"python", "command", "version", "env", "gpus", "memory_share"}


def _off_the_gpu(backend: BackendConfig) -> str | None:
    """What keeps a launched backend in a process of its own, where ZeroGPU lends no GPU."""
    given = backend.model_dump(exclude_defaults=True)
    if backend.engine != "transformers":
        return backend.engine
    if backend.device not in ("auto", "cuda", "cuda:0"):
        return "it sets device"
    return next((f"it sets {key}" for key in given if key in _PROCESS_KEYS or key == "weights"), None)


def notice(config: Config) -> str:
    reasons = {name: _off_the_gpu(backend) for name, backend in config.backends.items() if not backend.url}
    said = []
    if on_gpu := [name for name, reason in reasons.items() if not reason]:
        said.append(
            f"On ZeroGPU: {', '.join(on_gpu)}. Answers, replays and Diagnose spend your own daily GPU quota "
            "at Hugging Face."
        )
    if on_cpu := [f"{name} ({reason})" for name, reason in reasons.items() if reason]:
        said.append(f"On the CPU: {', '.join(on_cpu)}.")
    return " ".join(said)


def read_config(
    path: Path | None,
    model: str | None = None,
    trust_remote_code: bool = False,
    servers: Sequence[str] | None = None,
    assignments: Sequence[str] | None = None,
) -> tuple[Config, str]:
    """As on a machine with no GPU, since there is none to place engines on."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # `spaces` sets it again in the fork that gets the GPU.
    given, said = given_config(path, model, trust_remote_code, servers, assignments)
    config, _ = with_defaults(given)
    if "seconds" not in config.diagnosis.model_fields_set:
        config = config.replace(diagnosis=config.diagnosis.replace(seconds=DIAGNOSIS_SECONDS))
    default = f"No backends are configured, so this compares {config.model} in float32 and bfloat16."
    return config, default if said and not servers else said


def start_pool(config: Config) -> BackendPool:
    """Load the models and report to ZeroGPU. Call it on the main thread, before serving."""
    from backends.transformers.zero_gpu import device
    from backends.transformers.zero_gpu.backend import ZeroGpuBackend

    def transformers(name: str, backend: BackendConfig, vocabularies: Vocabularies) -> Backend:
        if backend.url or _off_the_gpu(backend):
            return ENGINES["transformers"](name, backend, vocabularies)
        return ZeroGpuBackend(name, backend, vocabularies)

    pool = build_pool(config, {**ENGINES, "transformers": transformers})
    device.start_up()
    return pool
