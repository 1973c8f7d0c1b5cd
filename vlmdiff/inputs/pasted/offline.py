"""Decoding settings in code that calls an engine as a library, where they stand apart from the messages."""

import ast
from typing import Any

from vlmdiff.inputs.decoding import SETTINGS

_CLASSES = {"SamplingParams", "GenerationConfig", "RequestConfig"}
"""Of vLLM, of transformers and LMDeploy, and of ms-swift."""
ARGUMENTS = ("sampling_params", "generation_config", "gen_config", "request_config")
_SPELLINGS = {
    "max_new_tokens": "max_tokens",
    "random_seed": "seed",
    "stop_words": "stop",
    "stop_strings": "stop",
    "num_return_sequences": "n",
}


def called(node: ast.AST) -> str:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return ""


def makes_settings(node: ast.AST) -> bool:
    return called(node) in _CLASSES


def is_setting(name: str) -> bool:
    return name in (*SETTINGS, *_SPELLINGS, "do_sample")


def settings_given_to_generate(node: ast.AST) -> dict[str, ast.expr]:
    """Its other keywords are the model's inputs."""
    words = node.keywords if isinstance(node, ast.Call) and called(node) == "generate" else []
    return {word.arg: word.value for word in words if word.arg and is_setting(word.arg)}


def respelled(given: dict[str, Any]) -> dict[str, Any]:
    """`do_sample` stays where it asks for a temperature that the code does not give, so that it is listed."""
    settings = {_SPELLINGS.get(name, name): value for name, value in given.items()}
    if settings.get("do_sample") is False:
        settings["temperature"] = 0
    if isinstance(settings.get("do_sample"), bool) and "temperature" in settings:
        del settings["do_sample"]
    return settings
