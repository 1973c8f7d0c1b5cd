"""The values in pasted code that only running it would give, such as a variable or a call."""

from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.sentences import say

COMPUTED = "\ufdd0"
"""Stands for one, alone or inside a text. Unicode keeps this character for a program's own use."""
_FOR_THE_CLIENT = {
    "model",
    "user",
    "stream",
    "timeout",
    "api_key",
    "base_url",
    "api_base",
    "extra_headers",
    "use_tqdm",
}


def settled(body: Any, what: str) -> Any:
    """A computed image becomes one that is still to be attached. Any other value that counts is refused."""
    if isinstance(body, list):
        body = {"messages": body}
    if isinstance(body, dict):
        body = {key: value for key, value in body.items() if key not in _FOR_THE_CLIENT}
    try:
        return _settled(body, "", what)
    except RecursionError:
        raise InputError(say("{what} is nested too deeply.", what=what)) from None


def _settled(value: Any, place: str, what: str) -> Any:
    if isinstance(value, dict) and not any(COMPUTED in key for key in value):
        return {key: _settled(inner, f"{place}.{key}", what) for key, inner in value.items()}
    if isinstance(value, list):
        return [_settled(inner, f"{place}[{at}]", what) for at, inner in enumerate(value)]
    if not isinstance(value, str | dict) or (isinstance(value, str) and COMPUTED not in value):
        return value
    if place.removesuffix(".url").endswith(("].image_url", "].video_url")):
        return ""
    raise InputError(
        say(
            "{what}: {place} comes from a variable or a command, and vlmdiff runs nothing that is pasted. "
            "Write its value in its place.",
            what=what,
            place=place[1:200] or say("the body"),
        )
    )
