"""A server gets the app's request as it came, and the app its reply. Both are read only afterwards."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding, Support
from vlmdiff.inputs.openai_format import ParsedBody
from vlmdiff.runs.relayed_diagnosis import WHOLE_REQUEST
from vlmdiff.runs.traffic import requests
from vlmdiff.runs.traffic.answer import Answer
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.relay import AppRequest, Relay, ReplyPart
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import observed
from vlmdiff.sentences import joined, say
from vlmdiff.transforms.overrides import Overrides

_PARTS_AHEAD = 32
"""How far a server may get ahead of a slow client."""
_SAMPLERS = ("top_k", "top_p", "min_p")
_WITH_DEFAULTS = ("temperature", *_SAMPLERS, "repetition_penalty", "presence_penalty", "frequency_penalty")
"""The settings for which a server's flags, or its model's files, can hold a default."""
_LEFT_OUT = Support(
    how="unknown", note=say("The request left it out, so the server used a default of its own.")
)
_UNTRANSLATED = Support(
    how="unknown", note=say("It was sent as the app wrote it, which this server may not read.")
)
_NOT_HELD = Support(how="unknown", note=say("The run does not hold all that the server was sent."))
_ADOPTED = say(
    "For the settings that the request left out, the other backends got the server's own defaults."
)
_WITHOUT_OVERRIDES = say("The request was sent as it came, without the backend's overrides and options.")


class ServerAnswer(Answer):
    def __init__(self, configured: ConfiguredBackend, request: AppRequest, config: Config) -> None:
        as_it_answers = configured.config.replace(overrides=Overrides())
        if as_it_answers.url:  # These are then fields of each request that vlmdiff writes.
            as_it_answers = as_it_answers.replace(options={}, processor={})
        super().__init__(replace(configured, config=as_it_answers), request)
        self._config, self._has_overrides = config, as_it_answers != configured.config
        self._relay: Relay | None = None
        self._parts: asyncio.Queue[ReplyPart | None] = asyncio.Queue()
        self.failure: Exception | None = None
        self.complete = False

    @property
    def size(self) -> int:
        return super().size + (self._relay.size if self._relay else 0)

    async def next_part(self) -> ReplyPart | None:
        """None follows the last. `complete` and `failure` then say how the reply ended."""
        part = await self._parts.get()
        self._parts.task_done()
        return part

    async def _produce(self) -> None:
        """There is no timeout: a whole reply is silent until its end, and the app has its own."""
        configured = self.configured
        # An attached server is sent the request even if it seems to be down, so that the app gets its error.
        slot = configured.scheduler.slot if configured.config.url else configured.slot
        try:
            async with slot(Priority.INTERACTIVE, lambda _: self.generation.on_wait()):
                self._relay = configured.backend.relay(self.request)
                self.generation.begin()
                async with aclosing(self._relay.parts()) as parts:
                    async for part in parts:
                        self._parts.put_nowait(part)
                        if self._parts.qsize() > _PARTS_AHEAD:
                            await self._parts.join()
            self.complete = True
        except Exception as error:
            self.failure = error

    def _close(self) -> None:
        self._parts.put_nowait(None)

    async def read(self) -> ParsedBody:
        return await asyncio.to_thread(self._read)

    def _read(self) -> ParsedBody:
        generation, config = self.generation, self._config
        body = self._relay.sent if self._relay else self.request.body
        parsed, why_not = requests.read_for_the_log(body, config.limits, config.traffic.max_tokens)
        generation.decoding, self.comparable = parsed.decoding, not why_not
        generation.builder.add(observed(raw_request=requests.loggable(body, parsed, self.comparable)))
        try:
            if self._relay:
                self._relay.read(_job(parsed), generation.take)
            if self._relay and self._relay.ended:
                generation.end("ok")
            elif self.failure:
                generation.fail(self.failure)
        except Exception as error:
            generation.fail(error)
        generation.end("cancelled")
        if why_not:
            generation.builder.add(observed(support={WHOLE_REQUEST: _NOT_HELD}))
            return replace(parsed, notes=(joined([say("The request cannot be compared."), why_not]),))
        generation.builder.add(observed(support=self._unknown(parsed)))
        return replace(parsed, notes=(_WITHOUT_OVERRIDES,) * self._has_overrides)

    def _unknown(self, parsed: ParsedBody) -> dict[str, Support]:
        """The settings that could have changed this answer, and whose values on the server are not known."""
        if self._relay is None:
            return {}
        decoding, body, result = parsed.decoding, self.request.body, self.generation.result()
        known = self._relay.spelled_as_sent(_job(parsed))
        given = [
            name
            for name in ("stop", "stop_token_ids", "skip_special_tokens")
            if not decoding.is_neutral(name)
        ]
        names = [*_WITH_DEFAULTS, *given]
        if "temperature" in known and decoding.temperature == 0:
            names = [name for name in names if name not in _SAMPLERS]
        longest = result.completion_token_count or len(result.said + result.reasoning)
        if result.finish_reason == "length" or longest >= decoding.max_tokens:
            names.append("max_tokens")
        return {
            name: _LEFT_OUT if body.get(name) is None else _UNTRANSLATED
            for name in names
            if name not in known
        }

    async def look_at_inputs(self, parsed: ParsedBody) -> ParsedBody:
        assert self._relay is not None
        builder = self.generation.builder
        for evidence in await self._relay.inputs(_job(parsed)):
            builder.add(evidence)
        result = self.generation.result()
        shown = result.settings or {} if result.seen("settings") else {}
        left_out = [name for name in _WITH_DEFAULTS if self.request.body.get(name) is None]
        own = {name: shown[name] for name in left_out if name in shown}
        with suppress(InputError):  # A default that a run cannot hold stays unknown.
            Decoding.parse(own, "The server's defaults")
            builder.add(observed(support=dict.fromkeys(own, Support())))
            decoding = self.generation.decoding = parsed.decoding.replace(**own)
            return replace(parsed, decoding=decoding, notes=(*parsed.notes, *[_ADOPTED] * bool(own)))
        return parsed


def _job(parsed: ParsedBody) -> Job:
    return Job(parsed.conversation, parsed.decoding, parsed.blobs)
