"""The usual ways to store numbers in few bits, by rounding to the nearest level."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_TINY = 1e-12


def _to_steps(values: Any, step: Any, lowest: float, highest: float, zero: Any = 0) -> Any:
    step = step.masked_fill(step.abs() < _TINY, 1)
    return ((values / step + zero).round().clamp(lowest, highest) - zero) * step


def _symmetric(values: Any, largest: Any, bits: int) -> Any:
    top = 2 ** (bits - 1) - 1
    return _to_steps(values, largest / top, -top, top)


def _affine(values: Any, _: Any, bits: int) -> Any:
    low, top = values.amin(-1, keepdim=True), 2**bits - 1
    step = (values.amax(-1, keepdim=True) - low) / top
    return _to_steps(values, step, 0, top, (-low / step).nan_to_num(0, 0, 0).round())


def _q4_0(values: Any, _: Any) -> Any:
    """llama.cpp's: the value furthest from zero is level -8."""
    return _to_steps(values, values.gather(-1, values.abs().argmax(-1, keepdim=True)) / -8, -8, 7)


def _cast(values: Any, _: Any, dtype: str) -> Any:
    limit = torch.finfo(getattr(torch, dtype)).max
    return values.clamp(-limit, limit).to(getattr(torch, dtype)).to(values.dtype)


def _scaled_fp8(values: Any, largest: Any) -> Any:
    scale = largest.float().clamp(min=_TINY) / torch.finfo(torch.float8_e4m3fn).max
    return _cast(values / scale, None, "float8_e4m3fn") * scale


def _nf4(values: Any, largest: Any) -> Any:
    """QLoRA's: sixteen quantiles of a normal distribution, with zero among them."""
    above, below = (torch.special.ndtri(torch.linspace(0.9677083, 0.5, count)) for count in (9, 8))
    levels = (torch.cat([-below[:-1], above.flip(0)]) / above[0]).to(values.device)
    scale = largest.float().clamp(min=_TINY)
    return levels[torch.bucketize(values / scale, (levels[1:] + levels[:-1]) / 2)] * scale


_FORMATS: dict[str, Callable[[Any, Any], Any]] = {
    **{f"int{bits}": partial(_symmetric, bits=bits) for bits in range(2, 9)},
    **{f"affine{bits}": partial(_affine, bits=bits) for bits in range(2, 9)},
    "q4_0": _q4_0,
    "nf4": _nf4,
    "fp8": _scaled_fp8,
    "e4m3": partial(_cast, dtype="float8_e4m3fn"),
    "e5m2": partial(_cast, dtype="float8_e5m2"),
}
_MOST_VALUES = 2**22


def rounder(form: str, group: str, dtype: str) -> Callable[[Any], Any]:
    """`group` shares one scale: `tensor`, `row`, or so many values of a row. The arithmetic is in `dtype`."""
    rounded, width = _FORMATS[form], 0 if group in ("tensor", "row") else int(group)
    arithmetic = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16")}[dtype]

    def apply(tensor: Any) -> Any:
        with torch._C.DisableTorchFunction():  # the replay's own conversions must not reach in here
            size = width if width > 0 and tensor.shape[-1] % width == 0 else tensor.shape[-1]
            groups, of_all = tensor.reshape(-1, size), torch.maximum(tensor.max(), -tensor.min())
            result, rows = torch.empty_like(groups), max(1, _MOST_VALUES // size)
            for source, target in zip(groups.split(rows), result.split(rows), strict=True):
                values = source.to(arithmetic)
                largest = of_all.to(arithmetic) if group == "tensor" else values.abs().amax(-1, keepdim=True)
                target.copy_(rounded(values, largest))
            return result.view(tensor.shape)

    return apply
