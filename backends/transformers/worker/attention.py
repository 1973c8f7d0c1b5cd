"""Attention for a replay, in memory that grows with the length and not with its square."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MOST_SCORES = 2**26
"""Over all heads, at one time."""


class AttentionInParts(TorchFunctionMode):
    """Attends from a part of the queries at a time.

    In float32 no fused kernel takes grouped heads on a GPU, and torch then builds every head's whole matrix.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        chosen = _attend if func is functional.scaled_dot_product_attention else func
        return chosen(*args, **kwargs or {})


def _attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    attend, (queries, keys) = functional.scaled_dot_product_attention, (query.shape[-2], key.shape[-2])
    rows = max(1, MOST_SCORES // (query.shape[:-2].numel() * keys))
    if rows >= queries:
        return attend(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if options.pop("enable_gqa", False):
        key, value = (one.repeat_interleave(query.shape[-3] // one.shape[-3], -3) for one in (key, value))
    result = query.new_empty(*query.shape[:-1], value.shape[-1])
    for start in range(0, queries, rows):
        stop = min(start + rows, queries)
        seen, mask = min(stop, keys) if is_causal else keys, attn_mask
        if is_causal:
            mask = torch.ones(stop - start, seen, dtype=torch.bool, device=query.device).tril(start)
        elif mask is not None and mask.ndim > 1 and mask.shape[-2] > 1:
            mask = mask[..., start:stop, :]
        result[..., start:stop, :] = attend(
            query[..., start:stop, :], key[..., :seen, :], value[..., :seen, :], mask, dropout_p, **options
        )
    return result


@contextmanager
def without_flash_attention(model: Any, nor_eager: bool = False) -> Iterator[None]:
    """Its kernels take no float32, so torch's own attention stands in."""
    configs = {id(module.config): module.config for module in model.modules() if hasattr(module, "config")}
    named = [(config, getattr(config, "_attn_implementation_internal", None)) for config in configs.values()]
    flash = [
        (config, name) for config, name in named if "flash" in str(name) or (nor_eager and name == "eager")
    ]
    for config, _ in flash:
        config._attn_implementation_internal = "sdpa"
    try:
        yield
    finally:
        for config, name in flash:
            config._attn_implementation_internal = name
