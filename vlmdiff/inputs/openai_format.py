"""Reading and writing OpenAI chat-completions request bodies."""

import base64
import binascii
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import unquote

from PIL import Image

from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation, Message, Part, TextPart, ToolCall
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, Decoding
from vlmdiff.inputs.images import Blobs, ImagePart, data_url, encode, read_image
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import is_video
from vlmdiff.inputs.samples import checked_samples
from vlmdiff.inputs.videos import VideoPart, read_video
from vlmdiff.mistakes import syntax_mistake
from vlmdiff.sentences import edited, say

ImageFinder = Callable[[str], bytes]
"""Supplies the bytes for an image path, where a caller has files that the user handed over."""

WANTED = encode(Image.new("RGB", (1, 3), (1, 2, 3)), "PNG")
"""What an ImageFinder gives for an image or a video that the user has yet to attach."""

_TRANSPORT = {"model", "messages", "stream", "stream_options", "logprobs", "top_logprobs", "user"}
_OF_A_MESSAGE = {"role", "content", "name", "tool_calls", "tool_call_id", "reasoning", "reasoning_content"}


@dataclass
class ParsedBody:
    conversation: Conversation
    decoding: Decoding
    blobs: dict[str, bytes] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """Fields of the body that are not sent on."""
    samples: int = 1
    """How many times each engine is asked. It is vlmdiff's own field."""
    unused: tuple[str, ...] = ()
    """The names of the fields that `notes` tells of."""


def load_json(source: str | bytes, what: str = say("The request")) -> Any:
    """`json.loads` reads UTF-8, UTF-16 and UTF-32 bytes, with or without a BOM."""
    try:
        return json.loads(source.removeprefix("\ufeff") if isinstance(source, str) else source)
    except json.JSONDecodeError as error:
        raise InputError(
            say("{what} is not valid JSON: {mistake}.", what=what, mistake=syntax_mistake(error))
        ) from None
    except UnicodeDecodeError:
        raise InputError(say("{what} is not UTF-8 or UTF-16 text. Save it as UTF-8.", what=what)) from None
    except (RecursionError, ValueError):
        raise InputError(
            say("{what} is nested too deeply or holds a number too long to read.", what=what)
        ) from None


def parse_body(body: object, limits: Limits, find_image: ImageFinder | None = None) -> ParsedBody:
    """Only data URLs are read, unless `find_image` is given. Nothing is ever fetched."""
    if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
        raise InputError(say('The request must be a JSON object with a "messages" list.'))
    limits.enforce("messages", len(body["messages"]), say("The conversation"), say("messages"))
    reader = _MessageReader(limits, find_image)
    messages = tuple(reader.message(raw, f"messages[{i}]") for i, raw in enumerate(body["messages"]))
    conversation = Conversation(messages=messages)
    conversation.check(limits)
    decoding, unused = _decoding(body)
    extra = body.get("extra_body")
    samples = (body | extra if isinstance(extra, dict) else body).get("samples")
    unused += sorted(reader.unused)
    listed = printable(", ".join(unused))
    notes = (say("Fields of the request that are not sent on: {listed}.", listed=listed),) if unused else ()
    times = 1 if samples is None else checked_samples(samples)
    return ParsedBody(conversation, decoding, reader.blobs, notes, times, tuple(unused))


class _MessageReader:
    def __init__(self, limits: Limits, find_image: ImageFinder | None) -> None:
        self.limits, self.find_image = limits, find_image
        self.blobs: dict[str, bytes] = {}
        self.unused: set[str] = set()
        self.images = 0

    def message(self, raw: object, where: str) -> Message:
        if not isinstance(raw, dict):
            raise InputError(say('{where} must be an object with "role" and "content".', where=where))
        self.unused |= {f"messages.{key}" for key in raw if raw[key] and key not in _OF_A_MESSAGE}
        content, calls = raw.get("content"), raw.get("tool_calls") or []
        if not isinstance(calls, list):
            raise InputError(say("{where}.tool_calls must be a list.", where=where))
        if content is None and calls:
            content = []
        if isinstance(content, list):
            content = tuple(self.part(part, f"{where}.content[{i}]") for i, part in enumerate(content))
        elif isinstance(content, str):
            TextPart.parse({"text": content}, where)
        else:
            raise InputError(say("{where}.content must be a string or a list of parts.", where=where))
        fields = {name: raw.get(name) for name in ("role", "name", "tool_call_id")} | {
            "content": content,
            "reasoning": raw.get("reasoning_content") or raw.get("reasoning") or None,
            "tool_calls": [_tool_call(call, f"{where}.tool_calls[{i}]") for i, call in enumerate(calls)],
        }
        return Message.parse(fields, where)

    def part(self, raw: object, where: str) -> Part:
        if not isinstance(raw, dict) or raw.get("type") not in ("text", "image_url", "video_url"):
            raise InputError(
                say(
                    '{where} must be an object whose "type" is "text", "image_url" or "video_url".',
                    where=where,
                )
            )
        self.unused |= {f"content.{key}" for key in raw if raw[key] and key not in ("type", raw["type"])}
        if raw["type"] == "text":
            return TextPart.parse({"text": raw.get("text")}, where)
        kind = raw["type"]
        image = raw.get(kind)
        image = image if isinstance(image, dict) else {"url": image}
        if not isinstance(image.get("url"), str):
            raise InputError(say("{where}.{kind}.url must be a string.", where=where, kind=kind))
        self.images += 1
        self.limits.enforce("images", self.images, say("The conversation"), say("images or more"))
        self.unused |= {f"{kind}.{key}" for key in image if key not in ("url", "detail")}
        url = image["url"]
        name = "" if is_data_url(url) else _file_name(url)
        data = self.image_bytes(url, where)
        kind = "video_url" if is_video(data) else kind
        if kind == "video_url":
            label = say("The video {name!r}" if name else "The video at {where}", name=name, where=where)
            return self.video(data, label, name)
        label = say("The image {name!r}" if name else "The image at {where}", name=name, where=where)
        part, blobs = read_image(data, label, self.limits)
        self.blobs |= blobs
        return ImagePart.parse(part.model_dump() | {"name": name, "detail": image.get("detail")}, where)

    def video(self, data: bytes, label: str, name: str) -> Part:
        if data == WANTED:
            part: Part = read_image(data, label, self.limits)[0]
        else:
            part = read_video(data, label, self.limits)
            self.blobs[part.sha256] = data
        return part.replace(name=name)

    def image_bytes(self, url: str, where: str) -> bytes:
        if not is_data_url(url):
            if self.find_image:
                return self.find_image(url)
            raise InputError(
                say(
                    "{where} points to {url!r}. vlmdiff never fetches a URL or opens a path from a request: "
                    "attach the file itself, or embed it as a base64 data URL.",
                    where=where,
                    url=url[:200],
                )
            )
        payload = "".join(unquote(url.partition(",")[2]).split()).rstrip("=")
        try:
            return base64.b64decode(payload + "=" * (-len(payload) % 4), altchars=b"-_", validate=True)
        except (binascii.Error, ValueError):
            raise InputError(
                say("{where} is a data URL whose base64 is cut short or damaged.", where=where)
            ) from None


def _tool_call(raw: object, where: str) -> ToolCall:
    match raw:
        case {"function": {"name": name, **function}, **call}:
            arguments = function.get("arguments") or ""
            if isinstance(function.get("arguments"), dict):  # as transformers' templates have them
                arguments = json.dumps(function["arguments"], ensure_ascii=False, default=str)
            return ToolCall.parse({"id": call.get("id") or "", "name": name, "arguments": arguments}, where)
    raise InputError(say("{where} must have function.name and function.arguments.", where=where))


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def _file_name(path: str) -> str:
    if url := re.match(r"\s*https?://[^/?#]*([^?#]*)", path, re.I):  # its host or query can hold a key
        path = url[1]
    return printable(PureWindowsPath(path.strip()).name[:200])  # which splits at either slash


def printable(text: str) -> str:
    """Replace NULs and undecodable bytes, which a name from outside may hold, with question marks."""
    return edited(text, lambda words: words.encode(errors="replace").decode().replace("\0", "?"))


def _decoding(body: dict[str, Any]) -> tuple[Decoding, list[str]]:
    extra = body.get("extra_body")
    merged = body | (extra if isinstance(extra, dict) else {})
    given = {key: value for key, value in merged.items() if value is not None and key != "extra_body"}
    if "max_completion_tokens" in given:
        given["max_tokens"] = given.pop("max_completion_tokens")
    if isinstance(given.get("stop"), str):
        given["stop"] = [given["stop"]]
    if given.get("top_k") == -1:  # vLLM's spelling of "off"
        given["top_k"] = 0
    given |= _response_format(given.pop("response_format", {"type": "text"}))
    known = {key: given[key] for key in (*SETTINGS, *EXTRAS) if key in given}
    return Decoding.parse(known, say("Decoding settings")), sorted(
        given.keys() - known.keys() - _TRANSPORT - {"samples"}
    )


def _response_format(raw: object) -> dict[str, Any]:
    match raw:
        case {"type": "text"}:
            return {}
        case {"type": "json_object"}:
            return {"json_mode": True}
        case {"type": "json_schema", "json_schema": {"schema": dict() as schema}}:
            return {"json_schema": schema}
    raise InputError(
        say(
            'response_format must have the type "text", "json_object", or "json_schema" with '
            "json_schema.schema."
        )
    )


def write_messages(conversation: Conversation, blobs: Blobs | None) -> list[dict[str, Any]]:
    """Without `blobs`, each image's URL names its SHA-256 in place of its bytes, for logs."""

    def write(part: Part) -> dict[str, Any]:
        if isinstance(part, TextPart):
            return {"type": "text", "text": part.text}
        url = f"sha256:{part.sha256}" if blobs is None else data_url(part, blobs)
        if isinstance(part, VideoPart):
            return {"type": "video_url", "video_url": {"url": url}}
        detail = {"detail": part.detail} if part.detail else {}
        return {"type": "image_url", "image_url": {"url": url, **detail}}

    def content(message: Message) -> str | list[dict[str, Any]] | None:
        if isinstance(message.content, str):
            return message.content
        return None if message.tool_calls and not message.content else list(map(write, message.content))

    return [{"role": m.role, "content": content(m), **write_beside_content(m)} for m in conversation.messages]


def write_beside_content(message: Message) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    fields = {"name": message.name, "tool_calls": calls or None, "tool_call_id": message.tool_call_id}
    # vLLM reads the first spelling; other servers and most templates read the second.
    fields |= dict.fromkeys(("reasoning", "reasoning_content"), message.reasoning)
    return {name: value for name, value in fields.items() if value is not None}


def write_decoding(decoding: Decoding) -> dict[str, Any]:
    """Every setting, in the spelling that OpenAI and vLLM share. The extras are left to the caller."""
    fields = decoding.model_dump(mode="json", exclude={"json_mode", "json_schema", *EXTRAS})
    if decoding.json_schema is not None:
        schema = {"name": "answer", "schema": decoding.json_schema}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif decoding.json_mode:
        fields["response_format"] = {"type": "json_object"}
    return fields


def write_body(
    conversation: Conversation, decoding: Decoding, blobs: Blobs | None, model: str
) -> dict[str, Any]:
    messages = write_messages(conversation, blobs)
    return {"model": model, "messages": messages, **write_decoding(decoding), **decoding.extras}
