"""What the header of an adapter's weights shows to be wrong, before any engine loads its base."""

import json
from pathlib import Path

from .adapters import CONFIG, Adapter, own_file
from .server import Json, Refused

WEIGHTS = "adapter_model.safetensors"
_LONGEST_HEADER = 10**8
"""The format's own limit."""


def check_weights(adapter: Adapter) -> None:
    """Weights in another format are left to the engine."""
    name, file = adapter.source[0], own_file(*adapter.source, WEIGHTS)
    if file is None:
        return
    if (shapes := _shapes(file)) is None:
        raise Refused(
            f"The {WEIGHTS} of {name} is cut short or damaged, at {file.stat().st_size:,} bytes. "
            "Copy or download it again."
        )
    config = adapter.config()
    if config.get("peft_type") != "LORA" or config.get("target_parameters") or not adapter.rank:
        return  # PEFT stacks the matrices of a parameter that holds several experts
    stated = {config.get("r"), *(config.get("rank_pattern") or {}).values()}
    held = {shape[0] for key, shape in shapes.items() if key.endswith(".lora_A.weight") and shape}
    if held and held.isdisjoint(stated):
        raise Refused(
            f"The matrices of the adapter {name} have rank {min(held)}, and its {CONFIG} says r = "
            f"{config.get('r')!r}. Use the {CONFIG} that was saved with these weights."
        )


def _shapes(file: Path) -> dict[str, list[int]] | None:
    """None unless the file is as long as its header says."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if length > _LONGEST_HEADER:
            return None
        try:
            tensors: Json = json.loads(stream.read(length))
            tensors.pop("__metadata__", None)
            end = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
            whole = 8 + length + end == file.stat().st_size
            return {key: list(tensor["shape"]) for key, tensor in tensors.items()} if whole else None
        except (ValueError, TypeError, LookupError, AttributeError):
            return None
