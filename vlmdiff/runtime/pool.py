"""The configured backends, by name. Several names can share one process."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.backend import Backend, Vocabularies
from vlmdiff.runtime.scheduler import Scheduler
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Column, Request
from vlmdiff.transforms.overrides import Overrides


@dataclass(frozen=True)
class ConfiguredBackend:
    name: str
    config: BackendConfig
    backend: Backend
    scheduler: Scheduler


class BackendPool:
    def __init__(self, config: Config, backends: Mapping[str, Backend], vocabularies: Vocabularies) -> None:
        self.config, self.vocabularies = config, vocabularies
        self._engines = list({id(backend): backend for backend in backends.values()}.values())
        schedulers = {id(backend): Scheduler(backend.concurrency) for backend in self._engines}
        self.backends = {
            name: ConfiguredBackend(name, config.backend(name), backend, schedulers[id(backend)])
            for name, backend in backends.items()
        }

    def get(self, name: str | None) -> ConfiguredBackend:
        if name not in self.backends:
            raise InputError(f"There is no backend named {name!r}. There are: {', '.join(self.backends)}.")
        return self.backends[name]

    def columns(self, names: Sequence[str] | None = None) -> tuple[Column, ...]:
        """A plain column for each of `names`, or for every backend."""
        chosen = self.backends if names is None else names
        return tuple(Column(name=name, backend=self.get(name).name) for name in chosen)

    def reference_among(self, columns: Sequence[Column]) -> str:
        """The configured reference, or else the first column with the best support for replays."""

        def rank(column: Column) -> tuple[bool, ...]:
            if column.backend is None:
                return (False,)
            able = self.get(column.backend).backend.capabilities
            configured = column.backend == self.config.reference
            return (True, column.planted is None, configured, able.transplant, able.score, able.prepare)

        return max(columns, key=rank).name

    async def job(self, request: Request, column: Column, blobs: Blobs, *repairs: Overrides) -> Job:
        """The column's job. Repairs are applied to the request before the backend's own overrides."""
        job = Job(request.conversation.for_column(column.name), request.decoding, blobs)
        layers = (*column.fixes, *repairs, self.get(column.backend).config.overrides, column.planted)
        if any(layer and layer.images for layer in layers):
            return await asyncio.to_thread(job.with_overrides, *layers)
        return job.with_overrides(*layers)

    async def start(self) -> None:
        """Start every backend. A failure shows in that backend's status."""
        await asyncio.gather(*(backend.ready() for backend in self._engines), return_exceptions=True)

    async def close(self) -> None:
        await asyncio.gather(*(backend.close() for backend in self._engines), return_exceptions=True)
