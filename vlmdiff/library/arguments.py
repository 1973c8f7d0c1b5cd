"""From the arguments of `compare` to a request body."""

import base64
import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import encode
from vlmdiff.inputs.openai_format import is_data_url

Picture = str | os.PathLike[str] | bytes | Image.Image
_KEYWORDS = (*Decoding.model_fields, "max_completion_tokens", "response_format", "extra_body")


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def request_body(messages: Any, images: Any, decoding: Mapping[str, Any]) -> dict[str, Any]:
    for name in decoding.keys() - _KEYWORDS:
        close = difflib.get_close_matches(name, (*_KEYWORDS, "servers", "images", "backends", "samples"), 1)
        raise InputError(f"compare has no argument {name}.{''.join(f' Did you mean {c}?' for c in close)}")
    parts = [{"type": "image", "image": image} for image in listed(images)]
    if isinstance(messages, str):
        messages = [{"role": "user", "content": [*parts, {"type": "text", "text": messages}]}]
    elif parts:
        raise InputError('images= goes with a question. In a message, write {"type": "image", "image": ...}.')
    body = dict(messages) if isinstance(messages, Mapping) else {"messages": messages}
    if not isinstance(body.get("messages"), list | tuple):
        raise InputError('compare takes a question, a list of messages, or a request with "messages".')
    if isinstance(extra := body.pop("extra_body", None), Mapping):  # a keyword wins over these too
        body |= extra
    if "max_tokens" in decoding:
        body.pop("max_completion_tokens", None)
    return body | dict(decoding) | {"messages": list(map(_with_images, body["messages"]))}


def _with_images(message: Any) -> Any:
    if not (isinstance(message, Mapping) and isinstance(message.get("content"), list | tuple)):
        return message
    return {**message, "content": list(map(_part, message["content"]))}


def _part(part: Any) -> Any:
    """A path is opened only in this form, which is transformers'. An `image_url` may come from a log."""
    match part:
        case {"type": "image" | "video" as kind}:
            file = next((part[key] for key in (kind, "path", "url") if key in part), None)
            return {"type": f"{kind}_url", f"{kind}_url": {"url": _data_url(file)}}
    return part


def _data_url(image: Any) -> str:
    if isinstance(image, str) and is_data_url(image):
        return image
    return f"data:;base64,{base64.b64encode(_bytes(image)).decode()}"


def _bytes(image: Any) -> bytes:
    if isinstance(image, bytes):
        return image
    if isinstance(image, Image.Image):
        try:
            return encode(image, "PNG")
        except OSError as error:
            raise InputError(f"Cannot send a PIL image as PNG: {error}. Give its file instead.") from None
    if not isinstance(image, str | os.PathLike):
        raise InputError(f"An image is a path, bytes or a PIL image, not {type(image).__name__}.")
    if "://" in str(image):
        raise InputError("vlmdiff never fetches a URL. Download the image, and give its path or its bytes.")
    try:
        return Path(image).expanduser().read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {str(image)[:200]}: {error.strerror}.") from None
