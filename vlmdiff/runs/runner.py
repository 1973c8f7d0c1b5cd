"""The fan-out: a run is written, sent to every engine at once, then judged."""

import asyncio
import logging
import platform
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import vlmdiff
from vlmdiff.diagnosis import diagnose
from vlmdiff.errors import BusyError, InputError, NotFoundError, StorageError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.live_run import LiveRun
from vlmdiff.runs.store import Store
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.runtime.reconstruction import pasted_result, with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Origin, Result, Run

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2
CHECKPOINT_SECONDS = 5
"""How often an unfinished answer is written, and so the most of one that a crash can lose."""
RETRY_SECONDS = 1

Admission = Callable[[Request, Origin], None]
"""Raises to refuse a run. It is called off the event loop."""


class Runner:
    def __init__(self, pool: BackendPool, store: Store) -> None:
        self.pool, self.store = pool, store
        self.admissions: list[Admission] = []
        self.observers: list[Callable[[Run], None]] = []
        """Each is told of every run that ends here."""
        self._live: dict[str, LiveRun] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._heart: asyncio.Task[None] | None = None

    async def __aenter__(self) -> "Runner":
        await asyncio.to_thread(self.store.heartbeat)
        self._heart = asyncio.create_task(self._beat())
        return self

    async def __aexit__(self, *_: object) -> None:
        unfinished = [live.snapshot().interrupted() for live in self._live.values()]
        blobs = [live.blobs | _tiles(live) for live in self._live.values()]
        tasks = [*self._tasks.values(), *filter(None, [self._heart])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for run, held in zip(unfinished, blobs, strict=True):
            with suppress(StorageError, NotFoundError):
                await asyncio.to_thread(self.store.save, run, held)
        await self.pool.close()

    @property
    def in_flight(self) -> int:
        return len(self._live)

    async def start(
        self,
        request: Request,
        blobs: Blobs,
        origin: Origin | None = None,
        depth: Depth = "replay",
        notes: Sequence[str] = (),
    ) -> Run:
        """Return once the run is in the log. It then goes on whether or not anyone watches."""
        origin = origin or Origin()
        request = request.replace(columns=request.columns or self.pool.columns())
        self._check(request, origin)
        for admit in self.admissions:
            await asyncio.to_thread(admit, request, origin)
        answers = {c.name: Generation(c.name, self.pool.get(c.backend)) for c in request.columns if c.backend}
        converted = (image.name or "An image" for image in request.conversation.images() if image.original)
        run = Run(
            id=secrets.token_hex(8),
            created_at=datetime.now(UTC),
            origin=origin,
            request=request,
            reference=self.pool.reference_among(request.columns),
            results=tuple(
                answers[c.name].result() if c.backend else pasted_result(c) for c in request.columns
            ),
            notes=(
                *notes,
                *(f"{name} was converted from HEIC to PNG for the engines." for name in converted),
            ),
            versions={"vlmdiff": vlmdiff.__version__, "python": platform.python_version()},
        )
        live = LiveRun(run, dict(blobs))
        live.answers = answers

        async def begin() -> None:
            await asyncio.to_thread(self.store.create, run, blobs)
            self._adopt(live, self._conduct(live, depth))

        await asyncio.shield(begin())  # a tab closed now must not leave a run that nobody works on
        return run

    def _check(self, request: Request, origin: Origin) -> None:
        limits = self.pool.config.limits
        request.conversation.check(limits)
        limits.enforce("columns", len(request.columns), "The run", "columns")
        if not any(column.backend for column in request.columns):
            raise InputError("Pick at least one engine.")
        if len({column.name for column in request.columns}) < len(request.columns):
            raise InputError("Two columns have the same name.")
        limits.enforce(
            "characters", sum(len(c.pasted or "") for c in request.columns), "The paste", "characters"
        )
        people = sum(live.run.origin.batch_id is None for live in self._live.values())
        if origin.batch_id is None and people >= limits.runs_in_flight:
            raise BusyError(
                f"{people} runs are already under way (limits.runs_in_flight). Retry in a minute."
            )

    async def diagnose(self, run_id: str) -> None:
        """Begin the experiments on a run whose answers have ended."""
        if (live := self._live.get(run_id)) and live.run.state == "running":
            raise BusyError("The engines are still answering. Diagnose when they have finished.")
        await self.finished(run_id)

        async def begin() -> None:
            run = await asyncio.to_thread(self.store.get, run_id)
            blobs = await asyncio.to_thread(self.store.blobs, run.blob_names())
            if await asyncio.to_thread(self.store.claim, run.id):
                live = LiveRun(run.replace(state="diagnosing"), blobs)
                self._adopt(live, self._judge(live, "full"))

        await asyncio.shield(begin())

    async def cancel(self, run_id: str) -> None:
        if live := self._live.get(run_id):
            live.cancel()
        else:
            await asyncio.to_thread(self.store.request_cancel, run_id)

    async def get(self, run_id: str) -> Run:
        live = self._live.get(run_id)
        return live.snapshot() if live else await asyncio.to_thread(self.store.get, run_id)

    async def finished(self, run_id: str) -> Run:
        """Wait until nothing more is being done to the run."""
        if task := self._tasks.get(run_id):
            live = self._live[run_id]
            await asyncio.wait([task])
            return live.run
        async for run in self.watch(run_id):  # noqa: B007
            pass
        return run

    async def watch(self, run_id: str, interval: float = 0.1) -> AsyncIterator[Run]:
        """The run as it stands, every `interval` seconds and at each ending, until it is done."""
        while True:
            live = self._live.get(run_id)
            changed = live.changed if live else asyncio.Event()
            run = await self.get(run_id)
            yield run
            if run.state in ("done", "interrupted"):
                return
            with suppress(TimeoutError):
                # Under load, fewer frames leave the time for the streams themselves.
                async with asyncio.timeout(max(interval, min(0.01 * len(self._live), 0.5)) if live else 1):
                    await changed.wait()

    def _adopt(self, live: LiveRun, work: Coroutine[Any, Any, None]) -> None:
        run_id = live.run.id

        def forget(task: asyncio.Task[None]) -> None:
            if self._tasks.get(run_id) is task:
                del self._live[run_id], self._tasks[run_id]
            if not task.cancelled() and task.exception():
                log.error("Run %s failed", run_id, exc_info=task.exception())

        self._live[run_id] = live
        self._tasks[run_id] = asyncio.create_task(work)
        self._tasks[run_id].add_done_callback(forget)

    async def _conduct(self, live: LiveRun, depth: Depth) -> None:
        await asyncio.gather(*(self._fill(live, c) for c in live.run.request.columns if c.backend))
        await self._judge(live, depth)
        for observer in self.observers:
            observer(live.run)

    async def _fill(self, live: LiveRun, column: Column) -> None:
        run, answer = live.run, live.answers[column.name]

        async def produce() -> None:
            try:
                job = await self.pool.job(run.request, column, live.blobs)
            except Exception as error:
                answer.fail(error)
            else:
                await answer.produce(job, Priority.BATCH if run.origin.batch_id else Priority.INTERACTIVE)

        checkpoints = asyncio.create_task(self._checkpoint(run.id, answer))
        try:
            if not await live.unless_cancelled(produce()):
                answer.end("cancelled")
        finally:
            checkpoints.cancel()
        live.publish(live.run)
        result = await with_token_text(answer.result(), self.pool.vocabularies)
        tiles = answer.builder.blobs
        if column.as_pasted and result.status == "ok":
            result, tiles = pasted_result(column.replace(pasted=result.text)), {}
        live.blobs |= tiles
        await self._write(live, self.store.save_result, run.id, result, tiles)
        del live.answers[column.name]
        live.publish(live.run.replace(results=_replaced(live.run.results, result)))

    async def _checkpoint(self, run_id: str, answer: Generation) -> None:
        written = ""
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            partial = answer.result().replace(logprobs=None, pixels=None)
            if partial.text != written:
                written = partial.text
                sources = partial.provenance | {"logprobs": "unavailable", "pixels": "unavailable"}
                with suppress(StorageError, NotFoundError):  # the final write reports and retries
                    await asyncio.to_thread(
                        self.store.save_result, run_id, partial.replace(provenance=sources), {}
                    )

    async def _judge(self, live: LiveRun, depth: Depth) -> None:
        async def work() -> None:
            async for run in diagnose(live.run, live.blobs, self.pool, depth):
                live.publish(run)

        live.publish(live.run.replace(state="diagnosing"))
        note = None
        try:
            if not await live.unless_cancelled(work()):
                note = "Stopped before the diagnosis ended."
        except Exception:
            log.exception("Diagnosis of run %s failed", live.run.id)
            note = "The diagnosis failed. The details are in vlmdiff's own log."
        progress = live.run.diagnosis
        cut = any(result.status == "interrupted" for result in live.run.results)
        run = live.run.replace(
            state="interrupted" if cut else "done",
            diagnosis=progress.replace(activity="", note=note or progress.note),
        )
        await self._write(live, self.store.save, run, {})
        live.publish(run)

    async def _write(self, live: LiveRun, write: Callable[..., None], *arguments: object) -> None:
        """Retry until the log takes it, saying so meanwhile: a full disk or a lock loses nothing."""
        notes = None
        while True:
            try:
                await asyncio.to_thread(write, *arguments)
            except NotFoundError:  # deleted while it ran
                live.cancel()
            except StorageError as error:
                notes = live.run.notes if notes is None else notes
                kept = tuple(note for note in notes if not note.startswith(_UNSAVED))
                live.publish(live.run.replace(notes=(*kept, f"{_UNSAVED} {error}")))
                await asyncio.sleep(RETRY_SECONDS)
                continue
            if notes is not None:
                live.publish(live.run.replace(notes=tuple(n for n in notes if not n.startswith(_UNSAVED))))
            return

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            try:
                for run_id in await asyncio.to_thread(self.store.heartbeat):
                    if live := self._live.get(run_id):
                        live.cancel()
            except StorageError as error:
                log.warning("%s", error)


_UNSAVED = "Not saved yet; retrying."


def _replaced(results: tuple[Result, ...], result: Result) -> tuple[Result, ...]:
    return tuple(result if old.backend == result.backend else old for old in results)


def _tiles(live: LiveRun) -> dict[str, bytes]:
    return {name: data for answer in live.answers.values() for name, data in answer.builder.blobs.items()}
