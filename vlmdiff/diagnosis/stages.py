"""A run's diagnosis, stage by stage: the comparison, the replay and the experiments."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from vlmdiff.diagnosis.column_diagnosis import ColumnDiagnosis
from vlmdiff.diagnosis.columns import cases
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.explain.findings import conclusion
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.findings import Depth, Experiment, Progress, Verdict, worst
from vlmdiff.schema.run import Run
from vlmdiff.sentences import joined


async def diagnose(run: Run, blobs: Blobs, pool: BackendPool, depth: Depth) -> AsyncIterator[Run]:
    """Yield the run each time more is known about it."""
    updates: asyncio.Queue[Run | None] = asyncio.Queue()
    work = asyncio.create_task(_Diagnosis(run, updates.put_nowait).conduct(blobs, pool, depth))
    work.add_done_callback(lambda _: updates.put_nowait(None))
    try:
        while (update := await updates.get()) is not None:
            yield update
        await work
    finally:
        work.cancel()


class _Diagnosis:
    def __init__(self, run: Run, publish: Callable[[Run], None]) -> None:
        self._run, self._publish = run, publish
        self._columns: list[ColumnDiagnosis] = []
        self._experiments: list[Experiment] = []
        self._depth: Depth | None = None
        self._notes: list[str] = []
        self._began = time.monotonic()

    async def conduct(self, blobs: Blobs, pool: BackendPool, depth: Depth) -> None:
        try:
            await self._conduct(blobs, pool, depth)
        finally:
            self._columns.clear()  # each refers back to this, and the cycle would keep the run in memory

    async def _conduct(self, blobs: Blobs, pool: BackendPool, depth: Depth) -> None:
        for case, obstacle in await cases(self._run, blobs, pool):
            column = ColumnDiagnosis(Harness(case, pool, self._experiments, self._report), obstacle)
            column.awaits_replay = depth != "static" and (column.harness.can("score") or column.has_a_peer)
            self._columns.append(column)
            await asyncio.to_thread(column.observe)
            if depth == "static":
                await column.examine_repeats(replays=False)
        self._report(depth="static")
        if depth == "static":
            return
        for column in self._columns:
            if column.case.reference:
                await column.replay()
            await column.examine_repeats()
        self._report(depth="replay")
        if depth == "full":
            for column in self._columns:
                self._notes.append(await column.investigate())
            self._report(depth="full")

    def _report(self, activity: str = "", depth: Depth | None = None) -> None:
        self._depth = depth or self._depth
        run, examined = self._run, self._columns
        seconds = time.monotonic() - self._began
        if self._depth == "static" and run.diagnosis.depth in ("replay", "full"):
            # A stored verdict stands until the replay has been done again.
            self._publish(run.replace(diagnosis=run.diagnosis.replace(activity=activity, seconds=seconds)))
            return
        results = tuple(column.result() for column in examined)
        verdicts: list[Verdict] = [result.verdict for result in results if result.verdict]
        verdicts += ["mismatch" for column in examined if column.is_decisive]
        # The reference's own faults come last: the first finding is about an engine under test.
        ordered = sorted(examined, key=lambda column: column.case.candidate.name == run.reference)
        note = joined(self._notes)
        found = tuple(finding for column in ordered for finding in column.findings())
        calls = sum(column.harness.calls for column in examined)
        progress = Progress(depth=self._depth, activity=activity, note=note, seconds=seconds, calls=calls)
        self._publish(
            run.replace(
                results=results,
                verdict=worst(verdicts),
                findings=found,
                experiments=tuple(self._experiments),
                diagnosis=progress.replace(conclusion=conclusion(results, found) if depth == "full" else ""),
            )
        )
