"""An app's request to a chat server, sent on as it came. The reply is kept, and read after its end."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

import httpx

from backends.chat import reports
from backends.chat.answer import AnswerReader
from backends.chat.events import DONE, KEPT_BYTES, LONGEST_EVENT, EventSplitter, RawResponse, shortened
from backends.chat.exchange import Exchange, once, read_at_most
from backends.chat.refusals import Fields, ServerError
from backends.chat.reply import UnreadableError, read_json
from backends.chat.response import ResponseReader, is_error, server_error
from backends.declarations import support_for
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import MOST_ANSWERS
from vlmdiff.redaction import HIDDEN, scrub
from vlmdiff.runtime.relay import AppRequest, Head, Headers, ReplyPart, Withheld
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import ARRIVED, EVIDENCE, Evidence, Update, observed
from vlmdiff.sentences import say

if TYPE_CHECKING:
    from backends.chat.backend import ChatBackend

LONGEST_KEPT = LONGEST_EVENT
_LARGE = 500_000
_SHORTEST_KEY = 8
"""A shorter one, such as `EMPTY`, is no secret, and could be any word of an error."""
_OF_THE_CONNECTION = {b"connection", b"keep-alive", b"transfer-encoding", b"upgrade", b"trailer", b"alt-svc"}
_OF_THE_CONNECTION |= {b"content-encoding", b"date", b"server"}
_OF_THE_SITE = (
    *(b"set-cookie", b"clear-site-data", b"strict-transport-security", b"proxy-"),
    *(b"access-control-", b"content-security-policy", b"cross-origin-", b"x-content-type-", b"x-vlmdiff-"),
)
"""The starts of headers that a browser would take for vlmdiff's own."""
_FOR_A_VISITOR = (b"retry-after", b"retry-after-ms")
_NOT_ASKED = say(
    "The app's request was sent as it came, and did not bring this back. Run it again, and vlmdiff asks."
)


class ChatRelay:
    def __init__(self, backend: "ChatBackend", request: AppRequest) -> None:
        self._backend, self._request = backend, request
        self.sent = request.body
        self._status: int | None = None
        self._kept: list[tuple[bytes, float]] = []
        self._complete = False
        self._reader: AnswerReader | None = None
        self.size, self.ended = 0, False

    async def parts(self) -> AsyncGenerator[ReplyPart, None]:
        try:
            async with aclosing(await self._send()) as response:
                self._status = response.status_code
                if response.status_code == httpx.codes.NOT_FOUND:
                    self._backend.doubt_its_models()
                yield Head(response.status_code, self._headers(response))
                if not response.is_success:
                    yield self._error(self._keep(await read_at_most(response, LONGEST_KEPT)))
                elif self._request.from_a_visitor:
                    async with aclosing(self._events(response)) as events:
                        async for event in events:
                            yield event
                else:
                    async for data in response.aiter_bytes():
                        yield self._keep(data)
        except httpx.HTTPError as error:
            raise await self._backend.endpoint.lost(error) from None
        self._complete = True

    async def _send(self) -> httpx.Response:
        backend = self._backend
        self.sent = self._request.body | await self._model()
        large = self._request.size > _LARGE
        text = await asyncio.to_thread(json.dumps, self.sent) if large else json.dumps(self.sent)
        url = f"{backend.api}/chat/completions"
        own = {"Content-Type": "application/json", "Accept-Encoding": "identity", **backend.credentials()}
        if url.startswith("http:"):  # A kept connection that the server has closed would need a second try.
            own["Connection"] = "close"
        headers = httpx.Headers(self._request.headers)
        headers.update(own | {"Content-Length": str(len(text))})
        request = backend.client.build_request("POST", url, content=once(text.encode()), headers=headers)
        return await backend.client.send(request, stream=True)

    async def _model(self) -> Fields:
        """Where vlmdiff cannot tell which model is meant, the server judges the name that the app gave."""
        try:
            return {"model": self._backend.served().name}
        except EngineError:
            if self._request.from_a_visitor or (self._backend.listed and not self._is_listed()):
                await self._backend.ready()  # If the server is down, that is the cause to report.
                raise
            return {}

    def _is_listed(self) -> bool:
        return any(model.name == self._request.body.get("model") for model in self._backend.listed)

    def _headers(self, response: httpx.Response) -> Headers:
        given = [(name.lower(), value) for name, value in response.headers.raw]
        if self._request.from_a_visitor:
            streams = response.is_success and "event-stream" in response.headers.get("content-type", "")
            kind = (b"content-type", b"text/event-stream" if streams else b"application/json")
            return (kind, *(header for header in given if header[0] in _FOR_A_VISITOR))
        dropped = set(_OF_THE_CONNECTION)
        if "content-encoding" in response.headers or not response.is_success:
            dropped |= {b"content-length"}
        return tuple(
            (name, self._without_the_key(value))
            for name, value in given
            if name not in dropped and not name.startswith(_OF_THE_SITE)
        )

    def _keep(self, data: bytes) -> bytes:
        if self.size <= LONGEST_KEPT:
            self._kept.append((data, time.monotonic()))
            self.size += len(data)
        return data

    def _without_the_key(self, data: bytes) -> bytes:
        for spelling in self._keys():
            data = data.replace(spelling.encode(), HIDDEN.encode())
        return data

    def _keys(self) -> list[str]:
        key = self._backend.endpoint.key or ""
        return [key, key.replace("/", "\\/")] if len(key) >= _SHORTEST_KEY else []

    def _error(self, data: bytes) -> ReplyPart:
        if not self._request.from_a_visitor:
            return self._without_the_key(data)
        return _withheld(server_error(self._status or 0, data, self._backend.endpoint.key, {}))

    async def _events(self, response: httpx.Response) -> AsyncGenerator[ReplyPart, None]:
        """For a visitor, each event is read before it is sent on, since any of them can be an error."""
        splitter = EventSplitter()
        try:
            async for data in response.aiter_bytes():
                for payload in splitter.feed(self._keep(data)):
                    yield self._event(payload, bool(splitter.streamed))
            for payload in splitter.end():
                yield self._event(payload, bool(splitter.streamed))
        except UnreadableError:
            yield Withheld(502, "The backend's answer cannot be read.")

    def _event(self, payload: bytes, streamed: bool) -> ReplyPart:
        if payload != DONE:
            event = read_json(payload)
            if is_error(event):
                return _withheld(ServerError(200, event, self._backend.endpoint.key, {}))
            # The server's own name for its model is often a folder.
            payload = json.dumps(event | {"model": self._request.body.get("model")}).encode()
        return b"data: %s\n\n" % payload if streamed else payload

    def read(self, job: Job, take: Callable[[Update, float], None]) -> None:
        backend, raw = self._backend, RawResponse()
        support = support_for(backend.capabilities.settings, job, job.processor_options)
        take(observed(engine=backend.info, support=support), 0)
        if self._status is None:
            return
        # Not the engine's own reader, which may amend the answer: the log has what the app was given.
        reader = AnswerReader(job.decoding.replace(n=MOST_ANSWERS), backend.reader(job).tokens)
        self._reader, reader.cuts_off, reader.answers_sent = reader, False, job.decoding.n
        try:
            self._read_answer(reader, raw, take)
        except ServerError as error:
            if self._request.from_a_visitor:  # A visitor is shown the raw response of their own run.
                raw = RawResponse()
                raw.add(b"HTTP %d" % error.status)
            raise reports.relayed_failure(error) from None
        except UnreadableError as error:
            raise EngineError(
                say("The app got the reply as it came, but vlmdiff cannot read it: {error}.", error=error)
            ) from None
        except httpx.ReadError:
            raise EngineError(say("The server's stream ended before the answer did.")) from None
        finally:
            take(observed(raw_response=self._raw_text(raw)), 0)
        missing = [name for name in EVIDENCE if name not in reader.seen]
        take(observed(withheld=dict.fromkeys(missing, _NOT_ASKED)), 0)

    def _read_answer(
        self, reader: AnswerReader, raw: RawResponse, take: Callable[[Update, float], None]
    ) -> None:
        key = self._backend.endpoint.key
        if not httpx.codes.is_success(self._status or 0):
            error = server_error(self._status or 0, b"".join(data for data, _ in self._kept), key, {})
            raw.add(f"HTTP {error.status}: {error.message}".encode())
            raise error
        reading, came = ResponseReader(reader, raw, key), 0.0
        for data, came in self._kept:
            for update in reading.feed(data):
                take(update, came)
        if self.size > LONGEST_KEPT:
            raise UnreadableError(say("it is larger than {megabytes} MB", megabytes=LONGEST_KEPT // 10**6))
        self.ended = self._complete or reading.done  # A client may leave as soon as it has the last event.
        if self.ended:
            if not reading.streamed:
                take(ARRIVED, came)
            for update in (*reading.end(), *reader.end()):
                take(update, came)

    def _raw_text(self, raw: RawResponse) -> str:
        unread = b"".join(data for data, _ in self._kept[:100]).decode(errors="backslashreplace")
        text = scrub(raw.text() or unread, self._keys())
        return text if len(text) < 2 * KEPT_BYTES else shortened(text)

    def spelled_as_sent(self, job: Job) -> set[str]:
        own, given = self._backend.fields(job), dict(self.sent)
        if given.get("max_completion_tokens") is not None:
            given["max_tokens"] = given["max_completion_tokens"]
        if isinstance(given.get("stop"), str):
            given["stop"] = [given["stop"]]
        if given.get("top_k") == -1:
            given["top_k"] = 0
        declared = self._backend.capabilities.settings
        applied = (name for name, support in declared.items() if support.how == "applied")
        return {name for name in applied if given.get(name) is not None and own.get(name) == given[name]}

    async def inputs(self, job: Job) -> list[Evidence]:
        assert self._reader is not None
        backend, asked = self._backend, {name: self.sent.get(name) for name in ("model", "messages")}
        exchange = Exchange(
            backend.client,
            backend.endpoint,
            f"{backend.api}/chat/completions",
            (await asyncio.to_thread(json.dumps, asked)).encode(),
            {name: value for name, value in self.sent.items() if name not in asked},
            optional_fields=frozenset(),
            max_wait=backend.max_wait,
            context=None,
        )
        return await backend.inputs_shown(job, exchange, self._reader)


def _withheld(error: ServerError) -> Withheld:
    """Only an error about the request itself is a visitor's business."""
    if error.status in (400, 413, 422):
        return Withheld(error.status, error.message)
    return Withheld(error.status, "The backend is busy." if error.status == 429 else "The backend failed.")
