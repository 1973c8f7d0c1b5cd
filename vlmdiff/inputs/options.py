"""Checking the options that a request passes on to an engine's template and processor.

A request may come from a browser, and so must not name a template, a path or code. Engines give these
options to `from_pretrained` and `apply_chat_template`, which take all three.
"""

import re
from collections.abc import Iterator
from typing import Any

from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_NOT_VARIABLES = re.compile(
    r"chat_template\w*|conversations?|messages|tools|tokenize|(processor|tokenizer)_kwargs|return_\w+"
    r"|add_generation_prompt|continue_final_message|self"
)
_NOT_FOR_A_PROCESSOR = re.compile(
    r"\w*(template|path|_file|_dir|folder|url|revision|remote_code|_cls|_class|backend|download|proxies)\w*"
    r"|token|use_auth_token|device|text|images|videos|audios?|return_\w+|self"
)
_SIDES = re.compile(r"\w*(height|width)")


def check_template_options(options: dict[str, Any]) -> dict[str, Any]:
    for name in options:
        if not name.isidentifier() or _NOT_VARIABLES.fullmatch(name):
            raise ValueError(
                say(
                    "{name!r} is not a template's variable. A request cannot name a template: set "
                    "overrides.chat_template in the config",
                    name=name[:60],
                )
            )
    return options


def check_processor_options(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in _entries(options):
        word = not isinstance(value, str) or re.fullmatch(r"[\w-]{0,32}", value)
        if not (name.isidentifier() and word) or _NOT_FOR_A_PROCESSOR.fullmatch(name):
            raise ValueError(
                say(
                    "{name!r} could name a path, a template or code, which a request cannot. Set it under "
                    "the backend's processor in the config",
                    name=name[:60],
                )
            )
    return options


def enforce_image_size(options: dict[str, Any], limits: Limits) -> None:
    """A processor enlarges an image to whatever size it is told."""
    for name, value in _entries(options):
        if isinstance(value, int | float) and not name.startswith(("max_", "longest_", "total_")):
            pixels = min(abs(value), 10**12) ** (2 if _SIDES.fullmatch(name) else 1)
            limits.enforce(
                "image_megapixels",
                pixels / 1e6,
                say("An image with that {name}", name=name),
                say("megapixels"),
            )


def _entries(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Every key at any depth, with each of its values."""
    if name:
        yield name, value
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _entries(inner, key or " ")
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _entries(inner, name)
