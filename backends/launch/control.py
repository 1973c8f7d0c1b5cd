"""What a server does with its fleet's processes: lending them, and restarting one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil

from backends.endpoint import Endpoint
from backends.launch import sharing
from backends.launch.process import POLL_SECONDS, Process
from vlmdiff.runtime.backend import Backend
from vlmdiff.runtime.pool import BackendPool


def endpoint_of(backend: Backend) -> Endpoint | None:
    return getattr(backend, "endpoint", None)


async def restart(backend: Backend) -> None:
    """Start a launched engine again, or ask an attached one how it is."""
    if endpoint := endpoint_of(backend):
        await endpoint.restart()


class Lender:
    """Made before the fleet starts: a server never borrows, since it may outlive the other."""

    def __init__(self, pool: BackendPool) -> None:
        endpoints = (endpoint_of(configured.backend) for configured in pool.backends.values())
        self._processes = {endpoint for endpoint in endpoints if isinstance(endpoint, Process)}
        self._records: dict[Process, tuple[sharing.Loan, Path]] = {}
        self._server = psutil.Process()
        for process in self._processes:
            process.may_borrow = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_records())
        try:
            yield
        finally:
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
        loan = sharing.Loan(
            pid=self._server.pid,
            born=self._server.create_time(),
            port=process.port,
            key=process.key,
            state=process.state,
            detail=process.detail,
            log_file=process.log_file.absolute(),
        )
        written, old = self._records.get(process, (None, None))
        if loan != written:
            self._records[process] = loan, (record := sharing.offer(process.identity, loan))
            if old and old != record:
                old.unlink(missing_ok=True)
