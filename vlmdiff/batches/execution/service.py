"""Starting, cancelling and resuming batches. Any number of processes may share the database."""

import asyncio
import logging
import math
import secrets
import threading
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import vlmdiff
from vlmdiff.batches.batch import Batch, Plan
from vlmdiff.batches.cases import Source
from vlmdiff.batches.execution.intake import store_cases
from vlmdiff.batches.execution.pacing import InFlightLimit
from vlmdiff.batches.execution.work import BatchExecutor, Choose
from vlmdiff.batches.results import short_digest
from vlmdiff.batches.store import BatchQueries, BatchStore
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import InputError, StorageError, VlmdiffError
from vlmdiff.inputs.openai_format import printable
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.recorded import GOLDEN
from vlmdiff.sentences import say

log = logging.getLogger(__name__)

POLL_SECONDS = 2
CLOSING_SECONDS = 5
LETTING_GO_SECONDS = 60
_IGNORED_KEYS = {"timeout", "start_timeout", "concurrency", "api_key_env", "gpus", "memory_share"}
"""Config keys that do not change answers, so two processes may differ in them and share a batch."""


class Batches:
    """Use it with `async with`, inside the `async with` of its runner."""

    def __init__(
        self, runner: Runner, store: BatchStore, queries: BatchQueries, choose: Choose | None = None
    ) -> None:
        self._choose = choose
        self.runner, self.store, self.queries = runner, store, queries
        self._window = InFlightLimit(max(each.backend.concurrency for each in runner.pool.backends.values()))
        self._builds = {name: _build_of(each.config) for name, each in runner.pool.backends.items()}
        self._executors: dict[str, BatchExecutor] = {}
        self._tasks: dict[asyncio.Task[None], str] = {}
        self._closing = threading.Event()
        self._resumed: dict[str, float] = {}
        """When each batch was resumed here. Its last executor may not have let go of it yet."""

    async def __aenter__(self) -> "Batches":
        with suppress(StorageError):
            await asyncio.to_thread(self.store.clear_unread)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        for executor in self._executors.values():
            executor.stop()
        if self._tasks:  # with a full disk, shutting down would never end
            for task in (await asyncio.wait(self._tasks, timeout=CLOSING_SECONDS))[1]:
                task.cancel()

    async def create(self, name: str, plan: Plan, author: str) -> Batch:
        """Create an empty batch, to be filled by `read`."""
        pool = self.runner.pool
        columns = pool.columns(list(dict.fromkeys(plan.backends)) or None)
        pool.config.limits.enforce("columns", len(columns), say("The batch"), say("backends"))
        names = tuple(column.name for column in columns)
        batch = Batch(
            id=secrets.token_hex(8),
            name=printable(name[:200]),
            author=author,
            created_at=datetime.now(UTC),
            plan=plan.replace(backends=names),
            reference=pool.reference_among(columns),
            setup=self._setup(names),
        )
        await asyncio.to_thread(self.store.create, batch)
        return batch

    async def read(self, batch: Batch, source: Source) -> Batch:
        """If this raises, the batch is left as failed, with the reason."""
        limits = self.runner.pool.config.limits
        try:
            await asyncio.to_thread(store_cases, batch, source, self.store, limits, self._closing)
        except Exception as error:
            why = str(error) if isinstance(error, VlmdiffError) else say("The cases could not be read.")
            with suppress(StorageError):
                await asyncio.to_thread(self.store.abort, batch.id, why)
            raise
        return await asyncio.to_thread(self.store.get, batch.id)

    def begin(self, batch: Batch, source: Source) -> asyncio.Task[None]:
        """Read and then run, whether or not anyone waits. The task ends with the reading."""

        async def read_and_run() -> None:
            self.run(await self.read(batch, source))

        return self._spawn(batch.id, read_and_run())

    def run(self, batch: Batch) -> None:
        """Start running a batch that this process owns."""
        if batch.id in self._executors or self._closing.is_set():
            return
        executor = self._executors[batch.id] = BatchExecutor(
            batch, self.runner, self.store, self.queries, self._window, self._choose
        )
        self._spawn(batch.id, executor.run()).add_done_callback(lambda _: self._executors.pop(batch.id))

    def _spawn(self, batch_id: str, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def forget(task: asyncio.Task[None]) -> None:
            del self._tasks[task]
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, VlmdiffError):
                log.error("Batch %s failed", batch_id, exc_info=error)

        task = asyncio.create_task(job)
        self._tasks[task] = batch_id
        task.add_done_callback(forget)
        return task

    def _tasks_of(self, batch_id: str) -> list[asyncio.Task[None]]:
        return [task for task, owner in self._tasks.items() if owner == batch_id]

    async def cancel(self, batch_id: str) -> None:
        """Finished cases stay, and the rest can be resumed."""
        await asyncio.to_thread(self.store.cancel, batch_id)
        if executor := self._executors.get(batch_id):
            executor.stop()
            if tasks := self._tasks_of(batch_id):
                await asyncio.wait(tasks)

    async def resume(self, batch_id: str, retry_errors: bool = False) -> Batch:
        """Continue a batch on the backends as they are configured now."""
        batch = await asyncio.to_thread(self.store.get, batch_id)
        if batch.state in ("reading", "failed"):
            raise InputError(say("The cases of this batch were not read to their end. Start it again."))
        if batch.reference == GOLDEN and GOLDEN not in self.runner.pool.backends:
            raise InputError(
                say("Its reference is a golden file. Resume it with `check --resume` and `--golden`.")
            )
        reference = self.runner.pool.reference_among(self.runner.pool.columns(batch.plan.backends))
        if reference != batch.reference:
            raise InputError(
                say(
                    "The reference was {reference} and is now {now}. Start a new batch.",
                    reference=batch.reference,
                    now=reference,
                )
            )
        await asyncio.to_thread(self.store.reopen, batch.id, self._setup(batch.plan.backends), retry_errors)
        batch = await asyncio.to_thread(self.store.get, batch.id)
        self._resumed[batch.id] = time.monotonic()
        await self._take_over(batch, asked=True)
        return batch

    async def delete(self, batch_id: str) -> None:
        await self.cancel(batch_id)
        await asyncio.to_thread(self.store.delete, batch_id)

    async def watch(self, batch_id: str, interval: float = 0.5) -> AsyncIterator[Batch]:
        """Yield the batch's progress until it ends. If the process running it dies, this one takes over."""
        while True:
            batch = await asyncio.to_thread(self.store.get, batch_id)
            await self._take_over(batch, asked=True)
            yield batch
            if tasks := self._tasks_of(batch.id):
                await asyncio.wait(tasks, timeout=interval)
            elif batch.under_way:
                await asyncio.sleep(interval)
            else:
                return

    async def look_after(self) -> None:
        """Keep taking over batches whose process has died, if no server is attached. This never returns."""
        while True:
            try:
                for batch in await asyncio.to_thread(self.store.under_way):
                    since = time.monotonic() - self._resumed.get(batch.id, -math.inf)
                    await self._take_over(batch, asked=since < LETTING_GO_SECONDS)
            except VlmdiffError as error:
                log.warning("%s", error)
            await asyncio.sleep(POLL_SECONDS)

    async def _take_over(self, batch: Batch, asked: bool) -> None:
        """This also claims a batch that this process still owns because its release could not be stored."""
        if not batch.under_way or self._tasks_of(batch.id):
            return
        if batch.state == "reading":
            if not batch.attended:
                await asyncio.to_thread(self.store.clear_unread)
        elif (
            self.can_take_over(batch)
            and (asked or batch.attended or not self.has_attached_server(batch))
            and await asyncio.to_thread(self.store.claim, batch.id)
        ):
            self.run(await asyncio.to_thread(self.store.get, batch.id))

    def has_attached_server(self, batch: Batch) -> bool:
        """It may have been redeployed since the batch was interrupted, and nothing would show that."""
        backends = self.runner.pool.backends
        return any(name in backends and backends[name].config.url for name in batch.plan.backends)

    def at_work_on(self, batch_id: str) -> bool:
        return batch_id in self._executors

    def waiting_for(self, batch: Batch) -> list[str]:
        """Engines that are still being installed or started."""
        names = batch.plan.backends if self.at_work_on(batch.id) else ()
        statuses = {name: self.runner.pool.get(name).backend.status() for name in names}
        return [
            say("{who}: {what}", who=name, what=status.detail or say(status.state))
            for name, status in statuses.items()
            if status.state in ("installing", "starting")
        ]

    def can_take_over(self, batch: Batch) -> bool:
        names = batch.plan.backends
        return self.runner.pool.backends.keys() >= set(names) and self._setup(names) == batch.setup

    def _setup(self, names: Sequence[str]) -> str:
        pool = self.runner.pool
        reference = pool.reference_among(pool.columns(names))
        return short_digest([self._builds[name] for name in names], reference)


def _build_of(config: BackendConfig) -> list[object]:
    """All that is known here to decide a backend's answers."""
    keys = [item for item in config.public().items() if item[0] not in _IGNORED_KEYS]
    return [*keys, *(() if config.url else (vlmdiff.__version__, config.env, config.file_stamps()))]
