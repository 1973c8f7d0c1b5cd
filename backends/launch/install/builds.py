"""What an engine's environment must hold for this driver and this checkpoint."""

import os
import re
import sys
from dataclasses import dataclass
from importlib import metadata

from backends.launch import own_code
from backends.launch.checkpoint import Checkpoint
from backends.launch.gpu import cuda, gpus
from backends.spec import Package
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError

# gptqmodel's floor keeps uv from settling on an old release, which has no AWQ.
QUANTIZER_PACKAGES: dict[str, dict[str, tuple[str, ...]]] = {
    "transformers": {
        "awq": ("gptqmodel>=7.6",),
        "gptq": ("gptqmodel>=7.6", "optimum>=2.3"),
        "compressed-tensors": ("compressed-tensors>=0.15",),
        "bitsandbytes": ("bitsandbytes>=0.46.1",),
        "auto-round": ("auto-round>=0.5",),
        "torchao": ("torchao>=0.15",),
        "quanto": ("optimum-quanto",),
        "hqq": ("hqq>=0.2.1",),
    },
    "vllm": {"torchao": ("torchao",)},
}
"""By engine and `quant_method`. vLLM and LMDeploy have their own kernels for AWQ, GPTQ and FP8."""


@dataclass(frozen=True)
class Build:
    """How an environment differs from a plain install of its engine."""

    torch_backend: str | None = None
    quantization: str | None = None
    extra_packages: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    """What the model's own code imports, which is among `extra_packages`."""

    @property
    def suffix(self) -> str:
        return "".join(f"-{part}" for part in (self.torch_backend, self.quantization, *self.imports) if part)


def release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def build_for(engine: str, package: Package, config: BackendConfig, checkpoint: Checkpoint) -> Build:
    """Raises EngineError if no build of the engine can use the GPUs. It blocks."""
    packages = QUANTIZER_PACKAGES.get(engine, {}).get(checkpoint.quantization or "", ()) * config.weights
    backend = torch_backend(engine, package, config)
    runs_its_code = checkpoint.own_code if config.trust_remote_code and engine == "transformers" else None
    imports = runs_its_code.imports if runs_its_code else ()
    if checkpoint.is_adapter and engine == "transformers":
        imports = tuple(sorted({*imports, "peft"}))
    extras = (*packages, *(own_code.PACKAGES[name] for name in imports))
    if not (backend or config.version or package.version) and all(map(_is_installed, extras)):
        return Build()
    return Build(backend, checkpoint.quantization if packages else None, extras, imports)


def torch_backend(engine: str, package: Package, config: BackendConfig) -> str | None:
    """The build of torch to install where the usual one cannot use the GPUs. It blocks.

    Raises EngineError if there is none.
    """
    found, version = _driver_for(config), config.version or package.version
    if found is None or config.python or not (version or package.companions):
        return None
    last = package.last_for_cuda_12
    if version and last and release(version) <= release(last):
        why = found.obstacle(12)
    elif why := found.obstacle(13) if version else cuda.torch_obstacle(sys.executable, found):
        if chosen := {**os.environ, **config.env}.get("UV_TORCH_BACKEND"):
            return re.sub(r"[^\w.]", "", chosen)
        if last and not found.obstacle(12):
            update = "Update the driver, set" if found.cuda < 13 else "Set"
            raise EngineError(
                f'{engine} {version} {why}. {update} version = "{last}" (its last release for CUDA 12), '
                "or install a CUDA 12 build of it yourself and name that in python."
            )
        if found.torch_backend:
            return found.torch_backend
    if why:
        on_cpu = "" if package.needs_gpu else ', or set device = "cpu"'
        raise EngineError(f"{engine} {why}, and no other build runs here. Update the driver{on_cpu}.")
    return None


def fixed_torch_problem(package: Package, config: BackendConfig) -> str | None:
    """Why a torch that vlmdiff cannot replace, a script's or the config's own, will not use the GPUs."""
    found = _driver_for(config)
    if found is None or (not config.python and (package.version or package.companions)):
        return None
    if why := cuda.torch_obstacle(config.python or sys.executable, found):
        fitting = found.torch_backend
        remedy = f"Install it anew with uv's --torch-backend {fitting}" if fitting else "Update the driver"
        return f"Its torch {why}. {remedy}."
    return None


def _driver_for(config: BackendConfig) -> cuda.Driver | None:
    """None where the driver does not decide: a `command` may run elsewhere, and cuda-compat replaces it."""
    compat = (
        "compat" in config.env.get("LD_LIBRARY_PATH", "") or "VLLM_ENABLE_CUDA_COMPATIBILITY" in config.env
    )
    decides = gpus.wants_gpu(config) and not (config.command or compat) and gpus.visible_gpus()
    return cuda.driver() if decides else None


def _is_installed(requirement: str) -> bool:
    name, _, floor = requirement.partition(">=")
    try:
        return release(metadata.version(name)) >= release(floor)
    except metadata.PackageNotFoundError:
        return False
