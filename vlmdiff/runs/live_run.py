"""The in-memory state of a run that this process is working on."""

import asyncio
import platform
from collections.abc import Coroutine, Sequence
from datetime import UTC, datetime
from typing import Any

import vlmdiff
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.relayed_diagnosis import unknown_settings
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.runtime.reconstruction import pasted_result
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import say


class LiveRun:
    def __init__(self, run: Run, blobs: dict[str, bytes]) -> None:
        self.run = run
        self.blobs = blobs
        self.unsaved: dict[str, bytes] = {}
        """Those of `blobs` that are written when the run ends."""
        self.answers: dict[str, Generation] = {}
        """The columns that have not ended yet."""
        self.streamed = True
        self.cancelled = False
        self.changed = asyncio.Event()
        """Set, and replaced, whenever `run` is. Streamed tokens do not count."""
        self._stoppable: set[asyncio.Task[None]] = set()

    def snapshot(self) -> Run:
        if not self.answers:
            return self.run
        answers = self.answers
        results = (answers[r.backend].result() if r.backend in answers else r for r in self.run.results)
        return self.run.replace(results=tuple(results))

    def tiles(self) -> dict[str, bytes]:
        """Those of the columns that are still in `answers`."""
        return {name: data for answer in self.answers.values() for name, data in answer.builder.blobs.items()}

    def publish(self, run: Run) -> None:
        self.run = run
        self.changed.set()
        self.changed = asyncio.Event()

    async def unless_cancelled(self, work: Coroutine[Any, Any, None]) -> bool:
        """Do `work` so that `cancel` can end it. Returns False if it was cancelled."""
        if self.cancelled:
            work.close()
            return False
        task = asyncio.create_task(work)
        self._stoppable.add(task)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            self._stoppable.discard(task)
        if not task.cancelled():
            task.result()
        return not task.cancelled()

    def cancel(self) -> None:
        self.cancelled = True
        for task in self._stoppable:
            task.cancel()


def new_run(
    pool: BackendPool,
    run_id: str,
    request: Request,
    blobs: Blobs,
    origin: Origin,
    notes: Sequence[str],
    *ended: Generation,
) -> LiveRun:
    """`ended` are answers that were made before the run."""
    answers = {c.name: Generation(c.name, pool.get(c.backend)) for c in request.columns if c.backend}
    answers |= {answer.configured.name: answer for answer in ended}
    converted = (image.name or say("An image") for image in request.conversation.images() if image.original)
    results = tuple(answers[c.name].result() if c.backend else pasted_result(c) for c in request.columns)
    known = [
        column for column, one in zip(request.columns, results, strict=True) if not unknown_settings(one)
    ]
    run = Run(
        id=run_id,
        created_at=datetime.now(UTC),
        origin=origin,
        request=request,
        reference=pool.reference_among(known or request.columns),
        results=results,
        notes=(
            *notes,
            *(say("{name} was converted from HEIC to PNG for the engines.", name=name) for name in converted),
        ),
        versions=versions(),
    )
    live = LiveRun(run, dict(blobs))
    live.answers = answers
    live.blobs |= live.tiles()
    return live


def versions() -> dict[str, str]:
    return {"vlmdiff": vlmdiff.__version__, "python": platform.python_version()}
