"""What a server's error says, and how to ask again without the field that it refused."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from backends.chat.events import storable
from backends.failures import known_cause
from vlmdiff.inputs.decoding import TOP_LOGPROBS
from vlmdiff.redaction import scrub
from vlmdiff.sentences import say

Fields = dict[str, Any]
"""A request body, without its model and messages."""

REMEMBER_SECONDS = 120
LONGEST_MESSAGE = 400
_EVIDENCE_ONLY = ("logprobs", "top_logprobs")
_LAST_RESORTS = ("logprobs", "stop")
"""OpenAI's own fields that an answer can do without, in the order in which they are given up."""
_NEEDS = {"logprobs": ("top_logprobs",), "stream": ("stream_options",), "tools": ("tool_choice",)}
_ECHO = re.compile(r"""['"]?\binput(_value)?['"]?\s*[:=].*""", re.S)
"""A validation error quotes the request after naming the field."""
_NO_CREDIT = re.compile(r"billing|insufficient.(quota|balance|credit)|free allocated quota", re.I)
_A_RATE = re.compile(
    r"(rate|token).?limit|per.(second|min)|\b[TR]P[MS]\b|(retry|try again) (in|after|later)", re.I
)


class ServerError(Exception):
    """An error response, or an error event in a stream."""

    def __init__(self, status: int, body: Any, key: str | None, headers: Mapping[str, str]) -> None:
        error = body[0] if isinstance(body, list) and body else body
        if isinstance(error, dict):
            error = error.get("error") or error.get("detail") or error
        if isinstance(error, list) and error and isinstance(error[0], dict):  # FastAPI's validation errors
            error = {"message": f"{error[0].get('loc')}: {error[0].get('msg')}"}
        details = error if isinstance(error, dict) else {"message": error}
        code = details.get("code")
        self.status = code if status == 200 and type(code) is int else status
        self.param = str(details.get("param") or "").removeprefix("body.")
        wait = headers.get("Retry-After", "")
        self.retry_after = float(wait) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", wait) else None
        text = scrub(storable(str(details.get("message") or error)), [key])
        if self.status == 401:  # some quote a part of the key, which scrubbing would miss
            text = say("The key was refused.")
        self.message = " ".join(_ECHO.sub("", text[:10_000]).split())[:LONGEST_MESSAGE]
        super().__init__(self.message)

    @property
    def is_refusal(self) -> bool:
        return self.status in (400, 422, 501)

    @property
    def is_crash(self) -> bool:
        """A failure that a field may have caused: servers do not check all that they cannot take."""
        return self.status in (200, 500) and known_cause(self.message) is None

    def forbids_evidence(self, fields: Fields) -> bool:
        """OpenAI answers 403 to logprobs on some models."""
        return self.status == 403 and self.named(fields) in _EVIDENCE_ONLY

    @property
    def is_transient(self) -> bool:
        return self.status in (429, 503) and not self.is_out_of_credit

    @property
    def is_out_of_credit(self) -> bool:
        """DashScope and Gemini word a rate limit as OpenAI words an empty account, but say more."""
        return bool(_NO_CREDIT.search(self.message)) and not _A_RATE.search(self.message)

    @property
    def needs_a_stream(self) -> bool:
        """A gateway gave up waiting, or the server has no other kind of answer."""
        return self.status in (408, 502, 504, 524) or (self.is_refusal and "stream" in self.message.lower())

    def named(self, fields: Fields) -> str | None:
        """The field that the server objects to: the first that it names."""
        if self.param in fields:
            return self.param
        if "n" in fields and "n_cmpl" in self.message:  # llama.cpp's name for it
            return "n"
        if "tools" in fields and re.search(r"tool.(choice|call.parser)", self.message):
            return "tool_choice" if fields.get("tool_choice", "none") != "none" else "tools"
        if "max_tokens" in fields and re.search(r"context length.*requested", self.message):
            return "max_tokens"
        if not re.search(r"unrecogni[sz]ed|unknown|unexpected|extra inputs", self.message, re.I):
            fields = {f: fields[f] for f in fields if f != "provider"}  # a router's errors all have that word
        found = (
            (re.search(rf"\b{re.escape(f).replace('_', '[_ -]')}\b", self.message, re.I), f) for f in fields
        )
        return min(((match.start(), name) for match, name in found if match), default=(0, None))[1]


@dataclass(frozen=True)
class Fallback:
    """A change to the request that avoids a field which the server rejected."""

    field: str
    why: str
    instead: tuple[str, Any] | None = None
    """The same thing in another spelling. Without one, the field is dropped."""
    lasting: bool = True
    """Whether later requests should make it too."""

    def applied(self, fields: Fields) -> Fields:
        gone = (self.field, *(() if self.instead else _NEEDS.get(self.field, ())))
        kept = {name: value for name, value in fields.items() if name not in gone}
        return kept | dict([self.instead] if self.instead else [])


def fallbacks_for(error: ServerError, fields: Fields, optional_fields: frozenset[str]) -> list[Fallback]:
    """What to change next. If the error names no field, all of `optional_fields` are dropped at once.

    A server that has any is one that vlmdiff knows little about, and then loses the last resorts in turn.
    """
    name = error.named(fields)
    if error.is_crash and name not in (*optional_fields, *_EVIDENCE_ONLY):
        name = None  # the words of a traceback may be any field's name
    if name is None:
        resorts = [field for field in _LAST_RESORTS if optional_fields and fields.get(field)]
        doubtful = [field for field in fields if field in optional_fields] or resorts[:1]
        return [Fallback(field, error.message) for field in doubtful]
    instead = None
    if (name, fields[name]) == ("top_k", 0):  # SGLang's "off", and older vLLM's
        instead = ("top_k", -1)
    elif name == "max_tokens" and re.search(r"use .?max_completion_tokens", error.message, re.I):
        instead = ("max_completion_tokens", fields[name])
    elif name == "top_logprobs" and fields[name] == TOP_LOGPROBS + 1:
        instead = ("top_logprobs", TOP_LOGPROBS)
    return [Fallback(name, error.message, instead)]


class FallbackCache:
    """Recent fallbacks, so that later requests apply them without being rejected first."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Fallback]] = {}

    def remember(self, fields: Fields, made: list[Fallback]) -> None:
        """Call it after the request succeeds, since only that shows that these fields caused the error."""
        now = time.monotonic()
        self._known = {key: entry for key, entry in self._known.items() if entry[0] > now}
        for fallback in made:
            respelled = fallback.instead and fallback.instead[0] != fallback.field
            depends_on_prompt = fallback.field.startswith("max_") and not respelled
            if fallback.lasting and not depends_on_prompt:
                key = _key(fallback.field, fields.get(fallback.field))
                self._known.setdefault(key, (now + REMEMBER_SECONDS, fallback))
            fields = fallback.applied(fields)

    def recall(self, fields: Fields) -> list[Fallback]:
        made = []
        for key, (until, fallback) in self._known.items():
            name = fallback.field
            if until > time.monotonic() and name in fields and key == _key(name, fields[name]):
                made.append(fallback)
                fields = fallback.applied(fields)
        return made


def _key(field: str, value: Any) -> str:
    return json.dumps([field, value], sort_keys=True, default=str)
