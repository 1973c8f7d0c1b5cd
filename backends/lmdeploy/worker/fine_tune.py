"""An adapter given as the model, in LMDeploy's terms: its base, with the adapter among the options."""

import json
from pathlib import Path

from ...workers.adapter_weights import WEIGHTS, check_weights
from ...workers.adapters import CONFIG, Adapter, adapter_of, own_file
from ...workers.server import Json, Refused

_PREFIX = "base_model.model."


def on_its_base(settings: Json, scratch: Path) -> Json:
    """`scratch` is an empty folder, which must last until the model is loaded."""
    adapter = adapter_of(settings["model"], settings["revision"])
    if adapter is None:
        return settings
    options = settings["options"]
    if options.get("backend") == "turbomind":
        raise Refused('TurboMind takes no adapter: set options.backend = "pytorch", or merge the adapter.')
    _write_for_lmdeploy(adapter, scratch)
    return settings | {
        "model": adapter.base[0],
        "revision": adapter.base[1],
        "served_name": settings["served_name"] or adapter.name,
        "options": options | {"adapters": (options.get("adapters") or {}) | {adapter.name: str(scratch)}},
    }


def _write_for_lmdeploy(adapter: Adapter, folder: Path) -> None:
    """The same tensors, with the only settings that LMDeploy reads, under the names in the base's files.

    It pins a PEFT that drops every setting of a config in which one is new to it.
    """
    from safetensors.torch import load_file, save_file

    own = Path(adapter.folder())
    if not (own / WEIGHTS).is_file():
        raise Refused(f"The adapter {adapter.source[0]} has no {WEIGHTS}.")
    check_weights(adapter)
    config = adapter.config()
    if (kind := config.get("peft_type")) != "LORA":
        raise Refused(
            f"LMDeploy takes only LoRA, and the {CONFIG} of {adapter.source[0]} has peft_type {kind!r}."
        )
    stored, renamed, targets = _modules_on_disk(adapter), {}, set()
    for key, tensor in load_file(own / WEIGHTS).items():
        module, lora, matrix = key.removeprefix(_PREFIX).partition(".lora_")
        if matrix not in ("A.weight", "B.weight"):
            raise Refused(f"LMDeploy takes only plain LoRA matrices, and not {key}. Merge the adapter.")
        renamed[_PREFIX + _as_stored(module, stored) + lora + matrix] = tensor
        targets.add(module.rpartition(".")[2])
    kept = {name: config[name] for name in ("peft_type", "r", "lora_alpha") if name in config}
    (folder / CONFIG).write_text(json.dumps(kept | {"target_modules": sorted(targets)}))
    save_file(renamed, folder / WEIGHTS, {"format": "pt"})


def _modules_on_disk(adapter: Adapter) -> list[str]:
    from safetensors import safe_open

    keys = []
    if index := own_file(*adapter.base, "model.safetensors.index.json"):
        keys = list(json.loads(index.read_bytes())["weight_map"])
    elif whole := own_file(*adapter.base, "model.safetensors"):
        with safe_open(whole, "pt") as file:
            keys = file.keys()
    return [key.removesuffix(".weight") for key in keys if key.endswith(".weight")]


def _as_stored(module: str, stored: list[str]) -> str:
    """transformers renames only the start of a key as it loads, so the name with the same end is the one."""
    parts = module.split(".")
    for start in range(len(parts)):
        end = "." + ".".join(parts[start:])
        if alike := [name for name in stored if f".{name}".endswith(end)]:
            return alike[0] if len(alike) == 1 else module
    return module
