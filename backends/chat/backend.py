"""The backend for a chat-completions server. Each engine's subclass adds its own request fields."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from pathlib import PurePath
from typing import Any

import httpx
from pydantic_core import to_json

from backends.chat import reports
from backends.chat.answer import AnswerReader
from backends.chat.events import shortened
from backends.chat.exchange import STREAMING as STREAMING
from backends.chat.exchange import Exchange
from backends.chat.messages import with_plain_system
from backends.chat.models import ServedModel, choose, names, read_models
from backends.chat.refusals import FallbackCache, Fields, ServerError
from backends.chat.relay import ChatRelay
from backends.chat.reply import UnreadableError
from backends.chat.tokens import TokenReader
from backends.declarations import extras_taken, support_for
from backends.endpoint import Attached, HttpBackend, authorization, http_client
from backends.quantised import Quantised, named, states_a_width
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.openai_format import write_messages
from vlmdiff.redaction import scrub
from vlmdiff.runtime.backend import Vocabularies, Vocabulary
from vlmdiff.runtime.relay import AppRequest, Relay
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.schema.trace import EVIDENCE, SAYS_IT_RUNS, EngineInfo, Evidence, Quantisation, Update, observed
from vlmdiff.sentences import say

LONGEST_WAIT = 55
"""Proxies give up after a minute."""
REFRESH_SECONDS = 60
"""A server can be restarted with another model or version between two requests."""
LARGE_IMAGES = 500_000


class ChatBackend(HttpBackend):
    withheld: dict[str, str]
    """For each piece of evidence: what to say when the server leaves it out."""
    optional_fields: frozenset[str] = frozenset()
    """The fields to drop when the server rejects a request without saying which field is wrong."""
    is_server = True
    usual_concurrency = 64
    answers_whole = False
    """Whether an unstreamed reply has all the evidence of a stream, and is not too slow to come."""
    continuing: Fields = {"continue_final_message": True, "add_generation_prompt": False}
    """What makes it go on with a last assistant message. Servers that always do so ignore these."""

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        super().__init__(config, Attached(config), http_client(config))
        self.concurrency = config.concurrency or self.usual_concurrency
        self.vocabulary: Vocabulary | None = None
        self.listed: list[ServedModel] = []
        self._vocabularies = vocabularies
        self._fallbacks = FallbackCache()
        self._quantised = Quantised(config)
        self._probed = -math.inf

    def fields(self, job: Job) -> Fields:
        """The request body, without its model and messages."""
        raise NotImplementedError

    def messages(self, job: Job, blobs: Blobs | None) -> list[Fields]:
        return write_messages(job.conversation, blobs)

    def reader(self, job: Job) -> AnswerReader:
        return AnswerReader(job.decoding, TokenReader(self.vocabulary))

    async def describe(self, info: EngineInfo) -> EngineInfo:
        """`info`, with what else the server tells about itself."""
        return info

    async def complete_tokens(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """Give the reader the tokens that the stream left out, where a second request can get them."""
        return []

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """Evidence that needs a second request. It is fetched after the answer, to keep the timings true."""
        return []

    async def inputs_shown(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """For an app's request: evidence from routes that take the same body and do not run the model."""
        return []

    def relay(self, request: AppRequest) -> Relay:
        return ChatRelay(self, request)

    @property
    def root(self) -> str:
        """Where a server's own routes are."""
        return self.endpoint.url.removesuffix("/v1")

    @property
    def api(self) -> str:
        return f"{self.root}/v1"

    @property
    def max_wait(self) -> float:
        return min(LONGEST_WAIT, self.config.timeout / 2)

    def doubt_its_models(self) -> None:
        """A request failed, and the server may have another model by now."""
        self._probed = -math.inf

    def served(self) -> ServedModel:
        return choose(self.listed, self.config)

    def extra_fields(self) -> Fields:
        """For an attached server, `options` are fields of each request."""
        return self.config.options if self.config.url else {}

    def processor(self, job: Job) -> dict[str, Any]:
        return (self.config.processor if self.config.url else {}) | job.processor_options

    def request_extras(self, job: Job, fields: Fields) -> Fields:
        """The request's extras that the server takes. A table adds to the one in the config's `options`."""
        extras = extras_taken(self.capabilities.settings, job)
        if "tools" not in extras:
            extras.pop("tool_choice", None)
        if "chat_template_kwargs" in extras and isinstance(own := fields.get("chat_template_kwargs"), dict):
            extras["chat_template_kwargs"] = own | extras["chat_template_kwargs"]
        return extras

    async def ready(self) -> None:
        await self.endpoint.ready(self.probe)
        if self.config.url and time.monotonic() - self._probed > REFRESH_SECONDS:
            self._probed = time.monotonic()
            with suppress(EngineError):  # the request itself will say what is wrong
                await self.probe()
        await self.load_vocabulary()

    async def load_vocabulary(self) -> None:
        self.vocabulary = await self._vocabularies.get(self.info.model, self.info.revision)

    def credentials(self) -> dict[str, str]:
        key = self.endpoint.key or ""
        if not (key.isascii() and key.isprintable()):
            raise EngineError(
                say("{env} holds characters that no key has. Copy it again.", env=self.config.api_key_env)
            )
        return authorization(self.endpoint)

    async def get(self, url: str) -> Any:
        """A route's JSON, or None if the server has no such route."""
        try:
            response = await self.client.get(url, headers=self.credentials(), timeout=10)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise reports.unreachable(self.endpoint.url, error) from None
        if response.status_code in (401, 502, 503) or response.has_redirect_location:
            raise await self._explained(ServerError(response.status_code, response.reason_phrase, None, {}))
        with suppress(ValueError, RecursionError):
            return response.json() if response.is_success else None
        return None

    async def about(self, route: str) -> dict[str, Any]:
        """What one of the server's own routes says. It is empty if a proxy hides or guards the route."""
        with suppress(EngineError):
            if isinstance(found := await self.get(self.root + route), dict):
                return found
        return {}

    async def probe(self) -> str | None:
        return await self.meet(await self.models())

    async def models(self) -> list[ServedModel]:
        return read_models(await self.get(f"{self.api}/models"))

    async def meet(self, listed: list[ServedModel]) -> str | None:
        """Learn what there is to know of a server that lists these models."""
        self.listed = listed
        served = self.served()
        model = self.config.model or served.root
        known_as = {"served as": served.name} if served.name != model else {}
        if served.parent:
            known_as["adapter"] = served.name
        if PurePath(served.root).name.lower() != PurePath(model).name.lower():
            known_as[SAYS_IT_RUNS] = served.root
        info = await self.describe(self.info.replace(model=model, libraries=known_as, quantised=None))
        self.info = info.replace(quantised=await self._quantised.read(self._said_to_be(info, served)))
        self._probed = time.monotonic()
        return None

    def _said_to_be(self, info: EngineInfo, served: ServedModel) -> Quantisation | None:
        """The name of the config's own model counts for nothing, since its checkpoint can be read."""
        base = next((model for model in self.listed if model.name == served.parent), served)
        is_its_own = PurePath(base.root).name.lower() == PurePath(self.config.model or "").name.lower()
        said = (
            info.quantised,
            named(info.libraries.get("quantization")),
            None if is_its_own else named(base.root),
        )
        return max(filter(None, said), key=states_a_width, default=None)

    async def exchange(self, job: Job) -> Exchange:
        def write() -> bytes:
            body = {"model": served.name, "messages": self.messages(job, job.blobs)}
            return to_json(body, ensure_ascii=True)  # on base64, several times as fast as json.dumps

        served = self.served()
        large = sum(len(job.blobs[image.sha256]) for image in job.conversation.media()) > LARGE_IMAGES
        conversation = await asyncio.to_thread(write) if large else write()
        fields = {k: v for k, v in self.fields(job).items() if k not in ("model", "messages")}
        fields |= self.request_extras(job, fields) | (self.continuing if job.continued else {})
        url = f"{self.api}/chat/completions"
        return Exchange(
            self.client,
            self.endpoint,
            url,
            conversation,
            fields,
            self.optional_fields,
            self.max_wait,
            served.context,
        )

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        exchange, reader = await self.exchange(job), self.reader(job)
        # A parser of tool calls can give another result in a stream, and the experiments are streamed.
        whole = exchange.whole = not job.streamed and (
            job.bare or (self.answers_whole and not job.decoding.tools)
        )
        if whole:
            exchange.fields = {name: one for name, one in exchange.fields.items() if name not in STREAMING}
        asked = exchange.fields
        exchange.fall_back(self._fallbacks.recall(asked))
        yield self._as_sent(job, exchange)
        failure: Exception | None = None
        try:
            async with aclosing(exchange.updates(reader)) as updates:
                async for update in updates:
                    yield self._as_sent(job, exchange) if update is None else update
        except (ServerError, UnreadableError, EngineError, httpx.HTTPError) as error:
            failure = error
        if whole and not exchange.whole:
            self.answers_whole = False
        key = self.endpoint.key or ""
        raw = scrub(exchange.raw.text(), [key, key.replace("/", "\\/")])
        yield observed(raw_response=shortened(raw) if exchange.whole else raw)
        if failure is not None:
            exchange.fields, exchange.fallbacks = asked, []  # dropping fields did not help
            exchange.plain_system = None
            if not reader.began:
                yield self._as_sent(job, exchange)
            raise await self._explained(failure) from None
        self._fallbacks.remember(asked, exchange.fallbacks)
        for update in [] if job.bare else await self.complete_tokens(job, exchange, reader):
            yield update
        reader.answers_sent = exchange.fields.get("n", 1)
        for update in reader.end():
            yield update
        if job.bare:
            yield observed(streamed=exchange.streamed)
        for update in [] if job.bare else await self.further_evidence(job, exchange, reader):
            reader.seen |= {*update.fields["provenance"], *update.fields.get("withheld", ())}
            yield update
        withheld = self.withheld | reports.refused_evidence(exchange.fallbacks, self.withheld)
        missing = (name for name in EVIDENCE if name not in reader.seen and name in withheld)
        yield observed(withheld={name: withheld[name] for name in missing}, notes=self._notes(exchange))

    def _as_sent(self, job: Job, exchange: Exchange) -> Evidence:
        declared = support_for(self.capabilities.settings, job, self.processor(job))
        fields = reports.loggable(exchange.fields, self.extra_fields())
        messages = self.messages(job, None)
        messages = messages if exchange.plain_system is None else with_plain_system(messages)
        return observed(
            raw_request={"model": self.served().name, "messages": messages, **fields},
            support=reports.support_after(declared, exchange.fallbacks),
        )

    def _notes(self, exchange: Exchange) -> tuple[str, ...]:
        notes = reports.left_out(exchange.fallbacks, self.extra_fields(), self.capabilities.settings)
        if exchange.plain_system is not None:
            notes.append(
                say(
                    "The server fails on a list-form system message, so it was sent as a string. It said: "
                    "{why}",
                    why=exchange.plain_system,
                )
            )
        if not (exchange.streamed or exchange.whole):
            notes.append(say("The server did not stream, so the time to first token is the whole answer's."))
        adapters = [model for model in self.listed if model.parent]
        if adapters and not (self.config.served_name or self.served().parent):
            notes.append(
                say(
                    "The base model answered. For an adapter, set served_name: {adapters}.",
                    adapters=names(adapters),
                )
            )
        return tuple(notes)

    async def _explained(self, error: Exception) -> Exception:
        if isinstance(error, httpx.HTTPError):
            return await self.endpoint.lost(error)
        if isinstance(error, UnreadableError):
            return EngineError(
                say(
                    "The answer from {url} cannot be read: {error}. Look at the raw response, and check the "
                    "url and any proxy on the way.",
                    url=self.endpoint.url,
                    error=error,
                )
            )
        if isinstance(error, ServerError):
            self.doubt_its_models()
            return reports.failure(error, self.config.api_key_env, self.listed)
        return error

    async def prepare(self, job: Job) -> Evidence:
        raise EngineError(
            say("{title} cannot show a prompt without answering it.", title=self.capabilities.title)
        )

    async def score(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        raise EngineError(
            say("{title} cannot replay an answer. Add a transformers backend.", title=self.capabilities.title)
        )
