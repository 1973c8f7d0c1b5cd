"""Holding the GPU across one visitor's jobs.

Each call of a `spaces.GPU` function queues, counts against the visitor's limit on calls, and may move all
the weights again, on their quota. A diagnosis is many short jobs, so jobs that follow closely share a call.
"""

import asyncio
import math
import tempfile
import time
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, suppress
from weakref import WeakValueDictionary

from backends.transformers.zero_gpu.device import borrow
from backends.transformers.zero_gpu.refusals import explain_refusal
from vlmdiff.runs import gpu_quota
from vlmdiff.sentences import say

IDLE_SECONDS = 1
"""How long the GPU is kept for a next job. The visitor pays for it."""
SPARE_SECONDS = 20
"""Asked for beyond the first job's needs, for the jobs after it."""
_LONGEST_LINE = 2**31
_threads = ThreadPoolExecutor(100)  # Each blocks for a whole call, so the loop's own few would run out.


class _Lease:
    """One call of the GPU function, which connects here whenever it is ready for a job."""

    def __init__(self, token: str | None, seconds: int) -> None:
        self._seconds, self._deadline = seconds, math.inf
        self._ready: asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter] | None] = asyncio.Queue()
        self._ending = False
        self._call = asyncio.create_task(self._hold(token))
        self._call.add_done_callback(lambda _: self._ready.put_nowait(None))

    async def _hold(self, token: str | None) -> str:
        """Returns why there is no GPU any more."""
        with ExitStack() as held:
            try:
                address = f"{held.enter_context(tempfile.TemporaryDirectory())}/jobs"
                server = await asyncio.start_unix_server(self._connected, address, limit=_LONGEST_LINE)
                held.callback(server.close)
                held.callback(self.end)
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(_threads, borrow, token, address, self._seconds)
            except Exception as error:
                return explain_refusal(error)
        return say("The GPU was given back too early. Run again.")

    def _connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        if self._ending:
            writer.close()
        else:
            self._ready.put_nowait((reader, writer))

    def lasts(self, seconds: int) -> bool:
        left = min(self._seconds, self._deadline - time.monotonic())
        return not self._ending and not self._call.done() and left >= seconds

    async def replies(self, job: bytes) -> AsyncGenerator[bytes, None]:
        """Close it after the last line. Closing it earlier stops the job."""
        if connection := await self._ready.get():
            reader, writer = connection
            try:
                writer.write(job + b"\n")
                with suppress(ConnectionError):
                    while (line := await reader.readline()).endswith(b"\n"):
                        yield line
            finally:
                writer.transport.abort()
        raise gpu_quota.refusal(await asyncio.shield(self._call))

    def end(self) -> None:
        self._ending = True
        while not self._ready.empty():
            if connection := self._ready.get_nowait():
                connection[1].close()

    async def ended(self) -> None:
        self.end()
        await asyncio.shield(self._call)


class _Borrower:
    """The jobs on one quota token, which take turns."""

    def __init__(self, token: str | None) -> None:
        self._token, self._turn = token, asyncio.Lock()
        self._lease: _Lease | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def replies(self, job: bytes, seconds: int) -> AsyncGenerator[bytes, None]:
        async with self._turn:
            if self._idle:
                self._idle.cancel()
            try:
                if not (self._lease and self._lease.lasts(seconds)):
                    if self._lease:
                        await self._lease.ended()  # so that `spaces` can use its fork again
                    self._lease = _Lease(self._token, seconds + SPARE_SECONDS)
                async with aclosing(self._lease.replies(job)) as lines:
                    async for line in lines:
                        yield line
            finally:
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.give_back)

    def give_back(self) -> None:
        if self._lease:
            self._lease.end()


_borrowers: WeakValueDictionary[str | None, _Borrower] = WeakValueDictionary()


def on_gpu(job: bytes, seconds: int) -> AsyncGenerator[bytes, None]:
    """The reply lines to a job that may take `seconds`, on the quota of whoever asked for this work."""
    token = gpu_quota.TOKEN.get()
    return _borrowers.setdefault(token, _Borrower(token)).replies(job, seconds)


def give_back() -> None:
    for borrower in _borrowers.values():
        borrower.give_back()
