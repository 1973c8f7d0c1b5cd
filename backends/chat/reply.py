"""A chat completion, or one chunk of it, as typed values. Nothing else parses a server's answer."""

import functools
import json
from typing import Annotated, Any, TypeVar

import msgspec

from vlmdiff.sentences import say

LARGEST_ID = 2**31 - 1
TokenId = Annotated[int, msgspec.Meta(ge=-LARGEST_ID, le=LARGEST_ID)]
Json = dict[str, Any]
_Shape = TypeVar("_Shape")


class UnreadableError(ValueError):
    """The response is not a chat completion."""


class Token(msgspec.Struct, gc=False):
    """An item of `logprobs.content`, or of its `top_logprobs`."""

    token: str
    logprob: float | None
    id: TokenId | None = None
    bytes: Any = None
    """It is seldom read, so it is checked only then."""
    top_logprobs: "list[Token] | None" = None


class Logprobs(msgspec.Struct):
    content: list[Token] | None = None


class Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None
    """JSON as text, or from some servers as an object."""


class Call(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class ContentPart(msgspec.Struct):
    type: str
    text: str = ""


class Message(msgspec.Struct):
    content: str | list[ContentPart] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None

    @property
    def text(self) -> str:
        if self.content and isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return str(self.content or self.refusal or "")


class Choice(msgspec.Struct):
    index: int | None = None
    delta: Message | None = None
    message: Message | None = None
    logprobs: Logprobs | None = None
    token_ids: list[TokenId] | None = None
    output_ids: list[TokenId] | None = None
    prompt_token_ids: list[TokenId] | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    matched_stop: Any = None
    """Both are a token's ID or a string from most servers, and anything from others."""

    @property
    def said(self) -> Message:
        """Some servers put an empty `delta` beside a whole `message`."""
        return self.delta if self.delta and self.delta != Message() else self.message or Message()


class Usage(msgspec.Struct):
    prompt_tokens: Any = None
    completion_tokens: Any = None
    """A count that is no whole number is left out, and does not cost the answer."""


class Reply(msgspec.Struct):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    prompt_token_ids: list[TokenId] | None = None
    prompt_text: str | None = None
    provider: Any = None
    error: Any = None
    object: Any = None


@functools.cache
def _decoder(shape: type[Reply]) -> msgspec.json.Decoder[Reply]:
    return msgspec.json.Decoder(shape)


def plain_reply(payload: bytes, shape: type[Reply]) -> Reply | None:
    """In one pass. None for an error, half a character, a NaN and all else that needs `read_json`."""
    try:
        reply = _decoder(shape).decode(payload)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return None if reply.error or reply.object == "error" else reply


def read_json(payload: bytes) -> Json:
    """Bytes of half a character stay in the strings, for TextJoiner to put together."""
    try:
        event = json.loads(payload.decode("utf-8", "surrogateescape"))
    except (ValueError, RecursionError):
        raise UnreadableError(say("it is not JSON")) from None
    if not isinstance(event, dict):
        raise UnreadableError(say("it is not a JSON object"))
    return event


def typed(value: object, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(value, shape)
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError):
        raise UnreadableError(say("it does not have the shape of a chat completion")) from None


def token_ids(raw: object) -> tuple[int, ...]:
    """From one of a server's other routes."""
    return tuple(typed(raw, list[TokenId]))
