"""The in-memory state of a run that this process is working on."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from vlmdiff.runtime.generation import Generation
from vlmdiff.schema.run import Run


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
