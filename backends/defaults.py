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
"""About the least in which one engine holds it: 7 GiB of weights, a cache and activations."""


def with_defaults(config: Config) -> tuple[Config, str]:
    """The config checked and placed on the GPUs, and a sentence for the page ("" if it has backends)."""
    cards, notice = gpus.visible_cards(), ""
    if cards and sharing.find():  # what fills the cards is borrowed, or gone before we launch
        cards = [replace(card, free=card.total) for card in cards]
    if not config.backends:
        config, notice = _on_gpus(config, cards) if cards else _on_cpu(config)
        Config.parse(config.model_dump(include={"reference", "backends"}), "With the default backends")
    check_keys(config)
    return place(config, cards), notice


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


def _on_gpus(config: Config, cards: list[gpus.Card]) -> tuple[Config, str]:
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
        if _least_room(place(config, cards), cards) < GPU_MODEL_BYTES:
            notice += " A copy of it for each engine may not fit in the free GPU memory: --model names a smaller one."
    return config, notice


def _least_room(config: Config, cards: list[gpus.Card]) -> float:
    return min(
        (backend.memory_share or 1) * cards[card].total or GPU_MODEL_BYTES
        for backend in config.backends.values()
        for card in backend.gpus or ()
    )
