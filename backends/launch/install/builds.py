"""What an engine's environment must hold for this driver and this checkpoint."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from importlib import metadata

from backends.failures import LastingError
from backends.launch import own_code
from backends.launch.checkpoint import Checkpoint
from backends.launch.gpu import cuda, gpus
from backends.spec import Package
from vlmdiff.config.backend import BackendConfig
from vlmdiff.sentences import joined, say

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
    """Raises LastingError if the engine cannot run the model, or cannot use the GPUs. It blocks."""
    check_model(engine, package, config, checkpoint)
    packages = QUANTIZER_PACKAGES.get(engine, {}).get(checkpoint.quantization or "", ()) * config.weights
    backend = torch_backend(engine, package, config)
    runs_its_code = checkpoint.own_code if config.trust_remote_code and engine == "transformers" else None
    imports = runs_its_code.imports if runs_its_code else ()
    if checkpoint.is_adapter and engine == "transformers":
        imports = tuple(sorted({*imports, "peft"}))
    imported = own_code.requirements(imports, config.version) if imports else {}
    extras = (*packages, *imported.values())
    if not (backend or config.version or package.version) and all(map(_is_installed, extras)):
        return Build()
    return Build(backend, checkpoint.quantization if packages else None, extras, tuple(imported))


def check_model(engine: str, package: Package, config: BackendConfig, checkpoint: Checkpoint) -> None:
    """Raises LastingError if it cannot run the model. That is known only of the default release.

    Options such as hf_overrides make the engine read another config than the checkpoint's.
    """
    is_default = config.version in (None, package.version) and not (config.python or config.command)
    is_as_stored = not any(key.lstrip("-").replace("-", "_").startswith("hf_") for key in config.options)
    if is_default and is_as_stored and package.obstacle and (why := package.obstacle(checkpoint.config)):
        raise LastingError(
            say(
                "{engine} {version} cannot run {model}: {why}.",
                engine=engine,
                version=package.version,
                model=config.model,
                why=why,
            )
        )


def last_for_the_driver(package: Package, config: BackendConfig) -> str | None:
    """An earlier release that runs here, if the driver is too old for the config's. It blocks."""
    found, version = _driver_for(config), config.version or package.version
    if not (found and found.needs_cuda_12 and version) or _chosen_torch_backend(config):
        return None
    last = _last_for_cuda_12(package, version, found)
    return last if last and release(last) < release(version) else None


def _last_for_cuda_12(package: Package, version: str, found: cuda.Driver) -> str | None:
    wheel = package.cuda_12_wheel
    if wheel and found.needs_cuda_12 and release(wheel.version) <= release(version):
        return wheel.version
    return package.last_for_cuda_12


def _chosen_torch_backend(config: BackendConfig) -> str | None:
    return {**os.environ, **config.env}.get("UV_TORCH_BACKEND")


def torch_backend(engine: str, package: Package, config: BackendConfig) -> str | None:
    """The build of torch to install where the usual one cannot use the GPUs. It blocks.

    Raises LastingError if there is none.
    """
    found, version = _driver_for(config), config.version or package.version
    if found is None or config.python or not (version or package.companions):
        return None
    last = package.last_for_cuda_12
    if version and last and release(version) <= release(last):
        why = found.obstacle(12)
    elif why := found.obstacle(13) if version else cuda.torch_obstacle(sys.executable, found):
        if chosen := _chosen_torch_backend(config):
            return re.sub(r"[^\w.]", "", chosen)
        last = _last_for_cuda_12(package, version or "0", found)
        if package.cuda_12_wheel and version == last == package.cuda_12_wheel.version:
            return package.cuda_12_wheel.torch_backend
        if last and not found.obstacle(12):
            remedy = say(
                'Update the driver, set version = "{last}" (which has a build for CUDA 12), or install a '
                "CUDA 12 build of it yourself and name that in python."
                if found.cuda < 13
                else 'Set version = "{last}" (which has a build for CUDA 12), or install a CUDA 12 build of '
                "it yourself and name that in python.",
                last=last,
            )
            raise LastingError(joined([say("{who} {did}.", who=f"{engine} {version}", did=why), remedy]))
        if found.torch_backend:
            return found.torch_backend
    if why:
        remedy = say(
            "Update the driver." if package.needs_gpu else 'Update the driver, or set device = "cpu".'
        )
        raise LastingError(
            joined([say("{engine} {why}, and no other build runs here.", engine=engine, why=why), remedy])
        )
    return None


def engine_requirement(engine: str, version: str, package: Package, build: Build) -> str:
    """What uv is to install of the engine itself."""
    wheel = package.cuda_12_wheel
    if wheel and (version, build.torch_backend) == (wheel.version, wheel.torch_backend):
        return f"{engine} @ {wheel.url.format(machine=platform.machine())}"
    return f"{engine}=={version}"


def fixed_torch_problem(package: Package, config: BackendConfig) -> str | None:
    """Why a torch that vlmdiff cannot replace, a script's or the config's own, will not use the GPUs."""
    found = _driver_for(config)
    if found is None or (not config.python and (package.version or package.companions)):
        return None
    if why := cuda.torch_obstacle(config.python or sys.executable, found):
        fitting = found.torch_backend
        remedy = say(
            "Install it anew with uv's --torch-backend {fitting}." if fitting else "Update the driver.",
            fitting=fitting,
        )
        return joined([say("Its torch {why}.", why=why), remedy])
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
