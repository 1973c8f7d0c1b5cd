"""A config as it will run on this machine: what is compared when it names no backends, and where."""

from dataclasses import replace

from backends.config_keys import check_keys
from backends.launch import gpus, sharing
from backends.launch.placement import place
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPU_MODEL = "Qwen/Qwen2.5-VL-3B-Instruct"
GPU_MODEL_LICENCE = "the Qwen Research License, which allows non-commercial use only"
GPU_MODEL_BYTES = 10 * 2**30
"""Roughly the least memory that one engine needs for it: 7 GiB of weights, a cache and activations."""


def with_defaults(config: Config) -> tuple[Config, str]:
    """The config checked and placed on the GPUs, and a sentence for the page ("" if it has backends)."""
    devices, notice = gpus.visible_gpus(), ""
    if (
        devices and sharing.find()
    ):  # a running server's engines will be shared, so their memory counts as free
        devices = [replace(device, free=device.total) for device in devices]
    if not config.backends:
        config, notice = _on_gpus(config, devices) if devices else _on_cpu(config)
        Config.parse(config.model_dump(include={"reference", "backends"}), "With the default backends")
    check_keys(config)
    return place(config, devices), notice


def _one_tile(model: str) -> dict[str, bool]:
    return {"do_image_splitting": False} if "smolvlm" in model.lower() else {}


def _on_cpu(config: Config) -> tuple[Config, str]:
    model = config.model or SMALL_MODEL
    backends = {
        f"hf-{dtype}": BackendConfig(engine="transformers", dtype=dtype, processor=_one_tile(model))
        for dtype in ("float32", "bfloat16")
    }
    notice = (
        f"No backends are configured and there is no NVIDIA GPU, so this compares {model} in transformers "
        f"float32 and bfloat16{', one tile per image' if _one_tile(model) else ''}."
    )
    return config.replace(model=model, backends=backends), notice


def _on_gpus(config: Config, devices: list[gpus.Gpu]) -> tuple[Config, str]:
    model = config.model or GPU_MODEL
    backends = {
        name: BackendConfig(engine=engine, options=options)
        for engine, spec in ENGINES.items()
        for name, options in spec.gpu_defaults.items()
    }
    *titles, last = (spec.title for spec in ENGINES.values() if spec.gpu_defaults)
    config = config.replace(model=model, backends=backends)
    notice = f"No backends are configured, so this compares {model} in {', '.join(titles)} and {last}."
    if model == GPU_MODEL:
        notice += f" The model is under {GPU_MODEL_LICENCE}."
        if _smallest_share(place(config, devices), devices) < GPU_MODEL_BYTES:
            notice += " One copy for each engine may not fit in GPU memory. Pass a smaller one to --model."
    return config, notice


def _smallest_share(config: Config, devices: list[gpus.Gpu]) -> float:
    return min(
        (backend.memory_share or 1) * devices[device].total or GPU_MODEL_BYTES
        for backend in config.backends.values()
        for device in backend.gpus or ()
    )
