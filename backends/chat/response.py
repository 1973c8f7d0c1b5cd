"""From the bytes of one HTTP response to the updates of a Trace, for vlmdiff's requests and for an app's."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

import httpx

from backends.chat.answer import AnswerReader
from backends.chat.events import DONE, EventSplitter, RawResponse
from backends.chat.refusals import ServerError
from backends.chat.reply import Json, UnreadableError, plain_reply, read_json
from vlmdiff.schema.trace import Update
from vlmdiff.sentences import say


def is_error(event: Json) -> bool:
    """A server that fails after its headers says so in an event."""
    return bool(event.get("error")) or event.get("object") == "error"


def server_error(status: int, data: bytes, key: str | None, headers: Mapping[str, str]) -> ServerError:
    body: object = data.decode(errors="replace") or httpx.codes.get_reason_phrase(status)
    with suppress(ValueError, RecursionError):
        body = json.loads(data)
    return ServerError(status, body, key, headers)


class ResponseReader:
    """Its methods raise ServerError, UnreadableError, EngineError or httpx.ReadError."""

    def __init__(self, answer: AnswerReader, raw: RawResponse, key: str | None) -> None:
        self._answer, self._raw, self._key = answer, raw, key
        self._splitter = EventSplitter()
        self.done = self._had_events = False

    @property
    def streamed(self) -> bool:
        return bool(self._splitter.streamed)

    def feed(self, data: bytes) -> Iterator[Update]:
        return self._read(self._splitter.feed(data))

    def end(self) -> Iterator[Update]:
        try:
            yield from self._read(self._splitter.end())
        except UnreadableError:
            if not self.streamed:
                raise
        if self._answer.finish_reason is None:
            if self.streamed and self._had_events and not self.done:
                raise httpx.ReadError(say("the stream ended early"))
            if not self._answer.began:
                raise UnreadableError(say("it holds no answer"))

    def _read(self, payloads: list[bytes]) -> Iterator[Update]:
        for payload in payloads:
            if self._answer.cut_short or self.done:
                return
            self._raw.add(payload)
            self._had_events, self.done = True, payload == DONE
            if self.done:
                return
            if reply := plain_reply(payload, self._answer.shape):
                yield from self._answer.read_typed(reply)
            elif is_error(event := read_json(payload)):
                raise ServerError(200, event, self._key, {})
            else:
                yield from self._answer.read(event)
