"""What the web server does with its engine processes: sharing them with CLI commands, and restarting one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from backends.endpoint import Endpoint
from backends.launch import sharing, tickets
from backends.launch.process import POLL_SECONDS, Process
from vlmdiff.runtime.backend import Backend
from vlmdiff.runtime.pool import BackendPool


def endpoint_of(backend: Backend) -> Endpoint | None:
    return getattr(backend, "endpoint", None)


async def restart(backend: Backend) -> None:
    """Start a launched engine again, or probe an attached one."""
    if endpoint := endpoint_of(backend):
        await endpoint.restart()


class EngineSharing:
    """Publishes a pool's engines. Create it before they start: a server must not use another server's
    engines, since it may outlive them.
    """

    def __init__(self, pool: BackendPool) -> None:
        endpoints = {endpoint_of(configured.backend): configured for configured in pool.backends.values()}
        self._processes = {
            end: configured for end, configured in endpoints.items() if isinstance(end, Process)
        }
        self._records: dict[Process, tuple[sharing.SharedEngine, Path]] = {}
        self._server = psutil.Process()
        for process in self._processes:
            process.may_use_shared = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        grants = (
            tickets.grant_turns(partial(getattr, process, "identity"), configured)
            for process, configured in self._processes.items()
            if process.takes_turns
        )
        tasks = [asyncio.create_task(work) for work in (self._keep_records(), *grants)]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            for _, record in self._records.values():
                record.unlink(missing_ok=True)

    async def _keep_records(self) -> None:
        while self._processes:
            for process in self._processes:
                with suppress(OSError):  # a full disk; the next round tries again
                    self._record(process)
            await asyncio.sleep(POLL_SECONDS)

    def _record(self, process: Process) -> None:
        shared = sharing.SharedEngine(
            pid=self._server.pid,
            born=self._server.create_time(),
            port=process.port,
            key=process.key,
            state=process.state,
            detail=process.detail,
            log_file=process.log_file.absolute(),
            takes_turns=process.takes_turns,
        )
        written, old = self._records.get(process, (None, None))
        if shared != written:
            self._records[process] = shared, (record := sharing.publish(process.identity, shared))
            if old and old != record:
                old.unlink(missing_ok=True)
