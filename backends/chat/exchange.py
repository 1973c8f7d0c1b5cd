"""One chat completion over HTTP, retried while the server is busy or rejects a field that can go."""

import asyncio
import json
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
import tenacity

from backends.chat.answer import AnswerReader
from backends.chat.events import LONGEST_EVENT, RawResponse
from backends.chat.messages import Messages, with_plain_system
from backends.chat.pacing import paced, turn_to_read
from backends.chat.refusals import Fallback, Fields, ServerError, fallbacks_for
from backends.chat.reply import read_json
from backends.chat.response import ResponseReader, server_error
from backends.endpoint import Endpoint, authorization
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import ARRIVED, Update, observed
from vlmdiff.sentences import say

LONGEST_ERROR = 100_000
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
UNSTREAMED = {"stream": False, "stream_options": None}
ONE_TOKEN = {**UNSTREAMED, "max_tokens": 1}
_BROKE_OFF = say("The stream broke off before it began.")
_TOO_SLOW = say(
    "The answer was slow to come whole, so it was asked for again as a stream. Its times include both."
)
_BACK_OFF = tenacity.wait_exponential(multiplier=0.5, max=8) + tenacity.wait_random(0, 0.5)


def _busy_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return max(getattr(error, "retry_after", None) or 0, _BACK_OFF(state))


async def once(body: bytes) -> AsyncGenerator[bytes, None]:
    """A request that held its body itself would keep it until the next garbage collection."""
    yield body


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
    streamed: bool = False
    plain_system: str | None = None
    """What the server said to a list-form system message, when it was then sent as a string."""
    _as_given: bytes | None = None
    _streaming: tuple[Fields, list[Fallback]] | None = None
    """The request as it was when its stream broke off."""
    _crashed: bool = False
    whole: bool = False
    """The answer is asked for unstreamed, by choice. It is streamed after all if it takes `max_wait`."""

    def fall_back(self, more: list[Fallback]) -> None:
        for fallback in more:
            self.fields = fallback.applied(self.fields)
        self.fallbacks += more

    async def post(self, url: str, **changes: object) -> httpx.Response:
        """The caller closes the response."""
        rest = json.dumps(self.fields | changes, default=str).encode()
        body = b"".join((memoryview(self.conversation)[:-1], b"," if rest != b"{}" else b"", rest[1:]))
        headers = {"Content-Type": "application/json", **authorization(self.endpoint)}
        if url.startswith("http:"):  # without TLS, a new connection is cheaper than httpx's pool scan
            headers["Connection"] = "close"
        headers["Content-Length"] = str(len(body))

        async def send() -> httpx.Response:
            request = self.client.build_request("POST", url, content=once(body), headers=headers)
            return await self.client.send(request, stream=True)

        with suppress(httpx.RemoteProtocolError, httpx.ReadError):  # the server closed an idle connection
            return await send()
        return await send()

    async def updates(self, reader: AnswerReader) -> AsyncGenerator[Update | None, None]:
        """None means that the request has changed. Raises ServerError, UnreadableError or httpx's errors."""
        read = weakref.proxy(reader)  # tenacity's objects are in cycles, which would keep the answer's tokens
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, ServerError) and error.is_transient and not read.began
            ),
            wait=_busy_wait,
            stop=tenacity.stop_before_delay(self.max_wait),
            sleep=asyncio.sleep,
            reraise=True,
        ):
            if attempt.retry_state.attempt_number > 1:
                note = say("The server was busy at first, and the times include the wait.")
                yield observed(notes=(note,), was_busy=True)
            with attempt:
                async with aclosing(self._until_accepted(reader)) as updates:
                    async for update in updates:
                        yield update

    async def _until_accepted(self, reader: AnswerReader) -> AsyncGenerator[Update | None, None]:
        while True:
            accepted = False
            try:
                if (response := await self._reply_in_time()) is None:
                    yield observed(notes=(_TOO_SLOW,))
                    yield None
                    continue
                async with aclosing(response):
                    await self._check(response)
                    accepted = True
                    reading = ResponseReader(reader, self.raw, self.endpoint.key)
                    chunks = paced(response.aiter_bytes(), lambda: reader.began and not reader.finish_reason)
                    async with aclosing(chunks):
                        async for data in chunks:
                            for update in reading.feed(data):
                                yield update
                            self.streamed = reading.streamed
                            if reader.cut_short:
                                return
                    if self.whole and not self.streamed:
                        yield ARRIVED
                        await turn_to_read()
                    for update in reading.end():
                        yield update
                return
            except httpx.TransportError:
                if reader.finish_reason is not None:
                    return
                if reader.began or not (accepted and self.fields.get("stream")):
                    raise
                # A server that fails after its headers has no way to say why. Unstreamed, it has.
                self._streaming = self.fields, [*self.fallbacks]
                self.fall_back([Fallback("stream", _BROKE_OFF, lasting=False)])
            except ServerError as error:
                if self.whole and error.needs_a_stream:
                    self._stream_after_all()
                elif reader.began or not await self._changed_for(error):
                    raise
            yield None

    async def _reply_in_time(self) -> httpx.Response | None:
        """Only a stream tells a slow engine from one that hangs, and keeps a proxy from giving up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.max_wait if self.whole else None):
                return await self.post(self.url)
        self._stream_after_all()
        return None

    def _stream_after_all(self) -> None:
        self.fields, self.whole = self.fields | STREAMING, False

    async def _changed_for(self, error: ServerError) -> bool:
        """Whether there is another request to try. It is then this exchange's."""
        if not (error.is_refusal or error.is_crash or error.forbids_evidence(self.fields)):
            return False
        if error.is_crash and not self._crashed:  # once more as it is, or a hiccup is blamed on a field
            self._crashed = True
            return True
        if self._as_given is None and error.named(self.fields) is None:
            self._as_given = self.conversation
            plain = await self.with_messages(with_plain_system)
            if plain.conversation != self.conversation:
                self.conversation, self.plain_system = plain.conversation, error.message
                self.fields, self.fallbacks = self._streaming or (self.fields, self.fallbacks)
                return True
        elif self._as_given and error.message == self.plain_system:
            self.conversation, self.plain_system = self._as_given, None
        more = fallbacks_for(error, self.fields, self.optional_fields)
        self.fall_back([await self._fit_to_context(fallback) for fallback in more])
        return bool(more)

    async def with_messages(self, change: Callable[[Messages], Messages]) -> "Exchange":
        """The same request, but for its messages."""

        def changed() -> bytes:
            sent = json.loads(self.conversation)
            return json.dumps(sent | {"messages": change(sent["messages"])}).encode()

        return replace(self, conversation=await asyncio.to_thread(changed))

    def with_body(self, body: Fields) -> "Exchange":
        """For a route that takes something other than a chat request."""
        return replace(self, conversation=json.dumps(body).encode(), fields={})

    async def reply(self, url: str, **changes: object) -> dict[str, Any]:
        """A route's JSON for the same body as the answer's."""
        async with aclosing(await self.post(url, **changes)) as response:
            if not response.is_success:
                raise EngineError(
                    say("{path} answered HTTP {code}.", path=httpx.URL(url).path, code=response.status_code)
                )
            return read_json(await read_at_most(response, LONGEST_EVENT))

    async def prompt_length(self) -> int | None:
        """The server's count of prompt tokens, from a request for a one-token answer."""
        with suppress(httpx.HTTPError, EngineError, ValueError, LookupError, TypeError):
            return int((await self.reply(self.url, **ONE_TOKEN))["usage"]["prompt_tokens"])
        return None

    async def _fit_to_context(self, fallback: Fallback) -> Fallback:
        """Ask for what the context has room for: with no max_tokens, the server's default would hold."""
        if fallback.field == "max_tokens" and not fallback.instead and self.context:
            length = await self.prompt_length()
            if length and 0 < self.context - length < self.fields["max_tokens"]:
                return replace(fallback, instead=("max_tokens", self.context - length))
        return fallback

    async def _check(self, response: httpx.Response) -> None:
        self.streamed = False
        if response.status_code != httpx.codes.OK:
            data = await read_at_most(response, LONGEST_ERROR)
            error = server_error(response.status_code, data, self.endpoint.key, response.headers)
            self.raw.add(f"HTTP {error.status}: {error.message}".encode())
            raise error
