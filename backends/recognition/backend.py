"""A backend that hands each request to the adapter of whichever server is at its address."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from backends.chat.backend import REFRESH_SECONDS, ChatBackend
from backends.openai.backend import OpenAIBackend
from backends.recognition.marks import engine_of
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Update, observed

SHORTEST_SWAP = 1
"""In seconds. No server is stopped and another one started in less."""
_PATIENCE = 100
"""The list of models is read again after this many times as long as it takes. A hosted API's is long."""


class RecognisingBackend:
    """All that it does not define is its current adapter's."""

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        self._name, self._vocabularies = name, vocabularies
        self._plain = OpenAIBackend(name, config, vocabularies)
        self.adapter: ChatBackend = self._plain
        self._looking = asyncio.Lock()
        self._next_look = self._next_meeting = -math.inf

    def __getattr__(self, name: str) -> Any:
        return getattr(self.adapter, name)

    async def ready(self) -> None:
        await self._plain.endpoint.ready(self.probe)
        async with self._looking:
            if time.monotonic() > self._next_look:
                with suppress(EngineError):  # the request itself will say what is wrong
                    await self._look()
        await self.adapter.load_vocabulary()

    async def probe(self) -> str | None:
        self._next_meeting = -math.inf
        await self._look()
        return None

    async def _look(self) -> None:
        """Its other routes are read only if its models have changed, a request failed or it has been long."""
        began = time.monotonic()
        try:
            listed = await self._plain.models()
        finally:
            now = time.monotonic()
            self._next_look = now + min(max(SHORTEST_SWAP, _PATIENCE * (now - began)), REFRESH_SECONDS)
        if listed != self.adapter.listed or now > self._next_meeting:
            adapter = self._adapter_for(await engine_of(listed, self._plain.about))
            await adapter.meet(listed)
            self.adapter, self._next_meeting = adapter, now + REFRESH_SECONDS

    def _adapter_for(self, engine: str | None) -> ChatBackend:
        plain = self._plain
        if engine is None:
            return plain
        if engine == self.adapter.config.engine:
            return self.adapter
        adapter = ENGINES[engine](self._name, plain.config.replace(engine=engine), self._vocabularies)
        assert isinstance(adapter, ChatBackend)
        adapter.endpoint, adapter.client = plain.endpoint, plain.client
        return adapter

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        adapter = self.adapter
        yield observed(engine=adapter.info)
        try:
            async with aclosing(adapter.stream(job)) as updates:
                async for update in updates:
                    yield update
        except EngineError:
            self._next_look = self._next_meeting = -math.inf
            raise
