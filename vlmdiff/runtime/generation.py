"""One engine generating one answer: queueing, streaming, timing and errors."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing

from vlmdiff.errors import InputError, RefusedError, VlmdiffError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.runtime.turns import TurnScheduler
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result, ResultStatus, Timings
from vlmdiff.schema.trace import ARRIVED, Delta, TraceBuilder, Update
from vlmdiff.sentences import say

log = logging.getLogger(__name__)
_SHORTEST_SPAN, _FASTEST = 0.005, 2500
"""In seconds, and in tokens a second. Beyond these, an answer came in a burst, and only reading was timed."""


class Generation:
    def __init__(self, name: str, configured: ConfiguredBackend) -> None:
        self.configured = configured
        self.builder = TraceBuilder()
        self.status: ResultStatus = "running"
        self.error: str | None = None
        self.refused = False
        """It failed for a fault in the request."""
        self.decoding: Decoding | None = None
        """What the engine was sent."""
        self.on_update: Callable[[Update], object] = lambda _: None
        """It can raise, to end the answer with that error."""
        self.on_wait: Callable[[], object] = lambda: None
        """Called if the engine has no room for it yet."""
        self._blank = Result(backend=name, config=configured.config.public())
        self._activity: Callable[[], str] = self._starting
        self._created = time.monotonic()
        self._sent: float | None = None
        self._first: float | None = None
        self._last = self._created
        self._opening = Delta()
        self._arrived: float | None = None

    async def produce(self, job: Job, priority: Priority) -> None:
        """A failure is recorded in `status` and `error`. Only cancellation is raised."""
        self.decoding = job.decoding
        try:
            async with AsyncExitStack() as slot:
                await slot.enter_async_context(self.configured.slot(priority, self._queued))
                await self._stream(job, slot)
        except TimeoutError:
            await self.configured.backend.stalled()
            self.end(
                "error",
                say(
                    "The engine sent nothing for {timeout:g} s. Check it on the Backends page, or raise "
                    "backends.{name}.timeout if it is only slow.",
                    timeout=self.configured.config.timeout,
                    name=self.configured.name,
                ),
            )
        except Exception as error:
            self.fail(error)
        else:
            self.end("ok")

    async def _stream(self, job: Job, slot: AsyncExitStack) -> None:
        self._activity = lambda: "" if self._first else say("Reading the prompt")
        self.begin()
        seconds = self.configured.config.timeout
        loop = asyncio.get_running_loop()
        async with (
            aclosing(self.configured.backend.stream(job)) as updates,
            asyncio.timeout(seconds) as timeout,
        ):
            renewed = time.monotonic()
            async for update in updates:
                self.take(update, now := time.monotonic())
                # An engine that takes turns could be unloaded once it has no request.
                if update is ARRIVED and not isinstance(self.configured.scheduler, TurnScheduler):
                    await slot.aclose()
                if now - renewed > seconds / 100:  # a new timer for every token would be wasteful
                    timeout.reschedule(loop.time() + seconds)
                    renewed = now

    def begin(self) -> None:
        """The request is being sent."""
        self._sent = self._last = time.monotonic()

    def take(self, update: Update, came_at: float) -> None:
        self.builder.add(update)
        self.on_update(update)
        if update is ARRIVED:
            self._arrived = came_at
        elif isinstance(update, Delta) and (update.text or update.token_ids or update.reasoning):
            if self._first is None:
                self._first, self._opening = came_at, update
            self._last = came_at

    def fail(self, error: Exception) -> None:
        self.refused = isinstance(error, RefusedError | InputError)
        if isinstance(error, VlmdiffError):
            self.end("error", str(error))
        else:
            log.error("Backend %s failed", self.configured.name, exc_info=error)
            self.end(
                "error",
                say("Unexpected {name}. The details are in vlmdiff's own log.", name=type(error).__name__),
            )

    def end(self, status: ResultStatus, error: str | None = None) -> None:
        if self.status == "running":
            self.status, self.error = status, error
        self._activity = str  # it referred to self, and that cycle would keep the answer's pixels in memory

    def _starting(self) -> str:
        status = self.configured.backend.status()
        return "" if status.state == "ready" else status.detail or say("Starting the engine")

    def _queued(self, ahead: Callable[[], int]) -> None:
        self.on_wait()
        self._activity = lambda: (
            self._starting() or say("Waiting for the engine: number {ahead} in the queue", ahead=ahead() + 1)
        )

    def result(self) -> Result:
        fields = self.builder.fields()
        fields.setdefault("engine", self.configured.backend.status().info)
        count = fields.get("completion_token_count") or len(fields["token_ids"] or ())
        return self._blank.replace(
            **fields,
            status=self.status,
            error=self.error,
            activity=self._activity() if self.status == "running" else "",
            timings=self._timings(count, len(fields["text"]) + len(fields["reasoning"])),
        )

    def _timings(self, tokens: int, characters: int) -> Timings:
        if self._sent is None:
            return Timings()
        waited = self._sent - self._created
        if self._first is None:
            return Timings(waited=waited)
        if self._arrived is not None:
            return Timings(waited=waited, total=self._arrived - self._sent)
        opening = self._opening
        share = (len(opening.text) + len(opening.reasoning)) / (characters or 1)
        later = tokens - (len(opening.token_ids) or max(1, round(tokens * share)))
        span = self._last - self._first
        paced = later > 0 and span >= max(_SHORTEST_SPAN, later / _FASTEST)
        return Timings(
            waited=waited,
            first_token=self._first - self._sent,
            total=self._last - self._sent,
            tokens_per_second=later / span if paced else None,
        )
