"""Running the cases of one batch that this process has claimed."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ParamSpec, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed

from vlmdiff import retrying
from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import Case
from vlmdiff.batches.execution.pacing import InFlightLimit, Throughput, estimated_bytes
from vlmdiff.batches.reports.causes import next_to_diagnose
from vlmdiff.batches.results import results_of
from vlmdiff.batches.store import BatchQueries, BatchStore, FinishedCase
from vlmdiff.errors import BusyError, NotFoundError, StorageError, VlmdiffError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import say

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.5
FAILURES_IN_A_ROW = 50
"""An engine that fails this many cases in a row is taken to be down, and the batch stops."""
MOST_DIAGNOSES = 30

Choose = Callable[[str, list[str]], list[str]]
"""Of a backend's like runs, those that may have experiments, best first. The default is a random draw."""
_P = ParamSpec("_P")
_T = TypeVar("_T")


class BatchExecutor:
    def __init__(
        self,
        batch: Batch,
        runner: Runner,
        store: BatchStore,
        queries: BatchQueries,
        window: InFlightLimit,
        choose: Choose | None = None,
    ) -> None:
        self._choose = choose
        self.batch, self.runner, self.store, self.queries, self.window = batch, runner, store, queries, window
        self._remaining = batch.cases - batch.finished
        self._throughput, self._note, self._stop_reason = Throughput(), "", ""
        self._failures: Counter[str] = Counter()
        self._unreported: list[FinishedCase] = []
        self._case_tasks: set[asyncio.Task[None]] = set()
        self._runs: set[str] = set()
        self._stopping = asyncio.Event()
        self._reporting = asyncio.Lock()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Run until the batch is done, cancelled or taken over, or `stop` is called. Then release it."""
        work = asyncio.create_task(self._run_all())
        work.add_done_callback(lambda _: self.stop())
        while not self._stopping.is_set():
            with suppress(StorageError):  # results that were not stored are kept for the next report
                await self._report()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), REPORT_SECONDS)
        work.cancel()
        if isinstance(failure := (await asyncio.gather(work, return_exceptions=True))[0], Exception):
            self._fail(failure)
        await self._shut_down()

    async def _run_all(self) -> None:
        await self._recover()
        last = -1
        while cases := await _stored(self.store.pending, self.batch.id, last):
            for last, case in cases:
                await self._send(last, case)
        await self._wait_for_cases()
        await retrying.until_stored()(self._report)
        await self._diagnose()
        await _stored(self.store.advance, self.batch.id, "done", self._note)

    async def _recover(self) -> None:
        """After a crash, a run that reached its verdict counts. Any other is deleted, and run again."""
        leftover = await _stored(self.store.loose_runs, self.batch.id)
        done = (run for run in leftover if run.state == "done" and run.answered and not run.diagnosis.note)
        usable = {run.origin.case: run for run in done}
        await _stored(self.store.record, self.batch.id, list(map(_finished_case, usable.values())), None, "")
        self._remaining -= len(usable)
        await _stored(self.store.sweep, self.batch.id)

    async def _send(self, index: int, case: Case) -> None:
        """Returns once the run has begun, so that engines are sent cases in order."""
        if case.alone:
            await self._wait_for_cases()
        blobs = await _stored(self.runner.store.blobs, names) if (names := case.blob_names()) else {}
        size = estimated_bytes(case, sum(map(len, blobs.values())))
        await self.window.enter(size)
        begun = asyncio.Event()
        task = asyncio.create_task(self._run_case(index, case, blobs, begun))
        self._case_tasks.add(task)
        task.add_done_callback(self._case_tasks.discard)
        task.add_done_callback(lambda _: self.window.leave(size))
        await (self._wait_for_cases() if case.alone else begun.wait())

    async def _wait_for_cases(self) -> None:
        if self._case_tasks:
            await asyncio.wait(self._case_tasks)

    async def _run_case(self, index: int, case: Case, blobs: Blobs, begun: asyncio.Event) -> None:
        """This task is never cancelled, because that could leave behind a run that nothing stops."""
        try:
            if run_id := await self._start(index, case, blobs):
                begun.set()
                self._runs.add(run_id)
                if self._stopping.is_set():
                    await self.runner.cancel(run_id)
                run = await self.runner.finished(run_id)
                self._runs.discard(run_id)
                if not self._stopping.is_set():
                    self._finish(_finished_case(run))
        except NotFoundError:  # its run was deleted at once
            self._finish(FinishedCase(case=index))
        except Exception as error:
            self._fail(error)
        finally:
            begun.set()

    async def _start(self, index: int, case: Case, blobs: Blobs) -> str | None:
        batch, columns = self.batch, self.runner.pool.columns(self.batch.plan.backends)
        request = Request(conversation=case.conversation, decoding=case.decoding, columns=columns)
        request = request.replace(must_show_faults=case.must_show_faults)
        origin = Origin(
            author=batch.author,
            batch_id=batch.id,
            case=index,
            expected=case.expected,
            also_accepted=case.also_accepted,
            batch_name=batch.name,
            case_label=case.label,
        )
        busy = retry_if_exception_type((StorageError, BusyError))
        try:
            async for attempt in AsyncRetrying(
                retry=busy, wait=wait_fixed(retrying.RETRY_SECONDS), before_sleep=retrying.tell_if_stuck
            ):
                if self._stopping.is_set():
                    break
                with attempt:
                    plan = batch.plan
                    run = await self.runner.start(
                        request, blobs, origin, plan.depth, case.notes, (), plan.stream
                    )
                    return run.id
        except VlmdiffError as error:
            self._finish(FinishedCase(case=index, problem=str(error)))
        return None

    def _finish(self, ended: FinishedCase) -> None:
        self._unreported.append(ended)
        self._remaining -= 1
        self._throughput.tick()
        for name, error in ((result.backend, result.error) for result in ended.results):
            self._failures[name] = self._failures[name] + 1 if error else 0
            if self._failures[name] >= FAILURES_IN_A_ROW and self._remaining:
                self._stop_reason = say(
                    "{name} failed {failures_in_a_row} cases in a row: {error}",
                    name=name,
                    failures_in_a_row=FAILURES_IN_A_ROW,
                    error=error,
                )
                self.stop()

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, VlmdiffError):
            log.error("Batch %s failed", self.batch.id, exc_info=error)
            error = VlmdiffError(
                say("Unexpected {name}. The details are in vlmdiff's own log.", name=type(error).__name__)
            )
        self._stop_reason = str(error)
        self.stop()

    async def _report(self) -> None:
        async with self._reporting:
            ended, left = list(self._unreported), self._throughput.seconds_for(self._remaining)
            proceed = await asyncio.to_thread(self.store.record, self.batch.id, ended, left, self._note)
            del self._unreported[: len(ended)]
            if not proceed:
                self.stop()

    async def _diagnose(self) -> None:
        if not self.batch.plan.representatives:
            return
        await _stored(self.store.advance, self.batch.id, "diagnosing")
        tried: set[str] = set()
        while run_id := await _stored(self._representative, tried):
            if len(tried) == MOST_DIAGNOSES:
                self._note = say(
                    "Experiments ended after {most_diagnoses} runs. Open any other to diagnose it.",
                    most_diagnoses=MOST_DIAGNOSES,
                )
                return
            tried.add(run_id)
            self._note = say("Running experiments on representative case {tried}.", tried=len(tried))
            self._runs.add(run_id)
            with suppress(NotFoundError, BusyError, StorageError):
                await self.runner.diagnose(run_id)
                await self.runner.finished(run_id)
            self._runs.discard(run_id)
        self._note = ""

    def _representative(self, tried: set[str]) -> str | None:
        batch, wanted = self.batch.id, self.batch.plan.representatives
        for backend, group in next_to_diagnose(self.queries.tallies(batch), wanted):
            runs = self.queries.undiagnosed(
                batch, backend, group, self.batch.cases if self._choose else wanted
            )
            runs = self._choose(backend, runs)[:wanted] if self._choose else runs
            if untried := next((run_id for run_id in runs if run_id not in tried), None):
                return untried
        return None

    async def _shut_down(self) -> None:
        for run_id in list(self._runs):
            with suppress(StorageError):
                await self.runner.cancel(run_id)
        await self._wait_for_cases()
        with suppress(StorageError):  # the next process to claim the batch cleans up instead
            await self._report()
            await asyncio.to_thread(self.store.sweep, self.batch.id)
        with suppress(StorageError):
            if self._stop_reason:
                await asyncio.to_thread(self.store.advance, self.batch.id, "stopped", self._stop_reason)
            await asyncio.to_thread(self.store.release, self.batch.id)


def _finished_case(run: Run) -> FinishedCase:
    return FinishedCase(case=run.origin.case or 0, run_id=run.id, results=tuple(results_of(run)))


async def _stored(call: Callable[_P, _T], *arguments: _P.args, **options: _P.kwargs) -> _T:
    """Wait out a locked database or a full disk."""
    return await retrying.stored(partial(call, *arguments, **options), lambda error: log.warning("%s", error))
