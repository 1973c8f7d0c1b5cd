"""Two batches over the same cases: before and after."""

from collections import Counter

from vlmdiff.batches.reports.causes import RankedCause
from vlmdiff.batches.reports.intervals import Estimate, paired_difference, paired_test
from vlmdiff.batches.reports.summary import Accuracy, EngineSummary, Summary
from vlmdiff.batches.results import Outcome
from vlmdiff.batches.scoring import Match
from vlmdiff.batches.store import BatchQueries, Change, OutcomeTransition
from vlmdiff.errors import InputError
from vlmdiff.values import Value

CHANGES_SHOWN = 50
SEVERITY: dict[Outcome, int] = {
    "answered": 0,
    "identical": 0,
    "noise": 0,
    "inconclusive": 1,
    "mismatch": 2,
    "error": 3,
}


class EngineComparison(Value):
    """Counted over the cases that both batches have. Latency is of each whole batch."""

    backend: str
    cases: int
    better: int
    worse: int
    answers_changed: int
    before: EngineSummary
    after: EngineSummary
    gained: int = 0
    lost: int = 0
    """Cases whose answer was credited before, and is not now."""
    accuracy_change: Estimate | None = None
    p_value: float | None = None
    """Of McNemar's exact test. Both are None when no case has an expected answer."""

    @property
    def accuracy_said(self) -> str:
        if not (change := self.accuracy_change):
            return ""
        ends = f"{100 * (change.low or 0):+.1f} to {100 * (change.high or 0):+.1f}"
        return (
            f"Cases gained: {self.gained:,}; lost: {self.lost:,}. Accuracy moved by "
            f"{100 * change.value:+.1f} points (95% interval {ends}; p = {self.p_value:.2g})."
        )


class CauseComparison(Value):
    cause: RankedCause
    before: int
    after: int


class Comparison(Value):
    before_id: str
    after_id: str
    engines: tuple[EngineComparison, ...]
    causes: tuple[CauseComparison, ...]
    changes: tuple[Change, ...]
    more_changes: bool
    notes: tuple[str, ...]


def compare(before: Summary, after: Summary, queries: BatchQueries, offset: int = 0) -> Comparison:
    ids = before.batch.id, after.batch.id
    earlier = {engine.backend: engine for engine in before.engines}
    pairs = [(earlier[engine.backend], engine) for engine in after.engines if engine.backend in earlier]
    if not pairs:
        raise InputError("The two batches have no backend of the same name, so nothing can be paired.")
    if not (transitions := queries.shifts(*ids)):
        raise InputError("The two batches have no finished case in common.")
    engines = tuple(
        _engine(old, new, [s for s in transitions if s.backend == new.backend]) for old, new in pairs
    )
    changes = queries.changes(*ids, CHANGES_SHOWN + 1, offset)
    return Comparison(
        before_id=ids[0],
        after_id=ids[1],
        engines=engines,
        causes=_causes(before, after, {engine.backend for engine in engines}),
        changes=tuple(changes[:CHANGES_SHOWN]),
        more_changes=len(changes) > CHANGES_SHOWN,
        notes=_notes(before, after, engines[0].cases),
    )


def _engine(before: EngineSummary, after: EngineSummary, moves: list[OutcomeTransition]) -> EngineComparison:
    gained, lost = (sum(s.count for s in moves if s.credit == credit) for credit in (1, -1))
    scored = sum(s.count for s in moves if s.match_before is not None and s.match_after is not None)
    return EngineComparison(
        gained=gained,
        lost=lost,
        accuracy_change=paired_difference(gained, lost, scored) if scored else None,
        p_value=paired_test(gained, lost) if scored else None,
        backend=after.backend,
        cases=sum(transition.count for transition in moves),
        better=sum(s.count for s in moves if _direction(s) > 0),
        worse=sum(s.count for s in moves if _direction(s) < 0),
        answers_changed=sum(transition.count for transition in moves if not transition.same_answer),
        before=_on_shared_cases(before, [(s.before, s.match_before, s.count) for s in moves]),
        after=_on_shared_cases(after, [(s.after, s.match_after, s.count) for s in moves]),
    )


def _direction(move: OutcomeTransition) -> int:
    """A case is worse if its verdict or its answer is, whatever became of the other."""
    steps = (SEVERITY[move.before] - SEVERITY[move.after], move.credit)
    return min(steps) if min(steps) < 0 else max(steps)


def _on_shared_cases(engine: EngineSummary, shared: list[tuple[Outcome, Match | None, int]]) -> EngineSummary:
    outcomes: Counter[Outcome] = Counter()
    matches: Counter[Match] = Counter()
    for outcome, match, count in shared:
        outcomes[outcome] += count
        if match is not None:
            matches[match] += count
    ordered = {outcome: outcomes[outcome] for outcome in SEVERITY if outcome in outcomes}
    return engine.replace(cases=outcomes.total(), outcomes=ordered, accuracy=Accuracy.of(matches), drift={})


def _causes(before: Summary, after: Summary, backends: set[str]) -> tuple[CauseComparison, ...]:
    old, new = ({(c.backend, c.key): c for c in s.causes if c.backend in backends} for s in (before, after))
    was, now = (Counter({key: cause.cases for key, cause in causes.items()}) for causes in (old, new))
    rows = (CauseComparison(cause=c, before=was[key], after=now[key]) for key, c in (old | new).items())
    return tuple(sorted(rows, key=lambda row: -abs(row.after - row.before)))


def _notes(before: Summary, after: Summary, shared: int) -> tuple[str, ...]:
    old, new = before.batch, after.batch
    unpaired = sorted(set(old.plan.backends) ^ set(new.plan.backends))
    notes = {
        f"The batches have {old.cases:,} and {new.cases:,} cases. Verdicts and accuracy are over the "
        f"{shared:,} that both finished; causes and latency are over all.": shared
        < max(old.cases, new.cases),
        f"In only one of the batches: {', '.join(unpaired)}.": bool(unpaired),
        f"The reference changed from {old.reference} to {new.reference}.": old.reference != new.reference,
        "The batches were judged to different depths.": old.plan.depth != new.plan.depth,
    }
    return tuple(note for note, applies in notes.items() if applies)
