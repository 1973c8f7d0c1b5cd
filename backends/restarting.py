"""Starting a launched engine once more with a switch, to see whether that cures a fault."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from backends.launch.control import endpoint_of
from backends.launch.process import Process
from backends.registry import ENGINES
from backends.switching import with_switches
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.runtime.deadlines import off_the_clock
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority, Scheduler
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import say


class Restarts:
    def __init__(self, vocabularies: Vocabularies) -> None:
        self._vocabularies, self._one_at_a_time = vocabularies, asyncio.Lock()

    def can(self, configured: ConfiguredBackend, switch: Sequence[Remedy]) -> bool:
        """Not an engine that another process lends, nor one whose turns in memory others wait for."""
        process = endpoint_of(configured.backend)
        is_ours = isinstance(process, Process) and not (process.shared or process.takes_turns)
        return is_ours and with_switches(configured.config, switch) != configured.config

    @asynccontextmanager
    async def switched(
        self, configured: ConfiguredBackend, switch: Sequence[Remedy]
    ) -> AsyncIterator[ConfiguredBackend]:
        """The engine's other requests wait meanwhile. It starts as before when the next one comes."""
        process, config = endpoint_of(configured.backend), with_switches(configured.config, switch)
        assert isinstance(process, Process)
        async with AsyncExitStack() as undo:
            with off_the_clock():
                await undo.enter_async_context(self._one_at_a_time)
                for _ in range(configured.backend.concurrency):
                    await undo.enter_async_context(configured.scheduler.slot(Priority.EXPERIMENT))
                undo.callback(process.resume)
                await process.suspend(say("It is being tried with a switch"))
                backend = ENGINES[config.engine](configured.name, config, self._vocabularies)
                undo.push_async_callback(backend.close)
                await backend.ready()
            yield ConfiguredBackend(configured.name, config, backend, Scheduler(backend.concurrency))
