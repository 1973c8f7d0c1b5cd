"""OpenAI's messages in the form that transformers' chat templates take."""

import json
from contextlib import suppress

from .server import Json

_MEDIA = {"image_url": "image", "video_url": "video"}


def template_messages(messages: list[Json]) -> list[Json]:
    return [_message(dict(message)) for message in messages]


def template_options(decoding: Json) -> Json:
    """The arguments of `apply_chat_template` that come from the request."""
    tools = {"tools": decoding["tools"]} if decoding.get("tools") else {}
    return dict(decoding.get("chat_template_kwargs") or {}, **tools)


def _message(message: Json) -> Json:
    content = message["content"]
    if isinstance(content, list):
        content = [{"type": _MEDIA[part["type"]]} if part["type"] in _MEDIA else part for part in content]
    if "tool_calls" in message:
        message["tool_calls"] = list(map(_call, message["tool_calls"]))
    return message | {"content": "" if content is None else content}


def _call(call: Json) -> Json:
    """OpenAI's API has the arguments as JSON text, and a template expects the object."""
    arguments = call["function"]["arguments"]
    with suppress(ValueError, RecursionError):
        arguments = json.loads(arguments or "{}")
    return call | {"function": call["function"] | {"arguments": arguments}}
