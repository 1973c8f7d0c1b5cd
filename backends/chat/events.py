"""From a response's bytes to its events, whether it streams or not."""

import codecs
import json
import re
from collections import deque
from typing import Any

import httpx
from httpx_sse import EventSource
from pydantic_core import from_json

DONE = b"[DONE]"
LONGEST_EVENT = 64_000_000
KEPT_BYTES, KEPT_LAST_EVENTS = 64_000, 6
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")
_ERROR_LINE = re.compile(rb"(?<![^\r\n])error:([^\r\n]*)")
"""llama.cpp reports errors in a field of its own, which a standard parser skips."""
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_NOT_A_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class UnreadableError(ValueError):
    """The response is not a chat completion."""


class EventSplitter:
    """Server-sent events, or one JSON body from a server that does not stream."""

    def __init__(self) -> None:
        self.streamed: bool | None = None
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """The payload of each event that `data` completes."""
        self._rest += data
        if self.streamed is None:
            if len(start := self._rest.removeprefix(codecs.BOM_UTF8).lstrip()) < len(codecs.BOM_UTF8):
                return []
            self._rest, self.streamed = start, bytes(start[:1]) not in (b"{", b"[", b"<")
            data = bytes(start)
        if len(self._rest) > LONGEST_EVENT:
            raise UnreadableError(f"one event is larger than {LONGEST_EVENT // 10**6} MB")
        new = max(len(self._rest) - len(data) - 1, 0)
        if not self.streamed or (end := max(self._rest.rfind(blank, new) for blank in _BLANK_LINES)) < 0:
            return []
        events, self._rest = self._rest[:end], self._rest[end + 2 :]
        return _payloads(events)

    def end(self) -> list[bytes]:
        rest = bytes(self._rest).strip()
        return _payloads(self._rest) if self.streamed else [rest] if rest else []


def _payloads(events: bytearray) -> list[bytes]:
    """The data of whole events. Latin-1 keeps every byte, even where an event ends in half a character."""
    body = _ERROR_LINE.sub(rb'\ndata: {"error":\1}\n', bytes(events)) + b"\n\n"
    response = httpx.Response(
        200, headers={"Content-Type": "text/event-stream; charset=latin-1"}, content=body
    )
    return [
        data for event in EventSource(response).iter_sse() if (data := event.data.encode("latin-1").strip())
    ]


def parse_event(payload: bytes) -> dict[str, Any]:
    """Bytes of half a character stay in the strings, for TextJoiner to put together."""
    try:
        event = from_json(payload)  # twice as fast, and stricter
    except ValueError:
        try:
            event = json.loads(payload.decode("utf-8", "surrogateescape"))
        except (ValueError, RecursionError):
            raise UnreadableError("it is not JSON") from None
    if not isinstance(event, dict):
        raise UnreadableError("it is not a JSON object")
    return event


class TextJoiner:
    """Rejoins a character that a server split between chunks, as UTF-8 bytes or as a surrogate pair."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._half = ""
        self._between_characters = True

    def add(self, text: str, final: bool = False) -> str:
        if self._between_characters and text.isascii():
            return text
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff" and not final:
            text, self._half = text[:-1], text[-1]
        text = _SURROGATE_PAIR.sub(
            lambda pair: pair[0].encode("utf-16", "surrogatepass").decode("utf-16"), text
        )
        whole = self._decoder.decode(
            _NOT_A_BYTE.sub("\ufffd", text).encode("utf-8", "surrogateescape"), final
        )
        self._between_characters = not self._half and not self._decoder.getstate()[0]
        return whole


def storable(text: str) -> str:
    """Replace half characters, which can be neither stored in the database nor shown."""
    return TextJoiner().add(text, final=True)


class RawResponse:
    """The start and the end of a response. The whole of it would take over a kilobyte for each token."""

    def __init__(self) -> None:
        self._first: list[bytes] = []
        self._last: deque[bytes] = deque(maxlen=KEPT_LAST_EVENTS)
        self._size = self._later = 0

    def add(self, payload: bytes) -> None:
        if self._size < KEPT_BYTES:
            self._first.append(payload)
            self._size += len(payload)
        else:
            self._last.append(payload)
            self._later += 1

    def text(self) -> str:
        left_out = self._later - len(self._last)
        gap = [b"(%d events left out)" % left_out] if left_out else []
        return b"\n".join((*self._first, *gap, *self._last)).decode(errors="backslashreplace")
