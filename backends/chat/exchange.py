"""One chat completion over HTTP, retried while the server is busy or rejects a field that can go."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

import httpx
import tenacity

from backends.chat.answer import AnswerReader
from backends.chat.events import DONE, LONGEST_EVENT, EventSplitter, RawResponse, UnreadableError, parse_event
from backends.chat.refusals import Fallback, Fields, ServerError, fallbacks_for
from backends.endpoint import Endpoint, authorization
from vlmdiff.schema.trace import Update, observed

LONGEST_ERROR = 100_000
_BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=8) + tenacity.wait_random(0, 0.5)
_CLOSED_WHILE_IDLE = tenacity.retry_if_exception_type((httpx.RemoteProtocolError, httpx.ReadError))


def _busy_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return max(getattr(error, "retry_after", None) or 0, _BACK_OFF(state))


async def read_at_most(response: httpx.Response, size: int) -> bytes:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > size:
            break
    return bytes(data)


@dataclass
class Exchange:
    client: httpx.AsyncClient
    endpoint: Endpoint
    url: str
    conversation: bytes
    """The model and messages as JSON, written once because images make it large."""
    fields: Fields
    optional_fields: frozenset[str]
    max_wait: float
    """How many seconds may be spent waiting for a busy server."""
    context: int | None
    fallbacks: list[Fallback] = field(default_factory=list)
    raw: RawResponse = field(default_factory=RawResponse)
    _splitter: EventSplitter = field(default_factory=EventSplitter)
    _done: bool = False

    def fall_back(self, more: list[Fallback]) -> None:
        for fallback in more:
            self.fields = fallback.applied(self.fields)
        self.fallbacks += more

    @tenacity.retry(retry=_CLOSED_WHILE_IDLE, stop=tenacity.stop_after_attempt(2), reraise=True)
    async def post(self, url: str, **changes: object) -> httpx.Response:
        """The caller closes the response."""
        rest = json.dumps(self.fields | changes, default=str).encode()
        body = b"".join((memoryview(self.conversation)[:-1], b"," if rest != b"{}" else b"", rest[1:]))
        headers = {"Content-Type": "application/json", **authorization(self.endpoint)}
        if url.startswith("http:"):  # without TLS, a new connection is cheaper than httpx's pool scan
            headers["Connection"] = "close"
        request = self.client.build_request("POST", url, content=body, headers=headers)
        return await self.client.send(request, stream=True)

    async def updates(self, reader: AnswerReader) -> AsyncGenerator[Update | None, None]:
        """None means that the request has changed. Raises ServerError, UnreadableError or httpx's errors."""
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ServerError) and error.is_transient and not reader.began
            ),
            wait=_busy_wait,
            stop=tenacity.stop_before_delay(self.max_wait),
            sleep=asyncio.sleep,
            reraise=True,
        ):
            if attempt.retry_state.attempt_number > 1:
                yield observed(notes=("The server was busy at first, and the times include the wait.",))
            with attempt:
                async with aclosing(self._until_accepted(reader)) as updates:
                    async for update in updates:
                        yield update

    async def _until_accepted(self, reader: AnswerReader) -> AsyncGenerator[Update | None, None]:
        while True:
            try:
                async with aclosing(await self.post(self.url)) as response:
                    await self._check(response)
                    async for data in response.aiter_bytes():
                        for update in self._read(self._splitter.feed(data), reader):
                            yield update
                        if reader.cut_short:
                            return
                    for update in self._read_last(reader):
                        yield update
                return
            except httpx.TransportError:
                if reader.finish_reason is None:
                    raise
                return
            except ServerError as error:
                more = fallbacks_for(error, self.fields, self.optional_fields) if error.is_refusal else []
                if reader.began or not more:
                    raise
                self.fall_back([await self._fit_to_context(fallback) for fallback in more])
                yield None

    async def prompt_length(self) -> int | None:
        """The server's count of prompt tokens, from a request for a one-token answer."""
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            one_token = {"max_tokens": 1, "stream": False, "stream_options": None}
            async with aclosing(await self.post(self.url, **one_token)) as response:
                return int(json.loads(await read_at_most(response, LONGEST_EVENT))["usage"]["prompt_tokens"])
        return None

    async def _fit_to_context(self, fallback: Fallback) -> Fallback:
        """Ask for what the context has room for: with no max_tokens, the server's default would hold."""
        if fallback.field == "max_tokens" and not fallback.instead and self.context:
            length = await self.prompt_length()
            if length and 0 < self.context - length < self.fields["max_tokens"]:
                return replace(fallback, instead=("max_tokens", self.context - length))
        return fallback

    @property
    def streamed(self) -> bool:
        return bool(self._splitter.streamed)

    async def _check(self, response: httpx.Response) -> None:
        self._splitter, self._done = EventSplitter(), False
        if response.status_code != httpx.codes.OK:
            data = await read_at_most(response, LONGEST_ERROR)
            body: object = data.decode(errors="replace") or response.reason_phrase
            with suppress(ValueError, RecursionError):
                body = json.loads(data)
            error = ServerError(response.status_code, body, self.endpoint.key, response.headers)
            self.raw.add(f"HTTP {error.status}: {error.message}".encode())
            raise error

    def _read(self, payloads: list[bytes], reader: AnswerReader) -> Iterator[Update]:
        for payload in payloads:
            if reader.cut_short or self._done:
                return
            self.raw.add(payload)
            self._done = payload == DONE
            if not self._done:
                event = parse_event(payload)
                if event.get("error") or event.get("object") == "error":
                    raise ServerError(200, event, self.endpoint.key, {})
                yield from reader.read(event)

    def _read_last(self, reader: AnswerReader) -> Iterator[Update]:
        try:
            yield from self._read(self._splitter.end(), reader)
        except UnreadableError:
            if not self.streamed:
                raise
        if reader.finish_reason is None:
            if self.streamed and not self._done and self.raw.text():
                raise httpx.ReadError("the stream ended early")
            if not reader.began:
                raise UnreadableError("it holds no answer")
