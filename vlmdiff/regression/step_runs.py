"""Each step as a run in the log, with its diagnosis and the timeline."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.columns import cases
from vlmdiff.diagnosis.explain.findings import findings
from vlmdiff.diagnosis.explain.timeline import WHY_A_MISMATCH
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.stages import diagnose
from vlmdiff.errors import EngineError, NotFoundError
from vlmdiff.regression.asking import Case, ask
from vlmdiff.regression.aspects import COUNTS
from vlmdiff.regression.observations import Answer, Diagnosis, Started
from vlmdiff.runs.live_run import versions
from vlmdiff.runs.store import Store
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.findings import Depth, Status
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Origin, Result, Run
from vlmdiff.schema.timeline import Aspect, Timeline
from vlmdiff.sentences import say

_KINDS: dict[Aspect, tuple[str, str]] = {
    "image_tokens": ("image_tokens", ""),
    "prompt_tokens": ("text_count", ""),
    "logprobs": ("other_logprobs", "unknown"),
}
"""The kind and name of each difference that two stored answers do not settle by themselves."""
_ACCOUNTED = 0.8
"""The sum of the findings' shares from which they count as all that there is to find."""


class StepRuns:
    def __init__(
        self,
        store: Store,
        tag: Callable[[str], object],
        origin: Origin,
        blobs: dict[str, bytes],
        tell: Callable[[str], None],
    ) -> None:
        """`tag` takes a run's ID."""
        self._store, self._tag, self._origin, self._blobs, self._tell = store, tag, origin, blobs, tell
        self._expected: Result | None = None

    async def reference_answer(self, case: Case, pool: BackendPool, name: str) -> Result:
        """It is asked once, since all steps have the same case."""
        if self._expected is None:
            result = await ask(Started(pool, name), case.request, self._blobs)
            if result.status != "ok":
                raise EngineError(
                    say(
                        "The reference did not answer: {error} With --no-reference, the versions are "
                        "compared with one another alone.",
                        error=result.error,
                    )
                )
            self._expected = result
        return self._expected

    async def made(self, case: Case, results: Sequence[Result], pool: BackendPool, depth: Depth) -> Run:
        """The first of `results` is the run's reference."""
        return await self._stored(await self._diagnosed(case, results, pool, depth))

    async def last(
        self, case: Case, pair: Sequence[Answer], aspect: Aspect, explained: bool, pool: BackendPool
    ) -> Run:
        """Neither version can be asked any more, so what the search measured is added to the diagnosis.

        `explained` says that the reference has named the cause, and a suspicion would then only mislead.
        """
        run = await self._diagnosed(case, [answer.result for answer in pair], pool, "replay")
        run = run.replace(diagnosis=run.diagnosis.replace(depth="full"))  # No experiment is left to make.
        if (kind := _KINDS.get(aspect)) is None:
            return await self._stored(run)
        counts = [count(answer) for answer in pair] if (count := COUNTS.get(aspect)) else []
        status: Status = "suspected" if aspect == "logprobs" else "observed"
        symptom = Symptom(difference(*kind, None, *counts), status=status, relative=True)
        compared, _ = (await cases(run, self._blobs, pool))[-1]
        seen = [one for one in run.findings if one.status != "suspected"]
        measured = [one for one in findings(compared, [symptom]) if one.cause not in {f.cause for f in seen}]
        measured = [one for one in measured if not (explained and one.status == "suspected")]
        judged = run.results[-1].replace(verdict="mismatch", verdict_reason=WHY_A_MISMATCH)
        return await self._stored(
            run.replace(verdict="mismatch", results=(run.results[0], judged), findings=(*measured, *seen))
        )

    async def _diagnosed(self, case: Case, results: Sequence[Result], pool: BackendPool, depth: Depth) -> Run:
        columns = tuple(Column(name=result.backend, backend=result.backend) for result in results)
        run = Run(
            id=secrets.token_hex(8),
            created_at=datetime.now(UTC),
            state="diagnosing",
            origin=self._origin.replace(case_label=case.label),
            request=case.request.replace(columns=columns),
            reference=results[0].backend,
            results=tuple(results),
            versions=versions(),
        )
        async for update in diagnose(run, self._blobs, pool, depth):
            run = update
            self._tell(run.diagnosis.activity or say("{who}: diagnosing", who=results[-1].backend))
        return run.replace(state="done", diagnosis=run.diagnosis.replace(activity=""))

    async def _stored(self, run: Run) -> Run:
        await asyncio.to_thread(self._store.create, run, self._blobs)
        await asyncio.to_thread(self._tag, run.id)
        return run

    def show(self, timeline: Timeline) -> None:
        """Give every run of the bisect the whole timeline, so that any of them shows it. It blocks."""
        for run_id in filter(None, (*(step.run_id for step in timeline.steps), timeline.run_id)):
            with suppress(NotFoundError):  # someone has deleted it
                run = self._store.get(run_id)
                if run.state == "done":
                    self._store.save(run.replace(timeline=timeline), {})


def diagnosis_of(run: Run, live: bool) -> Diagnosis:
    """Of the run's last column."""
    result = run.results[-1]
    found = tuple(one.replace(experiments=()) for one in run.findings if one.backend == result.backend)
    passed = result.verdict in ("identical", "noise")
    causes = [one for one in found if not one.harmless]
    proven = bool(found) and all(one.status == "proven" for one in causes) and not run.diagnosis.note
    shares = [one.share for one in causes if one.share is not None]
    return Diagnosis(
        passed=passed,
        findings=found,
        complete=passed or (proven and (not shares or sum(shares) >= _ACCOUNTED)),
        live=live,
        drift=result.drift.mean if result.drift else 0,
        floor=result.drift.floor if result.drift else None,
    )
