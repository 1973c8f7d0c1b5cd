"""An unstreamed reply, read quickly. Most of it is the bytes of rival tokens, which are seldom needed."""

from typing import Any, TypedDict

import msgspec


class _Rival(TypedDict, total=False):
    token: Any
    logprob: Any
    id: Any
    bytes: msgspec.Raw


class _Chosen(_Rival, total=False):
    top_logprobs: list[_Rival] | None


class _Logprobs(TypedDict, total=False):
    content: list[_Chosen] | None


_Unread = dict[str, msgspec.Raw]
_REPLY, _CHOICES = msgspec.json.Decoder(_Unread), msgspec.json.Decoder(list[_Unread])
_LOGPROBS = msgspec.json.Decoder(_Logprobs | None)


def parse_reply(payload: bytes) -> dict[str, Any]:
    """Each token's `bytes` is left as JSON. Raises ValueError for anything unusual."""

    def choice(fields: _Unread) -> dict[str, Any]:
        return {
            name: _LOGPROBS.decode(raw) if name == "logprobs" else msgspec.json.decode(raw)
            for name, raw in fields.items()
        }

    return {
        name: list(map(choice, _CHOICES.decode(raw))) if name == "choices" else msgspec.json.decode(raw)
        for name, raw in _REPLY.decode(payload).items()
    }
