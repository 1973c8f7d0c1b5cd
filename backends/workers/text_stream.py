"""Turning a growing answer into pieces that are safe to send."""

from collections.abc import Callable, Sequence

_MOST_PENDING = 32
"""After so many tokens with no whole character at their end, the bytes are taken to be broken."""


class TextStream:
    """Cuts the answer at a stop string, and holds back what may become one or is half a character."""

    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._hold = max(map(len, stop), default=1) - 1
        self._sent: list[str] = []
        self._length = 0
        self._held = ""
        self.stopped_by: str | None = None

    @property
    def text(self) -> str:
        return "".join(self._sent) + self._held

    def extend(self, piece: str) -> str:
        """Take the answer's next piece, and return what can be sent."""
        return self._take(self._held + piece)

    def advance(self, text: str) -> str:
        """Take the whole answer so far, and return what is new."""
        return self._take(text[self._length :])

    def _take(self, unsent: str) -> str:
        if self.stopped_by is not None:
            return ""
        self._held = unsent
        found = [(unsent.find(stop) + len(stop), stop) for stop in self._stop if stop in unsent]
        if found:
            end, self.stopped_by = min(found)
            self._held = unsent[: end - len(self.stopped_by)]
            return self.flush()
        return self._send(max(0, len(unsent.rstrip("\ufffd")) - self._hold))

    def flush(self) -> str:
        return self._send(len(self._held))

    def _send(self, count: int) -> str:
        piece, self._held = self._held[:count], self._held[count:]
        self._sent.append(piece)
        self._length += count
        return piece


class Detokenizer:
    """Gives each token's text by decoding it after the tokens just before it, and not the whole answer."""

    def __init__(self, decode: Callable[[list[int]], str]) -> None:
        self._decode = decode
        self._context: list[int] = []
        self._pending: list[int] = []
        self._given = 0
        """How many characters of the pending tokens have been returned."""

    def add(self, token: int) -> str:
        """Half a character waits for its other half."""
        self._pending.append(token)
        text = self._text()
        whole = text.rstrip("\ufffd") if len(self._pending) < _MOST_PENDING else text
        new, self._given = whole[self._given :], max(self._given, len(whole))
        if whole == text:
            # A decoder may strip the space that starts a text, so the context must hold some text.
            self._context, self._pending, self._given = self._pending if text else self._context, [], 0
        return new

    def flush(self) -> str:
        return self._text()[self._given :]

    def _text(self) -> str:
        before, text = self._decode(self._context), self._decode(self._context + self._pending)
        # A byte fallback spoils the whole characters just before half of one, too.
        spoiled = text.endswith("\ufffd") and not text.startswith(before)
        return self._decode(self._pending) if spoiled else text[len(before) :]
