"""This process at work on one batch that it has claimed."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import Case
from vlmdiff.batches.execution.pacing import Pace, Window, weight_of
from vlmdiff.batches.reports.causes import next_to_diagnose
from vlmdiff.batches.results import marks
from vlmdiff.batches.store import BatchQueries, BatchStore, Ended
from vlmdiff.errors import BusyError, NotFoundError, StorageError, VlmdiffError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Run

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
RETRY_SECONDS = 1
FAILURES_IN_A_ROW = 50
"""An engine that fails this many cases running is down, and the rest would be wasted."""
MOST_DIAGNOSES = 30

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Work:
    def __init__(
        self, batch: Batch, runner: Runner, store: BatchStore, queries: BatchQueries, window: Window
    ) -> None:
        self.batch, self.runner, self.store, self.queries, self.window = batch, runner, store, queries, window
        self._left = batch.cases - batch.finished
        self._pace, self._note, self._halt = Pace(), "", ""
        self._failures: Counter[str] = Counter()
        self._ended: list[Ended] = []
        self._flights: set[asyncio.Task[None]] = set()
        self._runs: set[str] = set()
        self._stopping = asyncio.Event()
        self._reporting = asyncio.Lock()

    def stop(self) -> None:
        self._stopping.set()

    async def do(self) -> None:
        """Until the batch is done, cancelled or lost, or `stop` is called. It is then released."""
        work = asyncio.create_task(self._work())
        work.add_done_callback(lambda _: self.stop())
        while not self._stopping.is_set():
            with suppress(TimeoutError, StorageError):  # what was not recorded stays for the next try
                await self._report()
                await asyncio.wait_for(self._stopping.wait(), REPORT_SECONDS)
        work.cancel()
        if isinstance(failure := (await asyncio.gather(work, return_exceptions=True))[0], Exception):
            self._fail(failure)
        await self._wind_down()

    async def _work(self) -> None:
        await self._recover()
        last = -1
        while cases := await _stored(self.store.pending, self.batch.id, last):
            for last, case in cases:
                await self._send(last, case)
        await self._landed()
        while self._ended:
            with suppress(StorageError):
                await self._report()
        await self._diagnose()
        await _stored(self.store.advance, self.batch.id, "done", self._note)

    async def _recover(self) -> None:
        """After a crash, a run that reached its verdict counts. Any other is deleted, and run again."""
        loose = await _stored(self.store.loose_runs, self.batch.id)
        whole = {r.origin.case: r for r in loose if r.state == "done" and r.answered and not r.diagnosis.note}
        await _stored(self.store.record, self.batch.id, list(map(_ending, whole.values())), None, "")
        self._left -= len(whole)
        await _stored(self.store.sweep, self.batch.id)

    async def _send(self, index: int, case: Case) -> None:
        """Returns once the run has begun, so that engines are sent cases in order."""
        if case.alone:
            await self._landed()
        blobs = await _stored(self.runner.store.blobs, names) if (names := case.blob_names()) else {}
        weight = weight_of(case, sum(map(len, blobs.values())))
        await self.window.enter(weight)
        begun = asyncio.Event()
        flight = asyncio.create_task(self._fly(index, case, blobs, begun))
        self._flights.add(flight)
        flight.add_done_callback(self._flights.discard)
        flight.add_done_callback(lambda _: self.window.leave(weight))
        await (self._landed() if case.alone else begun.wait())

    async def _landed(self) -> None:
        if self._flights:
            await asyncio.wait(self._flights)

    async def _fly(self, index: int, case: Case, blobs: Blobs, begun: asyncio.Event) -> None:
        """Never cancelled, or a run could be left going that nobody knows of."""
        try:
            if run_id := await self._start(index, case, blobs):
                begun.set()
                self._runs.add(run_id)
                if self._stopping.is_set():
                    await self.runner.cancel(run_id)
                run = await self.runner.finished(run_id)
                self._runs.discard(run_id)
                if not self._stopping.is_set():
                    self._end(_ending(run))
        except NotFoundError:  # its run was deleted at once
            self._end(Ended(case=index))
        except Exception as error:
            self._fail(error)
        finally:
            begun.set()

    async def _start(self, index: int, case: Case, blobs: Blobs) -> str | None:
        batch, columns = self.batch, self.runner.pool.columns(self.batch.plan.backends)
        request = Request(conversation=case.conversation, decoding=case.decoding, columns=columns)
        origin = Origin(author=batch.author, batch_id=batch.id, case=index, expected=case.expected)
        while not self._stopping.is_set():
            try:
                return (await self.runner.start(request, blobs, origin, batch.plan.depth, case.notes)).id
            except (StorageError, BusyError):
                await asyncio.sleep(RETRY_SECONDS)
            except VlmdiffError as error:
                self._end(Ended(case=index, problem=str(error)))
                break
        return None

    def _end(self, ended: Ended) -> None:
        self._ended.append(ended)
        self._left -= 1
        self._pace.tick()
        for mark in ended.marks:
            self._failures[mark.backend] = self._failures[mark.backend] + 1 if mark.error else 0
            if self._failures[mark.backend] >= FAILURES_IN_A_ROW and self._left:
                self._halt = f"{mark.backend} failed {FAILURES_IN_A_ROW} cases in a row: {mark.error}"
                self.stop()

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, VlmdiffError):
            log.error("Batch %s failed", self.batch.id, exc_info=error)
            error = VlmdiffError(f"Unexpected {type(error).__name__}. The details are in vlmdiff's own log.")
        self._halt = str(error)
        self.stop()

    async def _report(self) -> None:
        async with self._reporting:
            ended, left = list(self._ended), self._pace.seconds_for(self._left)
            try:
                wanted = await asyncio.to_thread(self.store.record, self.batch.id, ended, left, self._note)
            except StorageError:
                await asyncio.sleep(RETRY_SECONDS)
                raise
            del self._ended[: len(ended)]
            if not wanted:
                self.stop()

    async def _diagnose(self) -> None:
        if not self.batch.plan.representatives:
            return
        await _stored(self.store.advance, self.batch.id, "diagnosing")
        tried: set[str] = set()
        while run_id := await _stored(self._representative, tried):
            if len(tried) == MOST_DIAGNOSES:
                self._note = f"Experiments ended after {MOST_DIAGNOSES} runs. Open any other to diagnose it."
                return
            tried.add(run_id)
            self._note = f"Running experiments on representative case {len(tried)}."
            self._runs.add(run_id)
            with suppress(NotFoundError, BusyError, StorageError):
                await self.runner.diagnose(run_id)
                await self.runner.finished(run_id)
            self._runs.discard(run_id)
        self._note = ""

    def _representative(self, tried: set[str]) -> str | None:
        batch, wanted = self.batch.id, self.batch.plan.representatives
        for backend, group in next_to_diagnose(self.queries.tallies(batch), wanted):
            if untried := set(self.queries.undiagnosed(batch, backend, group, wanted)) - tried:
                return min(untried)
        return None

    async def _wind_down(self) -> None:
        for run_id in list(self._runs):
            with suppress(StorageError):
                await self.runner.cancel(run_id)
        await self._landed()
        with suppress(StorageError):  # whoever claims the batch next does the same
            await self._report()
            await asyncio.to_thread(self.store.sweep, self.batch.id)
        with suppress(StorageError):
            if self._halt:
                await asyncio.to_thread(self.store.advance, self.batch.id, "stopped", self._halt)
            await asyncio.to_thread(self.store.release, self.batch.id)


def _ending(run: Run) -> Ended:
    return Ended(case=run.origin.case or 0, run_id=run.id, marks=tuple(marks(run)))


async def _stored(call: Callable[_P, _T], *arguments: _P.args, **options: _P.kwargs) -> _T:
    """Wait out a locked database or a full disk."""
    while True:
        try:
            return await asyncio.to_thread(call, *arguments, **options)
        except StorageError as error:
            log.warning("%s", error)
            await asyncio.sleep(RETRY_SECONDS)
