"""vLLM's server, and all the evidence that its flags allow."""

import asyncio
import json
import logging
import re
import time
from contextlib import aclosing

import httpx

from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.backend import STREAMING, ChatBackend
from backends.chat.events import storable
from backends.chat.exchange import Exchange, read_at_most
from backends.chat.known import page
from backends.chat.refusals import REMEMBER_SECONDS, Fields
from backends.chat.reply import token_ids
from backends.vllm import fixes
from backends.vllm.caches import with_uuids
from backends.vllm.frames import read_frames
from backends.vllm.prompts import fetch_prompt
from backends.vllm.render import SCALING, Json, ModelFacts, NoPixelsError, read_pixels, read_settings
from backends.vllm.switches import SWITCHES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import SETTINGS, TOP_LOGPROBS, Support
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.openai_format import write_decoding
from vlmdiff.runtime.backend import Capabilities, Vocabularies
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EVIDENCE, EngineInfo, Evidence, Setup, observed
from vlmdiff.sentences import say

log = logging.getLogger(__name__)

LARGEST_RENDER = 400_000_000
_EVIDENCE_FIELDS = {
    "logprobs": True,
    "top_logprobs": TOP_LOGPROBS + 1,  # one place goes to the chosen token, whatever its rank
    "return_token_ids": True,
    "return_tokens_as_token_ids": True,
    "return_prompt_text": True,
    "spaces_between_special_tokens": False,  # as the tokenizer itself decodes
}
_CACHE_TYPE = re.compile(r'^vllm:cache_config_info.*[{,]cache_dtype="(\w{1,40})"', re.MULTILINE)
_NO_RENDER = say(
    "The server has no render route. Start it with --enable-scale-out, or let vlmdiff launch vLLM."
)
_WITH_A_PARSER = say("If the server has --enable-auto-tool-choice and a --tool-call-parser.")


class VllmBackend(ChatBackend):
    capabilities = Capabilities(
        title="vLLM",
        evidence=dict.fromkeys(EVIDENCE, "")
        | dict.fromkeys(("pixels", "settings"), say("if the server has --enable-scale-out")),
        settings=dict.fromkeys((*SETTINGS, "ignore_eos", "chat_template_kwargs", "logit_bias"), Support())
        | {
            "chat_template": Support(note=say("If the server has --trust-request-chat-template.")),
            "processor": Support(note=say("If the server has --trust-request-mm-kwargs.")),
            "tools": Support(note=_WITH_A_PARSER),
            "tool_choice": Support(note=_WITH_A_PARSER),
            "n": Support(note=say("If the temperature is above 0.")),
        },
        fixes=fixes.FOR_ANY_MODEL,
        model_fixes=fixes.BY_MODEL,
        switches=SWITCHES,
        bypass_caches=True,
    )
    answers_whole = True
    withheld = {
        "prompt": say("This vLLM does not know return_prompt_text. Upgrade it, or remove url."),
        "prompt_token_ids": say("This vLLM does not know return_token_ids. Upgrade it, or remove url."),
        "token_ids": say("This vLLM does not know return_token_ids. Upgrade it, or remove url."),
        "logprobs": say(
            "The server gave no logprobs. Start it with --max-logprobs {logprobs} or more.",
            logprobs=TOP_LOGPROBS + 1,
        ),
    }

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        super().__init__(name, config, vocabularies)
        self._facts: ModelFacts | None = None
        self._no_render_until = 0.0

    def fields(self, job: Job) -> Fields:
        overrides = {
            "chat_template": job.chat_template,
            "mm_processor_kwargs": self.processor(job),
            "ignore_eos": job.ignore_eos,
            "cache_salt": job.cache_key if "prefix" in job.bypass_caches else None,
        }
        in_use = {name: value for name, value in overrides.items() if value}
        return STREAMING | _EVIDENCE_FIELDS | self.extra_fields() | write_decoding(job.decoding) | in_use

    def messages(self, job: Job, blobs: Blobs | None) -> list[Fields]:
        messages = super().messages(job, blobs)
        return with_uuids(messages, job.cache_key) if "image" in job.bypass_caches else messages

    async def describe(self, info: EngineInfo) -> EngineInfo:
        found = await self.get(f"{self.api.removesuffix('/v1')}/version")
        version = found.get("version") if isinstance(found, dict) else None
        cache = _CACHE_TYPE.search(await page(self, "/metrics"))
        version = storable(version)[:60] if isinstance(version, str) else None
        self.capabilities = self.capabilities.replace(fixes=fixes.for_release(version))
        return info.replace(version=version, setup=Setup(kv_cache=cache[1] if cache else None))

    async def prepare(self, job: Job) -> Evidence:
        exchange = await self.exchange(job)
        rendered = await self.render(exchange)
        pixels = await self._pixels(job, exchange, rendered)
        ids = observed(prompt_token_ids=rendered["token_ids"]).fields
        provenance = ids["provenance"] | pixels.fields["provenance"]
        return Evidence(ids | pixels.fields | {"provenance": provenance}, pixels.blobs)

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        prompt = [] if reader.prompt_ids else await fetch_prompt(self.root, exchange, reader)
        checkable = bool(reader.prompt_ids)
        return [*prompt, *await self._rendered_evidence(job, exchange, reader, checkable)]

    async def inputs_shown(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """A launched server has no gateway or replica that could render otherwise than it answers."""
        checkable = bool(reader.prompt_ids or reader.prompt_count or not self.config.url)
        return await self._rendered_evidence(job, exchange, reader, checkable)

    async def _rendered_evidence(
        self, job: Job, exchange: Exchange, reader: AnswerReader, checkable: bool
    ) -> list[Evidence]:
        try:
            if not checkable:
                raise EngineError(say("Without the answer's prompt IDs, the render route cannot be checked."))
            async with asyncio.timeout(exchange.max_wait):
                rendered = await self.render(exchange)
                prompt = _rendered_prompt(token_ids(rendered["token_ids"]), reader)
                pixels, frames = (
                    await self._pixels(job, exchange, rendered),
                    await self._frames(job, rendered),
                )
                return [*prompt, await self._settings(job, rendered), pixels, frames]
        except EngineError as error:
            why = str(error)
        except TimeoutError:
            why = say("The render route took more than {wait:g} s.", wait=exchange.max_wait)
        except Exception:  # a change to this route in a new release must not lose the answer
            log.warning("Cannot read vLLM's render route", exc_info=True)
            why = say("vlmdiff cannot read this version's render route.")
        return [
            observed(
                withheld={"pixels": why, "settings": why}
                | ({"frames": why} if any(job.conversation.videos()) else {})
            )
        ]

    async def render(self, exchange: Exchange) -> Json:
        """Have vLLM preprocess the same request as for the answer, without running the model."""
        if time.monotonic() < self._no_render_until:
            raise EngineError(_NO_RENDER)
        try:
            async with aclosing(await exchange.post(f"{exchange.url}/render")) as response:
                data = await read_at_most(response, LARGEST_RENDER)
        except httpx.HTTPError:
            raise EngineError(say("The connection to the render route broke.")) from None
        if response.status_code in (403, 404, 405):
            self._no_render_until = time.monotonic() + REMEMBER_SECONDS
            raise EngineError(_NO_RENDER)
        if response.is_error:
            raise EngineError(say("The render route answered HTTP {code}.", code=response.status_code))
        if len(data) > LARGEST_RENDER:
            raise EngineError(
                say(
                    "The pixel tensor is over {render} MB. Use fewer or smaller images.",
                    render=LARGEST_RENDER // 10**6,
                )
            )
        rendered: Json = await asyncio.to_thread(json.loads, data)
        return rendered

    async def facts(self) -> ModelFacts | None:
        if self._facts is None and self.vocabulary and self.info.model:
            where = self.info.model, self.info.revision
            self._facts = await asyncio.to_thread(ModelFacts.read, *where, self.vocabulary)
        return self._facts

    async def end_ids(self) -> tuple[int, ...] | None:
        """Unknown: another machine's copy of the model may lack an end token that the local copy has."""
        return None

    async def _settings(self, job: Job, rendered: Json) -> Evidence:
        settings = read_settings(rendered)
        stops = settings.pop("stop_token_ids")
        ends = () if job.ignore_eos else await self.end_ids()
        if ends is not None:
            settings["stop_token_ids"] = list(dict.fromkeys((*ends, *stops)))
        added = [token for token in stops if token not in job.decoding.stop_token_ids]
        return observed(
            settings=settings,
            notes=(say("The server adds the stop tokens {added}.", added=added),) * bool(added),
        )

    async def _explained(self, error: Exception) -> Exception:
        explained = await super()._explained(error)
        if "At most 0 video" not in str(explained) or self.config.url:
            return explained
        return EngineError(
            say(
                "vlmdiff launches vLLM with no memory set aside for videos. To send one, start with --set "
                "backends.NAME.options.limit_mm_per_prompt.video=1, or set that in the config."
            )
        )

    async def _frames(self, job: Job, rendered: Json) -> Evidence:
        if not any(job.conversation.videos()) or (facts := await self.facts()) is None:
            return observed()
        frames = await asyncio.to_thread(read_frames, rendered, job, facts.image_processor)
        return observed(frames=frames or None)

    async def _pixels(self, job: Job, exchange: Exchange, rendered: Json) -> Evidence:
        if not any(job.conversation.images()):
            return observed()
        if (facts := await self.facts()) is None:
            return observed(
                withheld={"pixels": say("Reading them takes the model's files: name it in model.")}
            )
        asked = exchange.fields.get("mm_processor_kwargs", {})
        processor = facts.image_processor | ({} if self.config.url else self.config.processor)
        try:
            pixels, on_device = await asyncio.to_thread(read_pixels, rendered, processor)
        except NoPixelsError as error:
            return observed(withheld={"pixels": str(error)})
        if on_device and (ignored := sorted(SCALING & asked.keys())):
            note = say(
                "vLLM normalises this model's images on the device, and ignores {ignored}.",
                ignored=", ".join(ignored),
            )
            return Evidence(
                pixels.fields | {"support": {"processor": Support(how="different", note=note)}}, pixels.blobs
            )
        return pixels


def _rendered_prompt(ids: tuple[int, ...], reader: AnswerReader) -> list[Evidence]:
    """It is checked against the answer's IDs, or else their count. It is new only where those are missing."""
    same = ids == reader.prompt_ids if reader.prompt_ids else reader.prompt_count in (None, len(ids))
    if not same:
        raise EngineError(say("The render route gave another prompt than the one that was answered."))
    if reader.prompt_ids:
        return []
    spelled = [] if "prompt" in reader.seen else [second_requests.spelled_prompt(ids, reader)]
    return [observed(prompt_token_ids=ids), *spelled]
