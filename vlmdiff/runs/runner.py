"""Runs a comparison: stores it, sends it to every backend at once, and then diagnoses it."""

import asyncio
import logging
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from vlmdiff.diagnosis.replay.recorded import is_golden
from vlmdiff.errors import BusyError, InputError, NotFoundError, StorageError, VlmdiffError
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.options import enforce_image_size
from vlmdiff.inputs.samples import checked_samples
from vlmdiff.retrying import in_writer_thread, stored
from vlmdiff.runs.gpu_quota import NoGpuError, until_refused
from vlmdiff.runs.live_run import LiveRun, new_run, versions
from vlmdiff.runs.reduction.search import Search
from vlmdiff.runs.reduction.target import choose_column, target_in
from vlmdiff.runs.reduction.trials import Trial
from vlmdiff.runs.relayed_diagnosis import diagnose
from vlmdiff.runs.repeating import repeat
from vlmdiff.runs.store import Store
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.runtime.reconstruction import pasted_result, with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import joined, say

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2
CHECKPOINT_SECONDS = 5
"""How often an unfinished answer is written, and so the most of one that a crash can lose."""
_UNSAVED = say("Not saved yet; retrying.")
_GAVE_WAY = say("The comparison was stopped, so that an answer would not be delayed.")

Admission = Callable[[Request, Origin], object]
"""Called off the event loop, and raises to refuse a run. If it returns a context manager, the run is stored
inside it, so that it can give back what it took when the run does not start."""
Room = Callable[[int], AbstractContextManager[object]]
"""Reserves storage for so many bytes, or raises."""
Work = Callable[[LiveRun], Coroutine[Any, Any, None]]


class _NotStartedError(Exception):
    """The caller has gone, or someone else is already diagnosing the run."""


class Runner:
    def __init__(self, pool: BackendPool, store: Store) -> None:
        self.pool, self.store = pool, store
        self.admissions: list[Admission] = []
        self.observers: list[Callable[[Run], None]] = []
        """Each is called with every run that this process finishes."""
        self._live: dict[str, LiveRun] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._interactive = 0
        """How many runs count against `limits.runs_in_flight`, including those not yet stored."""
        self._heartbeat: asyncio.Task[None] | None = None

    async def __aenter__(self) -> "Runner":
        await asyncio.to_thread(self.store.heartbeat)
        self._heartbeat = asyncio.create_task(self._send_heartbeats())
        return self

    async def __aexit__(self, *_: object) -> None:
        under_way = [live for live in self._live.values() if live.run.state in ("running", "diagnosing")]
        unfinished = [live.snapshot().interrupted() for live in under_way]
        blobs = [live.blobs | live.tiles() for live in under_way]
        tasks = [*self._tasks.values(), *filter(None, [self._heartbeat])]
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
        admissions: Sequence[Callable[[], object]] = (),
        streamed: bool = True,
    ) -> Run:
        """Return once the run is stored; it then goes on by itself. `admissions` are for this run only."""
        origin = origin or Origin()
        request = request.replace(columns=request.columns or self.pool.columns())
        self.check(request)
        live = new_run(self.pool, secrets.token_hex(8), request, blobs, origin, notes)
        live.streamed, run = streamed, live.run
        admissions = [*admissions, *(partial(admit, request, origin) for admit in self.admissions)]
        work = partial(self._compare, depth=depth)
        await self._launch(not origin.in_background, admissions, partial(self._create, live), work)
        return run

    async def conduct(
        self, request: Request, blobs: Blobs, origin: Origin, notes: Sequence[str], work: Work
    ) -> Run:
        """As `start`, for a run that `work` fills in, such as a self-check."""
        self.check(request)
        live = new_run(self.pool, secrets.token_hex(8), request, blobs, origin, notes)
        live.answers, run = {}, live.run
        admissions = [partial(admit, request, origin) for admit in self.admissions]
        await self._launch(True, admissions, partial(self._create, live), partial(self._conduct, work=work))
        return run

    async def _conduct(self, live: LiveRun, work: Work) -> None:
        note = ""
        try:
            if not await live.unless_cancelled(work(live)):
                note = say("Stopped before the diagnosis ended.")
        except Exception:
            log.exception("Run %s failed", live.run.id)
            note = say("The diagnosis failed. The traceback is on vlmdiff's standard error.")
        results = tuple(
            r.replace(status="cancelled") if r.status == "running" else r for r in live.run.results
        )
        await self._end(live, results=results, diagnosis=live.run.diagnosis.replace(activity="", note=note))

    async def go_on(self, live: LiveRun) -> None:
        """Store a run that was admitted already, and whose first column has ended. Then ask the others."""
        depth: Depth = "replay" if len(live.run.results) > 1 else "static"
        await self._launch(False, (), partial(self._create, live), partial(self._compare, depth=depth))

    def _create(self, live: LiveRun) -> LiveRun:
        self.store.create(live.run, live.blobs)
        return live

    def check(self, request: Request) -> None:
        limits = self.pool.config.limits
        request.conversation.check(limits)
        checked_samples(request.samples)
        enforce_image_size(request.decoding.mm_processor_kwargs, limits)
        limits.enforce("columns", len(request.columns), say("The run"), say("columns"))
        if not any(column.backend for column in request.columns):
            raise InputError(say("Pick at least one engine."))
        if len({column.name for column in request.columns}) < len(request.columns):
            raise InputError(say("Two columns have the same name. Pick each backend once."))
        limits.enforce(
            "characters",
            sum(len(c.pasted or "") for c in request.columns),
            say("The paste"),
            say("characters"),
        )

    async def diagnose(self, run_id: str, admissions: Sequence[Callable[[], object]] = ()) -> None:
        """Begin the experiments on a run whose answers have ended. A person's request has `admissions`."""
        if (live := self._live.get(run_id)) and live.run.state == "running":
            raise BusyError(say("The engines are still answering. Diagnose when they have finished."))
        run = await self.finished(run_id)
        if run.checks:  # a self-check has made its experiments, and a diagnosis would lose them
            return
        if is_golden(run.result(run.reference)) and run.reference not in self.pool.backends:
            raise InputError(say("Its reference is a golden file, so only `check --golden` can diagnose it."))
        interactive = run.origin.batch_id is None or bool(admissions)
        claim = partial(self._claim, run_id)
        await self._launch(interactive, admissions, claim, partial(self._diagnose, depth="full"))

    async def reduce(
        self,
        run_id: str,
        column: str | None = None,
        author: str = "local",
        admissions: Sequence[Callable[[], object]] = (),
        room: Room = nullcontext,
    ) -> None:
        """Begin the search for a smaller case. The run's `reduction` shows its progress and its outcome."""
        run = await self.get(run_id)
        if run.reduction.activity:
            return
        if run.state in ("running", "diagnosing"):
            raise BusyError(say("The run is still under way. Reduce it when it has ended."))
        choose_column(run, self.pool, column)

        def claim() -> LiveRun:
            live = self._claim(run.id)
            live.run = live.run.replace(reduction=live.run.reduction.replace(activity="Starting", error=""))
            return live

        origin = Origin(author=author, parent_id=run.id, example=run.origin.example)
        work = partial(self._reduce, column=column, origin=origin, room=room)
        await self._launch(True, admissions, claim, work)

    def _claim(self, run_id: str) -> LiveRun:
        run = self.store.get(run_id)
        blobs = self.store.blobs(run.blob_names())
        if not self.store.claim(run.id):
            raise _NotStartedError
        return LiveRun(run.replace(state="diagnosing"), blobs)

    async def cancel(self, run_id: str) -> None:
        if live := self._live.get(run_id):
            live.cancel()
        else:
            await in_writer_thread(self.store.request_cancel, run_id)

    def give_way(self, run_id: str) -> None:
        """Stop a comparison in the background."""
        if (live := self._live.get(run_id)) and not live.cancelled:
            live.publish(live.run.replace(notes=(*live.run.notes, _GAVE_WAY)))
            live.cancel()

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
        """Yield the run every `interval` seconds, and whenever a column ends, until it is done."""
        while True:
            live = self._live.get(run_id)
            changed = live.changed if live else asyncio.Event()
            run = await self.get(run_id)
            yield run
            if run.state in ("done", "interrupted"):
                return
            with suppress(TimeoutError):
                # With many runs under way, update less often, to leave CPU time for the token streams.
                async with asyncio.timeout(max(interval, min(0.01 * len(self._live), 0.5)) if live else 1):
                    await changed.wait()

    async def _launch(
        self,
        interactive: bool,
        admissions: Sequence[Callable[[], object]],
        write: Callable[[], LiveRun],
        work: Work,
    ) -> None:
        """Take a slot before the first `await`, so that a burst cannot pass the limit, and start `work`."""
        if interactive and self._interactive >= self.pool.config.limits.runs_in_flight:
            raise BusyError(
                say(
                    "{count} runs are already under way (limits.runs_in_flight). Retry in a minute.",
                    count=self._interactive,
                )
            )
        self._interactive += interactive
        caller_left = threading.Event()

        def admit_and_write() -> LiveRun:
            with ExitStack() as reservations:
                for admit in admissions:
                    if isinstance(reservation := admit(), AbstractContextManager):
                        reservations.enter_context(reservation)
                if caller_left.is_set():
                    raise _NotStartedError
                return write()

        def release(*_: object) -> None:
            self._interactive -= interactive

        async def begin() -> None:
            with suppress(_NotStartedError), ExitStack() as on_failure:
                on_failure.callback(release)
                live = await in_writer_thread(admit_and_write)
                self._spawn(live, work(live)).add_done_callback(release)
                on_failure.pop_all()

        try:
            await asyncio.shield(begin())  # Closing a tab must not leave a stored run that nobody works on.
        finally:
            caller_left.set()

    def _spawn(self, live: LiveRun, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        run_id = live.run.id

        def forget(task: asyncio.Task[None]) -> None:
            if self._tasks.get(run_id) is task:
                del self._live[run_id], self._tasks[run_id]
            if not task.cancelled() and task.exception():
                log.error("Run %s failed", run_id, exc_info=task.exception())

        self._live[run_id] = live
        task = self._tasks[run_id] = asyncio.create_task(work)
        task.add_done_callback(forget)
        return task

    async def _compare(self, live: LiveRun, depth: Depth) -> None:
        await asyncio.gather(*(self._generate(live, c) for c in live.run.request.columns if c.backend))
        if live.cancelled and not live.run.origin.in_background:
            depth = _after_a_stop(live, depth)
        elif live.run.request.samples > 1:
            live.publish(live.run.replace(state="diagnosing"))
            await live.unless_cancelled(repeat(live, self.pool))
        await self._diagnose(live, depth)
        for observer in self.observers:
            observer(live.run)

    async def _generate(self, live: LiveRun, column: Column) -> None:
        run, answer = live.run, live.answers[column.name]

        async def produce() -> None:
            try:
                job = replace(await self.pool.job(run.request, column, live.blobs), streamed=live.streamed)
            except Exception as error:
                answer.fail(error)
            else:
                await answer.produce(
                    job, Priority.BATCH if run.origin.in_background else Priority.INTERACTIVE
                )

        checkpoints = asyncio.create_task(self._checkpoint(run, answer))
        try:
            if answer.status == "running" and not await live.unless_cancelled(produce()):
                answer.end("cancelled")
        finally:
            checkpoints.cancel()
        live.publish(live.run)
        result = await with_token_text(answer.result(), self.pool.vocabularies, decoding=answer.decoding)
        tiles = answer.builder.blobs
        if column.as_pasted and result.status == "ok":
            result, tiles = pasted_result(column.replace(pasted=result.text)), {}
        live.blobs |= tiles
        if run.origin.batch_id:  # a case that a crash cuts short is run again, so it is written once
            live.unsaved |= tiles
        else:
            await self._write(live, self.store.save_result, run.id, result, tiles)
        del live.answers[column.name]
        results = tuple(result if old.backend == result.backend else old for old in live.run.results)
        live.publish(live.run.replace(results=results))

    async def _checkpoint(self, run: Run, answer: Generation) -> None:
        written = ""
        while not run.origin.batch_id:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            so_far = answer.result().replace(logprobs=None, pixels=None)
            if so_far.text != written:
                written = so_far.text
                sources = so_far.provenance | {"logprobs": "unavailable", "pixels": "unavailable"}
                with suppress(StorageError, NotFoundError):  # the final write reports and retries
                    await in_writer_thread(
                        self.store.save_result, run.id, so_far.replace(provenance=sources), {}
                    )

    async def _diagnose(self, live: LiveRun, depth: Depth) -> None:
        async def work() -> None:
            async for run in diagnose(live.run, live.blobs, self.pool, depth):
                live.publish(run)

        live.publish(live.run.replace(state="diagnosing", diagnosis=live.run.diagnosis.replace(seconds=0)))
        note = None
        try:
            if not await live.unless_cancelled(until_refused(work)):
                note = say("Stopped before the diagnosis ended.")
        except NoGpuError as error:
            note = joined([say("The diagnosis stopped early."), str(error)])
        except Exception:
            log.exception("Diagnosis of run %s failed", live.run.id)
            note = say("The diagnosis failed. The traceback is on vlmdiff's standard error.")
        progress = live.run.diagnosis
        await self._end(live, diagnosis=progress.replace(activity="", note=note or progress.note))

    async def _reduce(self, live: LiveRun, column: str | None, origin: Origin, room: Room) -> None:
        found: list[Trial] = []

        def tell(activity: str) -> None:
            live.publish(live.run.replace(reduction=live.run.reduction.replace(activity=activity)))

        async def work() -> None:
            if live.run.diagnosis.depth != "full":
                tell(say("Diagnosing the run first"))
                async for run in diagnose(live.run, live.blobs, self.pool, "full"):
                    live.publish(run)
            target = target_in(live.run, choose_column(live.run, self.pool, column))
            found.append(await Search(live.run, live.blobs, target, self.pool, tell).smallest())

        def keep(run: Run, blobs: Blobs) -> None:
            with room(sum(len(data) for name, data in blobs.items() if name not in live.blobs)):
                self.store.create(run, blobs)

        await self._write(
            live, self.store.save, live.run, {}
        )  # Other processes can now see what it is doing.
        outcome: dict[str, str] = {"error": say("Stopped before the reduction ended.")}
        try:
            if await live.unless_cancelled(until_refused(work)):
                case = found[0].run.replace(origin=origin, versions=versions())
                await self._write(live, keep, case, found[0].blobs)
                outcome = {"run_id": case.id}
                for observer in self.observers:
                    observer(case)
        except VlmdiffError as error:
            outcome = {"error": str(error)}
        except Exception:
            log.exception("Reduction of run %s failed", live.run.id)
            outcome = {"error": say("The reduction failed. The traceback is on vlmdiff's standard error.")}
        reduction = live.run.reduction.replace(activity="", **outcome)
        await self._end(live, reduction=reduction, diagnosis=live.run.diagnosis.replace(activity=""))

    async def _end(self, live: LiveRun, **changes: object) -> None:
        interrupted = any(result.status == "interrupted" for result in live.run.results)
        run = live.run.replace(state="interrupted" if interrupted else "done", **changes)
        await self._write(live, self.store.save, run, live.unsaved)
        live.publish(run)

    async def _write(self, live: LiveRun, write: Callable[..., None], *arguments: object) -> None:
        """Retry until the database takes the write. Meanwhile a note on the run says that it is unsaved."""

        def show(error: BaseException | None) -> None:
            notes = tuple(note for note in live.run.notes if not note.startswith(_UNSAVED))
            notes += (joined([_UNSAVED, str(error)]),) if error else ()
            if notes != live.run.notes:
                live.publish(live.run.replace(notes=notes))

        try:
            await stored(partial(write, *arguments), show)
        except NotFoundError:  # The run was deleted while it ran.
            live.cancel()
        show(None)

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            try:
                for run_id in await asyncio.to_thread(self.store.heartbeat):
                    if live := self._live.get(run_id):
                        live.cancel()
            except StorageError as error:
                log.warning("%s", error)


def _after_a_stop(live: LiveRun, depth: Depth) -> Depth:
    """Stop was meant for the engines that had not ended. The others are still judged, until another Stop."""
    ended = [result.backend for result in live.run.results if result.status == "ok"]
    live.cancelled = not ended
    return "replay" if depth != "static" and live.run.reference in ended and ended[1:] else "static"
