"""An unstreamed reply, read quickly. Nearly all of it is logprobs, and most of those are unneeded bytes."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec

from vlmdiff.schema.trace import LOWEST_LOGPROB

AS_ID = "token_id:"


class Rival(msgspec.Struct, gc=False):
    token: str
    logprob: Annotated[float, msgspec.Meta(ge=LOWEST_LOGPROB, le=0)]


class Chosen(Rival, gc=False):
    """An item of `logprobs.content` in its usual shape, with every token named by its ID."""

    top_logprobs: list[Rival]
    bytes: list[int] | None = None


class _Logprobs(msgspec.Struct):
    content: list[Chosen]


_Unread = dict[str, msgspec.Raw]
_REPLY, _CHOICES = msgspec.json.Decoder(_Unread), msgspec.json.Decoder(list[_Unread])
_LOGPROBS = msgspec.json.Decoder(_Logprobs)


def parse_reply(payload: bytes) -> dict[str, Any]:
    """As any JSON, but for entries that can be `Chosen`. Raises ValueError for what is not strict JSON."""
    return {
        name: list(map(_choice, _CHOICES.decode(raw))) if name == "choices" else msgspec.json.decode(raw)
        for name, raw in _REPLY.decode(payload).items()
    }


def _choice(fields: _Unread) -> dict[str, Any]:
    choice = {name: msgspec.json.decode(raw) for name, raw in fields.items() if name != "logprobs"}
    logprobs = bytes(fields.get("logprobs", b"null"))
    if choice.get("token_ids") and logprobs.count(b'"token"') == logprobs.count(f'"{AS_ID}'.encode()):
        with suppress(msgspec.ValidationError):
            return choice | {"logprobs": {"content": _LOGPROBS.decode(logprobs).content}}
    return choice | {"logprobs": msgspec.json.decode(logprobs)}
