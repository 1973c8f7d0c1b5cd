"""Scoring a given answer in one forward pass, in any precision, with one copy of the weights."""

import copy
import functools
import hashlib
import inspect
from collections import OrderedDict
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...workers.server import Json, Refused
from ...workers.steps import LOWEST_LOGPROB, TOP

_KERNELS = {
    functional.linear,
    functional.conv2d,
    functional.conv3d,
    functional.layer_norm,
    functional.scaled_dot_product_attention,
    functional.gelu,
    functional.silu,
}
_ADDITIONS = {torch.Tensor.add, torch.Tensor.__add__}


class Precision(TorchFunctionMode):
    """Compute in float32, rounding to `dtype` wherever a model held in that dtype would store a value.

    That is on both sides of each kernel, and after each addition to the hidden state. Norms'
    statistics and rotary angles stay in float32, as they do in every engine.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def _round(self, value: Any) -> Any:
        is_float = torch.is_tensor(value) and value.is_floating_point()
        return value.to(self.dtype).float() if is_float else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _KERNELS:
            return self._round(
                func(*map(self._round, args), **{k: self._round(v) for k, v in kwargs.items()})
            )
        result = func(*args, **kwargs)
        if func is functional.embedding or (func in _ADDITIONS and result.ndim > 1 and result.shape[-1] > 1):
            return self._round(result)
        return result


class FeatureCache:
    """Remembers the vision tower's output, so that trying another prompt costs no vision pass.

    Only replays read it: an answer always takes the model's whole path.
    """

    SIZE = 6

    def __init__(self, model: Any) -> None:
        self.precision: str | None = None
        """Set during a replay."""
        self._native = str(model.dtype).removeprefix("torch.")
        self._entries: OrderedDict[tuple[str, str], Any] = OrderedDict()
        encode = getattr(model.base_model, "get_image_features", None)
        if encode is not None:
            model.base_model.get_image_features = functools.wraps(encode)(
                lambda *args, **kwargs: self._features(encode, args, kwargs)
            )

    def _features(self, encode: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        digest = hashlib.sha256()
        for tensor in filter(torch.is_tensor, (*args, *kwargs.values())):
            digest.update(str(tensor.shape).encode() + tensor.float().cpu().numpy().tobytes())
        key = (self.precision or self._native, digest.hexdigest())
        if self.precision is None or key not in self._entries:
            self._entries[key] = encode(*args, **kwargs)
        self._entries.move_to_end(key)
        if len(self._entries) > self.SIZE:
            self._entries.popitem(last=False)
        return copy.copy(self._entries[key])


def step(logprobs: Any, token: int) -> list[Any]:
    logprobs = logprobs.nan_to_num(LOWEST_LOGPROB).clamp(min=LOWEST_LOGPROB)
    values, ids = logprobs.topk(TOP)
    return [token, logprobs[token].item(), list(zip(ids.tolist(), values.tolist(), strict=True))]


def replay(model: Any, features: FeatureCache, tensors: Json, request: Json) -> list[Any]:
    """For each forced token: its step, the logprobs of its candidates, and the log of the normaliser."""
    forced, size = request["token_ids"], model.get_input_embeddings().num_embeddings
    if model.config.is_encoder_decoder:
        raise Refused("An encoder-decoder model's answer cannot be replayed.")
    if max(forced + tensors["input_ids"][0].tolist()) >= size:
        raise Refused("A token ID is outside the reference's vocabulary: are the models the same?")
    inputs = _extended(tensors, forced[:-1])
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        inputs["logits_to_keep"] = len(forced)
    dtype = getattr(torch, request["precision"])
    features.precision = request["precision"]
    try:
        with nullcontext() if dtype == model.dtype else Precision(dtype):
            logits = model(**inputs, use_cache=False).logits[0, -len(forced) :]
    finally:
        features.precision = None
    scored = []
    for row, token, candidates in zip(logits, forced, request["candidates"], strict=True):
        normaliser = row.float().logsumexp(-1)
        logprobs = (row.float() - normaliser).nan_to_num(LOWEST_LOGPROB).clamp(min=LOWEST_LOGPROB)
        known = [candidate for candidate in candidates if 0 <= candidate < len(row)]
        pairs = list(zip(known, logprobs[known].tolist(), strict=True))
        scored.append([step(logprobs, token), pairs, normaliser.nan_to_num().item()])
    return scored


def _extended(tensors: Json, tokens: list[int]) -> Json:
    """The inputs with `tokens` after the prompt, and every per-token tensor grown to match."""
    ids = tensors["input_ids"]
    grown = dict(tensors)
    for name, tensor in tensors.items():
        if name == "input_ids":
            grown[name] = torch.cat([ids, ids.new_tensor([tokens])], 1)
        elif (
            torch.is_tensor(tensor)
            and tensor.shape[:2] == ids.shape
            and not name.startswith(("pixel", "image"))
        ):
            tail = tensor[:, -1:].repeat_interleave(len(tokens), 1)
            grown[name] = torch.cat([tensor, tail * 0 if name.endswith("token_type_ids") else tail], 1)
    return grown
