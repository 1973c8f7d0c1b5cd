"""From a response's bytes to its events, whether it streams or not."""

import codecs
import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

# httpx-sse's public reader takes a whole response of the right content type, so it is pinned exactly.
from httpx_sse._decoders import SSEDecoder, SSELineDecoder
from pydantic_core import from_json

DONE = b"[DONE]"
LONGEST_EVENT = 64_000_000
KEPT_BYTES, KEPT_LAST_EVENTS, KEPT_AT_EACH_END = 64_000, 6, 4000
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_NOT_A_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class UnreadableError(ValueError):
    """The response is not a chat completion."""


class EventSplitter:
    """Server-sent events, or one JSON body from a server that does not stream."""

    def __init__(self) -> None:
        self.streamed: bool | None = None
        self._body = bytearray()
        self._lines, self._events = SSELineDecoder(), SSEDecoder()
        self._size, self._data_line = 0, ""

    def feed(self, data: bytes) -> list[bytes]:
        """The payload of each event that `data` completes."""
        self._size += len(data)
        if self._size > LONGEST_EVENT:
            raise UnreadableError(f"one event is larger than {LONGEST_EVENT // 10**6} MB")
        if not self.streamed:
            self._body += data
            if self.streamed is False:
                return []
            data = bytes(self._body.removeprefix(codecs.BOM_UTF8).lstrip())
            if len(data) < len(codecs.BOM_UTF8):
                return []
            self._body, self.streamed = bytearray(data), data[:1] not in (b"{", b"[", b"<")
        # Latin-1 keeps every byte, even where an event ends in half a character.
        return self._payloads(self._lines.decode(data.decode("latin-1"))) if self.streamed else []

    def end(self) -> list[bytes]:
        if self.streamed:
            return self._payloads([*self._lines.flush(), ""])
        return [body] if (body := bytes(self._body).strip()) else []

    def _payloads(self, lines: list[str]) -> list[bytes]:
        events = []
        for line in lines:
            if line.startswith("error:"):  # llama.cpp reports errors in a field of its own
                line = f'data: {{"error":{line[6:]}}}'
            if self._data_line and line.startswith("data:") and _is_whole(self._data_line):
                events.append(self._events.decode(""))  # the server left out the blank line between events
            self._data_line = line[5:] if line.startswith("data:") else line and self._data_line
            events.append(self._events.decode(line))
        found = [data for event in events if event and (data := event.data.encode("latin-1").strip())]
        self._size *= not found
        return found


def _is_whole(data: str) -> bool:
    with suppress(UnreadableError):
        return data.strip() == DONE.decode() or "choices" in parse_event(data.encode("latin-1"))
    return False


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


def shortened(reply: str) -> str:
    """An unstreamed reply's start and end."""
    left_out = len(reply) - 2 * KEPT_AT_EACH_END
    if left_out < 100:
        return reply
    return f"{reply[:KEPT_AT_EACH_END]}\n({left_out} characters left out)\n{reply[-KEPT_AT_EACH_END:]}"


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
