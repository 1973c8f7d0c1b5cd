"""Starting a version, asking it until it can be judged, and keeping what it answered."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cache, partial

from vlmdiff.errors import EngineError
from vlmdiff.inputs.images import Blobs
from vlmdiff.regression.asking import Asker, Case
from vlmdiff.regression.aspects import Ruler
from vlmdiff.regression.contrast import Contrast, Reading, differences
from vlmdiff.regression.journal import Journal, Notes
from vlmdiff.regression.judge import Judge, Wanted
from vlmdiff.regression.observations import Diagnosis, Launcher, Observation, Variant, column_name
from vlmdiff.regression.step_runs import StepRuns, diagnosis_of
from vlmdiff.runs.store import Store
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.run import Origin, Result
from vlmdiff.schema.timeline import tag_of

FEWEST_ROUNDS, ROUNDS_OF_AN_END, ROUNDS_FOR_A_RATE = 4, 8, 32
ANSWERS_OF_THE_GOOD_END = 14
"""Enough to rule out a fault of a cache, which shows in every second round, with no second start."""


@dataclass(frozen=True)
class Task:
    cases: Sequence[Case]
    blobs: Blobs
    wanted: Wanted = field(default_factory=Wanted)
    at_once: int = 1
    origin: Origin = field(default_factory=Origin)


class Steps:
    def __init__(
        self,
        task: Task,
        launcher: Launcher,
        journal: Journal,
        store: Store,
        tag: Callable[[str, str], object],
        tell: Callable[[str], None],
    ) -> None:
        notes, pixels = journal.read() or (Notes(id=secrets.token_hex(4)), {})
        self.id, self.case = notes.id, notes.case
        self.seen = {one.variant: one for one in notes.observations}
        self.ends: tuple[Variant, Variant] | None = None
        """The good end and the bad end, once they are known."""
        self.task, self.launcher, self._journal, self._tell = task, launcher, journal, tell
        self._blobs = {**task.blobs, **pixels}
        self._rulers = cache(partial(Ruler, self._blobs))
        self._judge: Judge | None = None
        self.runs = StepRuns(
            store, lambda run_id: tag(run_id, tag_of(self.id)), task.origin, self._blobs, tell
        )

    def judge(self) -> Judge | None:
        """None until both ends have answered."""
        ends = [one for variant in self.ends or () if (one := self.seen.get(variant)) and one.rounds]
        if len(ends) < 2:
            return None
        (good, bad), judge = ends, self._judge
        if not (judge and judge.good is good and judge.bad is bad and self.case in (None, judge.case)):
            cases = range(len(self.task.cases)) if self.case is None else [self.case]
            judges = (Judge(good, bad, case, self._rulers, self.task.wanted) for case in cases)
            self._judge = max(judges, key=Judge.clarity)
        return self._judge

    def followed(self, judge: Judge) -> Contrast | None:
        return judge.followed(list(self.seen.values()))

    def readings(self) -> dict[Variant, Reading]:
        judge = self.judge()
        if not (judge and (contrast := self.followed(judge))):
            return {}
        return {variant: judge.read(contrast, one) for variant, one in self.seen.items()}

    async def visit(self, variant: Variant) -> Observation:
        """A version that has answered often enough is not started again."""
        earlier = self.seen.get(variant)
        if earlier and (earlier.error or not await asyncio.to_thread(self._needs_more, variant)):
            return earlier
        self.seen[variant] = (
            earlier.replace(starts=earlier.starts + 1) if earlier else Observation(variant=variant)
        )
        async with AsyncExitStack() as running:
            try:
                engine = await running.enter_async_context(self.launcher.started(variant))
            except EngineError as error:
                self._update(variant, error=str(error))
            else:
                asker = Asker(engine, self.task.cases, self._blobs, self.task.at_once)
                while await asyncio.to_thread(self._needs_more, variant):
                    rounds = self.seen[variant].rounds
                    more = await asker.rounds(len(rounds), lambda what: self._tell(f"{variant}: {what}"))
                    self._update(variant, rounds=(*rounds, *more))
                if self.judge() is None and not self.seen[variant].spreads:
                    self._tell(f"{variant}: measuring what a harmless change does")
                    self._update(variant, spreads=await asker.spreads())
                await self._log(engine.pool)
        if self.seen[variant].error:
            async with self.launcher.stopped() as pool:
                await self._log(pool)
        # Only now that it has stopped is it certain that the answers were this version's.
        notes = Notes(id=self.id, case=self.case, observations=tuple(self.seen.values()))
        await asyncio.to_thread(self._journal.write, notes, self._blobs)
        return self.seen[variant]

    def _update(self, variant: Variant, **changes: object) -> None:
        self.seen[variant] = self.seen[variant].replace(**changes)

    def _needs_more(self, variant: Variant) -> bool:
        rounds = len(self.seen[variant].rounds)
        if rounds < FEWEST_ROUNDS:
            return True
        judge = self.judge()
        if judge is None:
            return rounds < ROUNDS_OF_AN_END or rounds * len(self.task.cases) < ANSWERS_OF_THE_GOOD_END
        if variant == judge.bad.variant:
            if rounds < ROUNDS_OF_AN_END:
                return True
            return rounds < ROUNDS_FOR_A_RATE and not judge.bad.run_id and self._rate_is_open(judge, rounds)
        return self.readings().get(variant, Reading(None)).skip == "too_few"

    def _rate_is_open(self, judge: Judge, rounds: int) -> bool:
        """A fault that has not shown yet may be intermittent. With many cases it has had many chances."""
        silent = not (judge.contrasts and judge.answers_differ)
        return (silent and rounds * len(self.task.cases) < ROUNDS_FOR_A_RATE) or judge.is_unsteady(judge.bad)

    async def _log(self, pool: BackendPool) -> None:
        """Make the runs that are missing. With several cases, those wait until the ends have chosen one."""
        judge = self.judge()
        if self.case is None and (judge or len(self.task.cases) == 1):
            self.case = judge.case if judge else 0
        for variant, observation in self.seen.items():
            if observation.run_id is None and (self.case is not None or observation.error):
                await self._make_run(variant, pool)

    async def _make_run(self, variant: Variant, pool: BackendPool) -> None:
        observation, judge, reference = self.seen[variant], self.judge(), self.launcher.reference
        case, name = self.task.cases[self.case or 0], column_name(variant)
        if observation.error:
            results = [Result(backend=name, status="error", error=observation.error)]
        elif judge:
            results = [judge.typical(self.followed(judge), observation).result]
        else:
            results = [observation.rounds[0][self.case or 0].result]
        replayed = reference is not None and results[0].has_answer
        if reference and replayed:
            self._tell("Asking the reference")
            results.insert(0, await self.runs.reference_answer(case, pool, reference))
        elif judge and variant != judge.good.variant:
            results.insert(0, judge.typical(None, judge.good).result)
        known = self._diagnosis_of_a_twin(judge, observation) if judge and replayed else None
        run = await self.runs.made(case, results, pool, "full" if replayed and not known else "replay")
        diagnosis = known or (diagnosis_of(run, name in pool.backends) if replayed else None)
        self._update(
            variant, run_id=run.id, passed=run.verdict in ("identical", "noise"), diagnosis=diagnosis
        )

    def _diagnosis_of_a_twin(self, judge: Judge, observation: Observation) -> Diagnosis | None:
        """Experiments are made once for each way of answering, and while that version runs.

        Whichever step turns out to be the first bad one then has its diagnosis, and is not started again.
        """
        contrast = self.followed(judge)
        own = judge.typical(contrast, observation)
        for other in self.seen.values():
            usable = other.diagnosis and (other.diagnosis.live or other.diagnosis.complete)
            if usable and not differences(judge.ruler, own, judge.typical(contrast, other)):
                return other.diagnosis if other.variant != judge.good.variant or contrast else None
        return None
