"""The search for a smaller case: cheap trials within a budget, and then a full diagnosis to confirm it."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from vlmdiff.errors import EngineError, InputError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.reduction import edits
from vlmdiff.runs.reduction.conditions import under_its_condition
from vlmdiff.runs.reduction.leftovers import leftovers, size_of
from vlmdiff.runs.reduction.sentences import describe_size
from vlmdiff.runs.reduction.shrinking import Shrinker
from vlmdiff.runs.reduction.target import Target
from vlmdiff.runs.reduction.trials import Trial
from vlmdiff.runtime.deadlines import work_timeout
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.reduction import Reduced
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say

_BUDGETS_IN_ALL = 3
"""In units of diagnosis.seconds. The cheap trials get the first; confirming and falling back get the rest."""


class _Screen(NamedTuple):
    """How deep a trial is diagnosed, and what it must then show."""

    depth: Depth
    passes: Callable[[Run], bool]


class _OutOfTrialsError(Exception):
    pass


class Search:
    def __init__(
        self, run: Run, blobs: Blobs, target: Target, pool: BackendPool, tell: Callable[[str], None]
    ) -> None:
        self._run, self._blobs, self._target, self._pool, self._tell = run, dict(blobs), target, pool, tell
        self._screen = self._in_full = _Screen("full", target.shows)
        self._rejected: list[Request] = []
        self._confirmed: Trial | None = None
        """The latest case in which a full diagnosis showed the cause."""
        self._trials, self._complete = 0, True

    async def smallest(self) -> Trial:
        """A fully diagnosed run that shows the cause. Raises VlmdiffError if not even the original does."""
        seconds = self._pool.config.diagnosis.seconds
        try:
            async with work_timeout(_BUDGETS_IN_ALL * seconds):
                await self._search(seconds)
        except (TimeoutError, EngineError) as error:
            self._complete = False
            if self._confirmed is None and isinstance(error, EngineError):
                raise
            if self._confirmed is None:
                raise EngineError(
                    say(
                        "The reduction ran out of time before a case was confirmed. Check that the engines "
                        "answer, or raise diagnosis.seconds."
                    )
                ) from None
        if self._confirmed is None:
            raise InputError(
                say(
                    "The fault did not reproduce: {column} was sent the same request again, and {cause} did "
                    "not show. It may come and go, or have been fixed.",
                    column=self._target.column,
                    cause=self._target.finding.cause,
                )
            )
        return await asyncio.to_thread(self._described, self._confirmed)

    async def _search(self, seconds: float) -> None:
        start = edits.starting_point(self._run, self._target.column)
        screen = await self._cheapest_screen(start)
        if screen is None:
            return
        self._screen = screen
        shrinker = Shrinker(start, self._blobs, self._try, self._pool.config.limits)
        await self._shrink(shrinker, seconds)
        if screen is self._in_full or await self._confirm(shrinker.best):
            return
        # The cheap trials followed another cause from some point on. Find it, and go on from there in full.
        good, bad = -1, len(shrinker.accepted) - 1
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if await self._confirm(shrinker.accepted[middle]) else (good, middle)
        if good >= 0:
            del shrinker.accepted[good + 1 :]
            self._screen = self._in_full
            await self._shrink(shrinker, seconds)

    async def _cheapest_screen(self, request: Request) -> _Screen | None:
        """A server that hides its inputs shows its cause only in full, so a mismatch stands in for it."""
        self._tell(say("Checking that the fault reproduces"))
        target, trial = self._target, await self._answered(request)
        diagnosed: dict[Depth, Trial] = {}
        for screen in (
            _Screen("static", target.shows),
            _Screen("replay", target.shows),
            _Screen("static", target.shows_cause),
            _Screen("replay", target.mismatches),
            self._in_full,
        ):
            if screen.depth not in diagnosed:
                diagnosed[screen.depth] = await trial.diagnosed(self._pool, screen.depth)
            if self._passes(diagnosed[screen.depth], screen):
                return screen
        return None

    async def _shrink(self, shrinker: Shrinker, seconds: float) -> None:
        try:
            async with work_timeout(seconds):
                await shrinker.shrink()
        except (TimeoutError, _OutOfTrialsError):
            self._complete = False

    async def _try(self, request: Request) -> bool:
        if request in self._rejected:
            return False
        most = self._pool.config.diagnosis.experiments
        if self._trials >= most:
            raise _OutOfTrialsError
        self._trials += 1
        self._tell(
            say(
                "Trial {number} of at most {most}: {size}",
                number=self._trials,
                most=most,
                size=describe_size(size_of(request)),
            )
        )
        try:
            return await self._test(request, self._screen)
        except EngineError:  # An engine may refuse this one request, and still answer the next.
            self._complete = False
            self._rejected.append(request)
            return False

    async def _confirm(self, request: Request) -> bool:
        self._tell(
            say("Confirming the cause with a full diagnosis: {size}", size=describe_size(size_of(request)))
        )
        return await self._test(request, self._in_full)

    async def _test(self, request: Request, screen: _Screen) -> bool:
        trial = await (await self._answered(request)).diagnosed(self._pool, screen.depth)
        if not (passed := self._passes(trial, screen)):
            self._rejected.append(request)
        return passed

    def _passes(self, trial: Trial, screen: _Screen) -> bool:
        passed = screen.passes(trial.run)
        if passed and screen is self._in_full:
            self._confirmed = trial
        return passed

    async def _answered(self, request: Request) -> Trial:
        return await under_its_condition(request, self._run, self._blobs, self._pool, self._target)

    def _described(self, trial: Trial) -> Trial:
        reduced = Reduced(
            backend=self._target.column,
            cause=self._target.finding.cause,
            left=leftovers(self._run, trial.run, trial.blobs),
            before=size_of(self._run.request),
            after=size_of(trial.run.request),
            trials=self._trials,
            complete=self._complete,
        )
        blobs = {name: trial.blobs[name] for name in trial.run.blob_names()}
        return Trial(trial.run.replace(reduced=reduced), blobs)
