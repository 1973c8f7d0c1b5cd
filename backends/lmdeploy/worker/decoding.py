"""Decoding settings in LMDeploy's terms, and back."""

from typing import Any

from ...workers.server import Json
from ...workers.steps import TOP


def generation_options(job: Json, logprobs: bool) -> Json:
    """The fields of a GenerationConfig. Stop strings are left out: LMDeploy matches them by token."""
    decoding = job["decoding"]
    sampling = {name: decoding[name] for name in ("temperature", "top_k", "top_p", "min_p")}
    if decoding["temperature"] == 0:
        sampling = {"temperature": 1.0, "top_k": 1, "top_p": 1.0, "min_p": 0.0}
    return sampling | {
        "do_sample": True,  # without it the repetition penalty is dropped
        "repetition_penalty": decoding["repetition_penalty"],
        "random_seed": decoding["seed"],
        "max_new_tokens": decoding["max_tokens"],
        "stop_token_ids": decoding["stop_token_ids"] or None,
        "ignore_eos": job["ignore_eos"],
        "skip_special_tokens": decoding["skip_special_tokens"],
        "spaces_between_special_tokens": False,
        "include_stop_str_in_output": True,  # the only way to learn which token ended the answer
        "logprobs": TOP if logprobs else None,
        "response_format": _response_format(decoding),
    }


def _response_format(decoding: Json) -> Json | None:
    if decoding["json_schema"] is not None:
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": decoding["json_schema"]}}
    return {"type": "json_object"} if decoding["json_mode"] else None


def resolved_settings(config: Any, decoding: Json, room: int) -> Json:
    settings = {name: getattr(config, name) for name in ("temperature", "top_k", "top_p", "min_p")}
    if decoding["temperature"] == 0 and config.top_k == 1:  # its spelling of greedy
        settings = {name: decoding[name] for name in settings}
    constrained = bool(config.response_format)
    return settings | {
        "repetition_penalty": config.repetition_penalty,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "seed": config.random_seed,
        "max_tokens": min(config.max_new_tokens, room),
        "stop": decoding["stop"],
        "stop_token_ids": [] if config.ignore_eos else sorted(config.stop_token_ids or ()),
        "skip_special_tokens": config.skip_special_tokens,
        "json_mode": constrained and decoding["json_mode"],
        "json_schema": decoding["json_schema"] if constrained else None,
    }


def image_options(given: Json, defaults: Json) -> Json:
    """A processor's `size` is min_pixels and max_pixels here, and one is ignored without the other."""
    options = dict(given)
    edges = {"shortest_edge": "min_pixels", "longest_edge": "max_pixels"}
    if isinstance(options.get("size"), dict) and set(options["size"]) <= set(edges):
        options |= {edges[edge]: value for edge, value in options.pop("size").items()}
    if set(options) & set(edges.values()):
        size = defaults.get("size") or {}
        options = {name: size[edge] for edge, name in edges.items() if size.get(edge)} | options
    return options
