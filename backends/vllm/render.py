"""Reading vLLM's render route: the settings it resolves, and the pixels it gives the model."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

from backends.recorded_vocabulary import RecordedVocabulary
from backends.vocabulary import model_json
from backends.worker_backend import read_evidence
from backends.workers.layouts import COMPANIONS, Array
from backends.workers.pixels import encode_pixels
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.schema.trace import Evidence
from vlmdiff.sentences import say

Json = dict[str, Any]
# SamplingParams leaves out a field that has its default.
_DEFAULTS: Json = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "seed": None,
    "max_tokens": 16,
    "stop": [],
    "stop_token_ids": [],
    "skip_special_tokens": True,
}
SCALING = frozenset(("image_mean", "image_std", "rescale_factor", "do_rescale", "do_normalize"))


class NoPixelsError(Exception):
    """Why a render's pixels cannot be compared."""


@dataclass(frozen=True)
class ModelFacts:
    """What vLLM reads from the model's files and does not report."""

    image_processor: Json
    end_ids: tuple[int, ...]

    @classmethod
    def read(cls, model: str, revision: str | None, vocabulary: Vocabulary) -> "ModelFacts":
        def file(name: str) -> Json:
            return model_json(model, revision, f"{name}.json")

        if isinstance(vocabulary, RecordedVocabulary):  # the model's files are not on this machine
            return cls(vocabulary.image_processor, tuple(sorted(vocabulary.end_ids)))
        # Its end tokens are the tokenizer's and generation_config.json's, and never the template's.
        generation = file("generation_config") or file("config").get("text_config", {}) | file("config")
        listed = generation.get("eos_token_id")
        token = file("tokenizer_config").get("eos_token") or ""
        own = vocabulary.encode(token["content"] if isinstance(token, dict) else token)[:1]
        ends = (*(listed if isinstance(listed, list) else [listed]), *own)
        image_processor = file("processor_config").get("image_processor") or file("preprocessor_config")
        return cls(image_processor, tuple(dict.fromkeys(end for end in ends if isinstance(end, int))))


def read_settings(rendered: Json) -> Json:
    params = rendered["sampling_params"]
    grammar = params.get("structured_outputs") or {}
    settings = {
        name: default if params.get(name) is None else params[name] for name, default in _DEFAULTS.items()
    }
    return settings | {"json_mode": bool(grammar.get("json_object")), "json_schema": grammar.get("json")}


def read_pixels(rendered: Json, processor: Mapping[str, Any]) -> tuple[Evidence, bool]:
    """The pixels, and whether they came as 8-bit levels, which vLLM normalises later on the device."""
    encoded = ((rendered.get("features") or {}).get("kwargs_data") or {}).get("image") or [None]
    if None in encoded:
        raise NoPixelsError(say("The server's render route returned no pixel tensor."))
    items = [msgpack.unpackb(base64.b64decode(item), strict_map_key=False) for item in encoded]
    name = next((key for key in items[0] if key.startswith("pixel_values")), None)
    if name is None:
        raise NoPixelsError(say("This model's image input is not a pixel tensor."))
    dtypes, tensors = zip(
        *(tensor for item in items for tensor in tensors_in(item[name]["data"])), strict=True
    )
    companions = {
        key: [tensor.astype(int) for item in items for _, tensor in tensors_in(item[key]["data"])]
        for key in COMPANIONS
        if key in items[0]
    }
    if bare := dtypes[0] == "uint8":
        unscaled = {**processor, "image_mean": None, "image_std": None}
        pixels = encode_pixels([tensor / 255 for tensor in tensors], "float32", None, unscaled, companions)
        pixels |= _scale(processor, len(pixels["low"]))
    else:
        pixels = encode_pixels(tensors, dtypes[0], None, processor, companions)
    return read_evidence({"pixels": pixels}), bare


def _scale(processor: Mapping[str, Any], channels: int) -> dict[str, list[float]]:
    """The values that levels 0 and 255 become."""
    normalised = processor.get("do_normalize", True)
    if normalised and not ("image_mean" in processor and "image_std" in processor):
        raise NoPixelsError(
            say("vLLM normalises on the device, by values that the model's files do not state.")
        )
    mean, std = (
        np.broadcast_to(processor[key] if normalised else neutral, 3)
        for key, neutral in (("image_mean", 0.0), ("image_std", 1.0))
    )
    if channels != 3 and (np.ptp(mean) or np.ptp(std)):
        raise NoPixelsError(
            say("vLLM normalises on the device, and this model's channels cannot be told apart.")
        )
    white = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    ends = {"low": -mean / std, "high": (white - mean) / std}
    return {side: values.astype(np.float32)[:channels].tolist() for side, values in ends.items()}


def tensors_in(data: list[Any]) -> Iterator[tuple[str, Array]]:
    """A tensor is [dtype, shape, bytes]; tensors of unequal shapes come as a list of those."""
    if not isinstance(data[0], str):
        for inner in data:
            yield from tensors_in(inner)
        return
    dtype, shape, raw = data
    if dtype == "bfloat16":  # the upper half of a float32
        values = (np.frombuffer(raw.data, "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(raw.data, dtype).astype(np.float32)
    yield dtype, values.reshape(shape)
