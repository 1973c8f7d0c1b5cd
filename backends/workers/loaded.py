"""What an engine really loaded: its resolved config, and a fingerprint of each weight."""

from collections.abc import Mapping
from typing import Any

import torch

from .server import Json

_FOLDS = 16
_AT_ONCE = 2**22


def describe_loaded(model: Any, config: Any, facts: Json, weights: bool = True) -> Json:
    """`facts` are short texts such as the adapter's name. Without `weights`, the model is one shard."""
    stated = config.to_dict() if hasattr(config, "to_dict") else {}
    quantization = stated.get("quantization_config")
    own = {
        "revision": getattr(config, "_commit_hash", None),
        "quantisation": quantization.get("quant_method") if isinstance(quantization, Mapping) else None,
    }
    known = own | {name: value for name, value in facts.items() if value}
    named = model.named_parameters(remove_duplicate=False) if weights else ()
    return {
        "config": _flat(stated),
        "facts": {name: str(getattr(value, "value", value)) for name, value in known.items() if value},
        "weights": {name: _fingerprint(weight) for name, weight in named if _is_plain(weight)},
    }


def _flat(table: Mapping[Any, Any], prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{key}.")
        elif _is_json(value):
            flat[f"{prefix}{key}"] = value
    return flat


def _is_json(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_json, value))
    return value is None or isinstance(value, (str, int)) or (isinstance(value, float) and abs(value) < 1e300)


def _is_plain(weight: Any) -> bool:
    """Packed integers, and weights that a kernel has taken over, cannot be read as numbers."""
    dense = weight.dtype in (torch.float32, torch.float16, torch.bfloat16) and weight.layout == torch.strided
    return dense and weight.numel() > 0 and not weight.is_meta


def _fingerprint(weight: Any) -> Json:
    """Sums over the rows, which add up when an engine joins matrices such as q, k and v, or pads one."""
    matrix = weight.detach().flatten(1) if weight.ndim > 3 else weight.detach()
    matrix = matrix.reshape(-1, matrix.shape[-1] if matrix.ndim > 1 else 1)
    sums, squares, rows = torch.zeros(matrix.shape[1], device=matrix.device), 0.0, 0
    for part in matrix.split(max(1, _AT_ONCE // matrix.shape[1])):
        part = part.float().nan_to_num(1e4, 1e4, -1e4)
        sums, lengths = sums + part.sum(0), part.square().sum(1)
        squares, rows = squares + lengths.sum().item(), rows + int(lengths.count_nonzero())
    folded = torch.nn.functional.pad(sums, (0, -len(sums) % _FOLDS)).view(-1, _FOLDS).sum(0)
    return {"rows": rows, "width": matrix.shape[1], "sums": folded.tolist(), "squares": min(squares, 1e30)}
