"""The configured backends, by name. Several names can share one process."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.backend import Backend, Vocabularies
from vlmdiff.runtime.scheduler import Priority, Scheduler
from vlmdiff.runtime.turns import Engine, Group, Suspendable, Turns, TurnScheduler
from vlmdiff.schema.job import Job
from vlmdiff.schema.remedies import Remedy
from vlmdiff.schema.request import Column, Request
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides


@dataclass(frozen=True)
class ConfiguredBackend:
    name: str
    config: BackendConfig
    backend: Backend
    scheduler: Scheduler

    @asynccontextmanager
    async def slot(
        self, priority: Priority, on_wait: Callable[[Callable[[], int]], object] | None = None
    ) -> AsyncIterator[None]:
        """Wait until the engine is ready and has room for one more request."""
        if not isinstance(self.scheduler, TurnScheduler):  # which starts the engine when its turn comes
            await self.backend.ready()
        async with self.scheduler.slot(priority, on_wait):
            await self.backend.ready()  # it may have died during the wait
            yield


class Restarting(Protocol):
    def can(self, configured: ConfiguredBackend, switch: Sequence[Remedy]) -> bool:
        """Whether it is this process's to restart, and `switch` would change it."""

    def switched(
        self, configured: ConfiguredBackend, switch: Sequence[Remedy]
    ) -> AbstractAsyncContextManager[ConfiguredBackend]:
        """The engine, restarted with `switch` for the time being. Raises EngineError if it does not start."""


class BackendPool:
    restarts: Restarting | None = None
    """Set by a command that has its engines to itself. In the app, other people would have to wait."""

    def __init__(
        self,
        config: Config,
        backends: Mapping[str, Backend],
        vocabularies: Vocabularies,
        suspended: Mapping[str, Suspendable] | None = None,
    ) -> None:
        """`suspended` has the process of each backend that `config.turns` names."""
        self.config, self.vocabularies = config, vocabularies
        self._engines = list({id(backend): backend for backend in backends.values()}.values())
        schedulers = {id(backend): Scheduler(backend.concurrency) for backend in self._engines}
        self._in_turn: dict[int, Engine] = {}
        for name, process in (suspended or {}).items():
            self._in_turn.setdefault(id(backends[name]), Engine(name, backends[name], process))
        self._turns = Turns(
            [
                Group(tuple({self._in_turn[id(backends[name])] for name in group.backends}), group.at_once)
                for group in config.turns
            ]
        )
        schedulers |= {key: TurnScheduler(self._turns, engine) for key, engine in self._in_turn.items()}
        self.backends = {
            name: ConfiguredBackend(name, config.backend(name), backend, schedulers[id(backend)])
            for name, backend in backends.items()
        }
        for engine in self._in_turn.values():
            engine.is_reference = engine.backend is backends[self.reference_among(self.columns())]

    def get(self, name: str | None) -> ConfiguredBackend:
        if name not in self.backends:
            raise InputError(
                say(
                    "There is no backend named {name!r}. There are: {backends}.",
                    name=name,
                    backends=", ".join(self.backends),
                )
            )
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

    async def start(self, in_turn: bool = False) -> None:
        """Start the backends that fit in memory, or all `in_turn`. A failure shows in that one's status."""

        async def take_a_turn(engine: Engine) -> None:
            async with self.backends[engine.name].slot(Priority.BATCH):
                pass

        chosen: list[Engine] = []
        for engine in sorted(self._in_turn.values(), key=lambda engine: not engine.is_reference):
            if in_turn or self._turns.fit_together([*chosen, engine]):
                chosen.append(engine)
        others = (backend.ready() for backend in self._engines if id(backend) not in self._in_turn)
        await asyncio.gather(*others, *map(take_a_turn, chosen), return_exceptions=True)

    async def close(self) -> None:
        await self._turns.close()
        await asyncio.gather(*(backend.close() for backend in self._engines), return_exceptions=True)
