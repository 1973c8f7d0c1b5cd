"""Checking what a script returns, and putting it in the protocol's terms."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ...workers.server import Json, Refused
from ...workers.steps import LOWEST_LOGPROB, TOP, step

_GROWING = ("text", "reasoning", "token_ids", "logprobs")
_WHOLE = ("prompt", "prompt_token_ids", "finish_reason", "stop_reason", "settings")
_PIXELS = ("pixel_values", "image_grid_thw", "image_processor", "image_inputs")


class ScriptAnswer:
    def __init__(self) -> None:
        self._given: Json = {}

    def add(self, piece: Any) -> Json:
        """Take what `generate` returned or yielded, and return it as a delta."""
        piece = {"text": piece} if isinstance(piece, str) else piece
        if not isinstance(piece, Mapping):
            raise Refused(f"generate must give a string or a dict, not {type(piece).__name__}.")
        known = (*_GROWING, *_WHOLE, *_PIXELS)
        if unknown := [str(key) for key in piece if key not in known]:
            raise Refused(f"generate gave the unknown key {unknown[0]!r}. The keys are: {', '.join(known)}.")
        piece = {key: value for key, value in piece.items() if value is not None}
        self._given |= piece
        delta = {key: piece[key] for key in ("text", "reasoning") if key in piece}
        if not all(isinstance(text, str) for text in delta.values()):
            raise Refused("The text that generate gives must be a string.")
        ids, logprobs = _ids(piece.get("token_ids", ()), "token_ids"), piece.get("logprobs")
        if logprobs is not None and (
            len(logprobs) != len(ids)
            or not all(
                isinstance(top, Mapping) and token in top for token, top in zip(ids, logprobs, strict=True)
            )
        ):
            raise Refused(
                "logprobs must hold one {ID: logprob} dict for each of token_ids, with that ID in it."
            )
        return delta | {"token_ids": ids, "steps": list(map(step, ids, logprobs or ()))}

    def evidence(self) -> Json:
        given = self._given
        evidence = {name: given[name] for name in _WHOLE if name in given}
        if "prompt_token_ids" in given:
            ids = _ids(given["prompt_token_ids"], "prompt_token_ids")
            evidence |= {"prompt_token_ids": ids, "prompt_token_count": len(ids)}
        if "pixel_values" in given:
            evidence["pixels"] = self._pixels()
        keys = {name: name for name in ("prompt", "prompt_token_ids", "settings", "token_ids", "logprobs")}
        missing = {name: key for name, key in (keys | {"pixels": "pixel_values"}).items() if key not in given}
        return evidence | {"withheld": {n: f"The script gives no {key}." for n, key in missing.items()}}

    def _pixels(self) -> Json:
        from ...workers.layouts import COMPANIONS  # a script that gives no pixels may have no numpy
        from ...workers.pixels import encode_pixels

        values, grids, processor, inputs = (self._given.get(name) for name in _PIXELS)
        config = processor.to_dict() if hasattr(processor, "to_dict") else processor  # type: ignore[union-attr]
        tensors: Sequence[Any] = values if isinstance(values, list | tuple) else [values]
        dtype = str(tensors[0].dtype).removeprefix("torch.")
        grid = None if grids is None else [_ids(row, "image_grid_thw") for row in grids]
        companions = {
            name: [_array(one).astype(int) for one in given]
            for name, given in (inputs or {}).items()
            if name in COMPANIONS
        }
        return encode_pixels(list(map(_array, tensors)), dtype, grid, config or {}, companions)


def _ids(values: Any, name: str) -> list[int]:
    try:
        return [operator.index(value) for value in (values.tolist() if hasattr(values, "tolist") else values)]
    except TypeError:
        raise Refused(f"{name} must be a flat list of integers.") from None


def _array(values: Any) -> Any:
    import numpy as np

    return np.asarray(values.detach().float().cpu() if hasattr(values, "detach") else values, np.float32)


def scored(rows: Any, forced: Sequence[int], candidates: Sequence[Sequence[int]]) -> list[Any]:
    """`rows` are logits or logprobs over the vocabulary, one row for each forced token."""
    import numpy as np

    table = _array(rows)
    if table.ndim != 2 or len(table) != len(forced):
        raise Refused(f"score must give {len(forced)} rows of logits, one a token; it gave {table.shape}.")
    if max(forced) >= table.shape[1]:
        raise Refused("A token ID is outside the script's vocabulary: are the models the same?")
    result = []
    for row, token, asked in zip(table, forced, candidates, strict=True):
        row = np.nan_to_num(row.astype(np.float64), nan=LOWEST_LOGPROB, neginf=LOWEST_LOGPROB)
        normaliser = float(row.max() + np.log(np.exp(row - row.max()).sum()))
        logprobs = np.maximum(row - normaliser, LOWEST_LOGPROB)
        top = {int(i): logprobs[i] for i in (*np.argsort(-logprobs)[:TOP], token)}
        pairs = [(i, float(logprobs[i])) for i in asked if 0 <= i < len(row)]
        were_logits = abs(normaliser) > 1e-3
        result.append([step(token, top), pairs, normaliser if were_logits else None])
    return result
