"""Turning a growing answer into pieces that are safe to send."""

from collections.abc import Sequence


class TextStream:
    """Cuts the answer at a stop string, and holds back what may become one or is half a character."""

    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._hold = max(map(len, stop), default=1) - 1
        self._sent = 0
        self.text = ""
        self.stopped_by: str | None = None

    def advance(self, text: str) -> str:
        """Take the whole answer so far, and return what is new."""
        found = [(text.find(stop) + len(stop), stop) for stop in self._stop if stop in text]
        if found:
            end, self.stopped_by = min(found)
            self.text = text[: end - len(self.stopped_by)]
            return self.flush()
        self.text = text
        return self._up_to(len(text.rstrip("\ufffd")) - self._hold)

    def flush(self) -> str:
        return self._up_to(len(self.text))

    def _up_to(self, end: int) -> str:
        start, self._sent = self._sent, max(self._sent, end)
        return self.text[start : self._sent]
