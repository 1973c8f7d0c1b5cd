"""From a response's bytes to its events, whether it streams or not."""

import codecs
import re
from collections import deque
from contextlib import suppress

from backends.chat.reply import UnreadableError, read_json
from vlmdiff.sentences import say

DONE = b"[DONE]"
LONGEST_EVENT = 64_000_000
KEPT_BYTES, KEPT_LAST_EVENTS, KEPT_AT_EACH_END = 64_000, 6, 4000
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_NOT_A_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class EventSplitter:
    """Server-sent events, or one JSON body from a server that does not stream.

    It works on bytes and ignores the content type, because an event can end in half a character and servers
    mislabel their streams. A library's reader would decode the first and refuse the second.
    """

    def __init__(self) -> None:
        self.streamed: bool | None = None
        self._unread = bytearray()
        self._data_lines: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, data: bytes) -> list[bytes]:
        """The payload of each event that `data` completes."""
        self._size += len(data)
        if self._size > LONGEST_EVENT:
            raise UnreadableError(say("one event is larger than {event} MB", event=LONGEST_EVENT // 10**6))
        if self.streamed is None:
            self._unread += data
            data = bytes(self._unread.removeprefix(codecs.BOM_UTF8).lstrip())
            if len(data) < len(codecs.BOM_UTF8):
                return []
            self._unread, self.streamed = bytearray(), data[:1] not in (b"{", b"[", b"<")
        if self.streamed:
            return self._payloads(self._lines(data))
        self._unread += data
        return []

    def end(self) -> list[bytes]:
        if self.streamed:
            return self._payloads([bytes(self._unread), b""])
        return [body] if (body := bytes(self._unread).strip()) else []

    def _lines(self, data: bytes) -> list[bytes]:
        """Those that `data` completes. The two bytes of a line's end may arrive apart."""
        new = data.removeprefix(b"\n") if self._after_return else data
        self._after_return = data.endswith(b"\r") if data else self._after_return
        end = max(new.rfind(b"\n"), new.rfind(b"\r")) + 1
        if not end:
            self._unread += new
            return []
        whole, self._unread = bytes(self._unread) + new[:end], bytearray(new[end:])
        return whole.splitlines()

    def _payloads(self, lines: list[bytes]) -> list[bytes]:
        found = []
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"error":  # llama.cpp reports errors in a field of its own
                field, value = b"data", b'{"error":%s}' % value
            if self._data_lines and (not line or (field == b"data" and _is_whole(self._data_lines[-1]))):
                found.append(b"\n".join(self._data_lines).strip())
                self._data_lines = []
            if field == b"data":
                self._data_lines.append(value.removeprefix(b" "))
        if found:
            self._size = 0
        return [payload for payload in found if payload]


def _is_whole(data: bytes) -> bool:
    """Some servers leave out the blank line between events."""
    with suppress(UnreadableError):
        return data.strip() == DONE or "choices" in read_json(data)
    return False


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
