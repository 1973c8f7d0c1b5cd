"""vLLM's server, launched with the flags that expose its evidence."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

import httpx

from backends.chat.exchange import Exchange
from backends.chat.models import ServedModel
from backends.endpoint import authorization
from backends.inside import keep_recorded, read_inside
from backends.launch.checkpoint import Checkpoint, checkpoint_of
from backends.launch.gpu.memory import USUAL_TOKENS
from backends.launch.install.environments import interpreter
from backends.launch.process import Launch, Process
from backends.vllm import command
from backends.vllm.backend import VllmBackend
from backends.vllm.fine_tune import on_its_base
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError, RefusedError
from vlmdiff.inputs.decoding import Support
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.runtime.inside import Loaded
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EVIDENCE, EngineInfo, Evidence, Update
from vlmdiff.sentences import joined, say

_OTHER_END_TOKENS = {"tokenizer", "generation_config", "override_generation_config", "hf_overrides"}


class LaunchedVllmBackend(VllmBackend):
    capabilities = VllmBackend.capabilities.replace(
        evidence=dict.fromkeys(EVIDENCE, ""),
        settings=dict.fromkeys(VllmBackend.capabilities.settings, Support()),
        prepare=True,
    )

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        super().__init__(name, config, vocabularies)
        self.endpoint = Process(name, config, self.launch)
        self._installed = command.Installation()
        self._checkpoint = Checkpoint()

    async def launch(self, process: Process) -> Launch:
        python = await interpreter("vllm", self.config, process)
        if not self.config.command:
            self._installed = await command.inspect(python[0])
        self._checkpoint = await asyncio.to_thread(checkpoint_of, self.config)
        config = await asyncio.to_thread(on_its_base, self.config)
        return command.launch(config, python, self._installed, process, self._checkpoint)

    def served(self) -> ServedModel:
        """If exactly one LoRA adapter is loaded, requests go to it."""
        adapters = [model for model in self.listed if model.parent]
        return adapters[0] if len(adapters) == 1 and not self.config.served_name else super().served()

    async def probe(self) -> str | None:
        await self.get(f"{self.endpoint.url}/health")  # the other routes still answer when the engine is dead
        return None if self.endpoint.state == "ready" else await super().probe()

    async def describe(self, info: EngineInfo) -> EngineInfo:
        """No route reports the dtype and device that vLLM chose, but its log does."""
        *_, line = "", *re.findall(r"LLM engine .* with config: (.*)", self.log())
        found = re.findall(r"\b(dtype|device_config|quantization)=(?:torch\.)?([\w:-]+)", line)
        stated = dict(reversed(found))
        self.capabilities = self.capabilities.replace(record="record" in await self.about("/vlmdiff"))
        quantization = stated.get("quantization", "None")
        extra = {} if quantization == "None" else {"quantization": quantization}
        if context := self._shrunk_context():
            extra["context, shrunk to fit"] = f"{context:,} tokens"
        return (await super().describe(info)).replace(
            dtype=stated.get("dtype", info.dtype),
            device=stated.get("device_config", info.device),
            libraries=self._installed.libraries | info.libraries | extra,
        )

    def _shrunk_context(self) -> int | None:
        """With the max_model_len that vlmdiff gives it, vLLM takes as much context as fits in its memory."""
        fitted = command.given_options(self.config).get("max_model_len", -1) in (-1, "auto")
        context = next((model.context for model in self.listed if model.context), None)
        return context if fitted and context and context < (self._checkpoint.context or 0) else None

    def _on_the_context(self, context: int) -> str:
        return say(
            "vLLM shrank the context to {context:,} of the model's {whole:,} tokens, to fit in its GPU "
            "memory. For more, give it more with gpus and memory_share.",
            context=context,
            whole=self._checkpoint.context,
        )

    def _notes(self, exchange: Exchange) -> tuple[str, ...]:
        """Nearly every context is shrunk a little, so an answer tells of it only where it may matter."""
        context, notes = self._shrunk_context(), super()._notes(exchange)
        shortened = any(fallback.field == "max_tokens" for fallback in exchange.fallbacks)
        matters = context and (shortened or context < USUAL_TOKENS)
        return (*notes, self._on_the_context(context)) if context and matters else notes

    async def _explained(self, error: Exception) -> Exception:
        explained, context = await super()._explained(error), self._shrunk_context()
        if context and isinstance(explained, RefusedError) and str(context) in str(explained):
            return RefusedError(joined([str(explained), self._on_the_context(context)]))
        return explained

    async def exchange(self, job: Job) -> Exchange:
        exchange = await super().exchange(job)
        recorded = f"{self.root}/vlmdiff/{job.cache_key}/v1/chat/completions"
        return replace(exchange, url=recorded) if job.recording else exchange

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        """A job that is recorded has a `cache_key`, since every block has to run."""
        async with aclosing(super().stream(job)) as updates:
            async for update in updates:
                yield update
        if job.recording:
            async with aclosing(self._from_plugin(f"{job.cache_key}/recording")) as chunks:
                async for chunk in chunks:
                    await asyncio.to_thread(keep_recorded, job.recording, chunk)
                    yield Evidence({})  # a sign of progress

    async def loaded(self) -> Loaded:
        data = b"".join([chunk async for chunk in self._from_plugin("loaded")])
        loaded, served = read_inside(Loaded, json.loads(data)), self.served()
        return loaded.replace(facts=loaded.facts | ({"adapter": served.name} if served.parent else {}))

    async def _from_plugin(self, route: str) -> AsyncGenerator[bytes, None]:
        url, headers = f"{self.root}/vlmdiff/{route}", authorization(self.endpoint)
        try:
            async with self.client.stream("GET", url, headers=headers) as response:
                if response.is_error:
                    said = (await response.aread()).decode(errors="replace")[:300]
                    raise EngineError(
                        say(
                            "vlmdiff's plugin in vLLM answered HTTP {code}: {said}",
                            code=response.status_code,
                            said=said,
                        )
                    )
                async for chunk in response.aiter_bytes(2**20):
                    yield chunk
        except httpx.HTTPError as error:
            raise await self.endpoint.lost(error) from None

    async def end_ids(self) -> tuple[int, ...] | None:
        changed = command.given_options(self.config).keys() & _OTHER_END_TOKENS
        facts = None if changed else await self.facts()
        return facts.end_ids if facts else None
