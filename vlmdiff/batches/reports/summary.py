"""What a batch found."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vlmdiff.batches.batch import Batch
from vlmdiff.batches.reports.causes import RankedCause, rank_causes
from vlmdiff.batches.reports.cost import Cost, cost_of
from vlmdiff.batches.reports.tolerances import AS_OUTCOME, Judged, Tolerances
from vlmdiff.batches.results import OUTCOMES, Outcome
from vlmdiff.batches.scores import ScoredBy
from vlmdiff.batches.scoring import Match, Rule
from vlmdiff.batches.store import BatchQueries, CaseFilter, CaseRow, Latency, ResultCount
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

BAD_ROWS_SHOWN = 20


class Accuracy(Value):
    cases: int
    """How many cases have an expected answer and were answered."""
    exact: int
    contains: int
    """Includes the exact ones."""
    unread: int = 0
    """Replies whose answer could not be told. They are in `cases`, and not in `contains`."""

    @property
    def wrong(self) -> int:
        return self.cases - self.contains - self.unread

    @classmethod
    def of(cls, matches: Mapping[Match, int]) -> "Accuracy | None":
        exact = matches.get(Match.EXACT, 0)
        contains = exact + matches.get(Match.CONTAINS, 0)
        cases, unread = sum(matches.values()), matches.get(Match.UNREAD, 0)
        return cls(cases=cases, exact=exact, contains=contains, unread=unread) if cases else None


class EngineSummary(Value):
    backend: str
    engines: tuple[str, ...]
    cases: int
    outcomes: dict[Outcome, int]
    accuracy: Accuracy | None
    latency: Latency | None
    drift: dict[int, dict[Outcome, int]]
    errors: dict[Said, int]
    bits: int | None = when_used(None)
    only_quantised: int = when_used(0)
    """How many cases are inconclusive for the declared quantisation alone."""
    cost: Cost | None = when_used(None)
    """For a quantised backend, and for any that tolerances apply to."""
    rules: dict[Rule, int] = when_used({})
    """How many answers each rule scored."""
    anls: float | None = when_used(None)
    scored_by: tuple[ScoredBy, ...] = when_used(())
    accuracy_by: dict[str, dict[str, Accuracy]] = when_used({})
    """By each of the file's other columns, such as the category, and then by its value."""


class Summary(Value):
    batch: Batch
    verdict: Outcome
    outcomes: dict[Outcome, int]
    """Counts of whole runs."""
    deleted: int
    """Cases whose run has since been deleted."""
    engines: tuple[EngineSummary, ...]
    causes: tuple[RankedCause, ...]
    bad_rows: tuple[CaseRow, ...]
    """The first few."""
    tolerances: tuple[Judged, ...] = when_used(())

    @property
    def categories(self) -> dict[str, list[str]]:
        """The columns that accuracy is given by, with their values. One value alone would say nothing new."""
        found: dict[str, set[str]] = defaultdict(set)
        for engine in self.engines:
            for column, by_value in engine.accuracy_by.items():
                found[column] |= by_value.keys()
        return {column: sorted(values) for column, values in found.items() if len(values) > 1}

    @property
    def caveats(self) -> list[str]:
        mixed = (engine for engine in self.engines if len(engine.engines) > 1)
        caveats: list[str] = [
            say("{backend} changed during the batch: {names}.", backend=e.backend, names=", ".join(e.engines))
            for e in mixed
        ]
        caveats += [
            say(
                "The cost of {backend} is not that of quantisation alone: {faulty:,} case(s) are a mismatch.",
                backend=e.backend,
                faulty=faulty,
            )
            for e in self.engines
            if e.bits and (faulty := e.outcomes.get("mismatch"))
        ]
        if self.deleted:
            caveats.append(
                say(
                    "The runs of {deleted:,} case(s) were deleted, and no longer count.", deleted=self.deleted
                )
            )
        if len(self.engines) == 1:
            caveats.append(say("With one backend there is nothing to compare its answers with."))
        return caveats


def share(part: int, whole: int) -> str:
    """A percentage that is never rounded to 100% or 0%."""
    if 0 < part < whole:
        return f"{min(max(100 * part / whole, 0.1), 99.9):.1f}%".replace(".0%", "%")
    return "100%" if part else "0%"


def summarise(batch: Batch, queries: BatchQueries, tolerances: Tolerances | None = None) -> Summary:
    tolerances = tolerances or Tolerances()
    tallies, outcomes = queries.tallies(batch.id), _in_order(queries.overall(batch.id))
    deleted = max(batch.finished - sum(outcomes.values()), 0)
    engines = tuple(_engine(batch, name, tallies, queries, tolerances) for name in batch.plan.backends)
    if any(engine.accuracy for engine in engines):
        by_backend = _accuracy_by_column(batch.id, queries)
        engines = tuple(engine.replace(accuracy_by=by_backend.get(engine.backend, {})) for engine in engines)
    judged = tuple(one for e in engines if e.cost for one in tolerances.judge(e.backend, e.cost))
    counted = _under_tolerances(outcomes, engines, judged) if judged else list(outcomes)
    return Summary(
        batch=batch,
        verdict=_verdict(batch, counted, deleted),
        outcomes=outcomes,
        deleted=deleted,
        engines=engines,
        causes=tuple(rank_causes(tallies)),
        bad_rows=tuple(queries.cases(batch.id, CaseFilter(bad_rows=True), BAD_ROWS_SHOWN)),
        tolerances=judged,
    )


def _accuracy_by_column(batch_id: str, queries: BatchQueries) -> dict[str, dict[str, dict[str, Accuracy]]]:
    found: dict[str, dict[str, dict[str, Accuracy]]] = defaultdict(dict)
    for column in queries.categories(batch_id):
        matches: dict[tuple[str, str], dict[Match, int]] = defaultdict(dict)
        for backend, value, match, count in sorted(queries.matches_by(batch_id, column)):
            matches[backend, value][match] = count
        for (backend, value), counts in matches.items():
            if accuracy := Accuracy.of(counts):
                found[backend].setdefault(column, {})[value] = accuracy
    return found


def _under_tolerances(
    outcomes: dict[Outcome, int], engines: Sequence[EngineSummary], judged: Sequence[Judged]
) -> list[Outcome]:
    """Where only quantisation leaves cases in doubt, the tolerances decide. They never excuse a mismatch."""
    excused = [engine.only_quantised for engine in engines]
    settled = any(excused) and excused == [engine.outcomes.get("inconclusive", 0) for engine in engines]
    kept = [outcome for outcome in outcomes if not (settled and outcome == "inconclusive")]
    broken = [AS_OUTCOME[one.state] for one in judged if settled or one.state != "within"]
    return [*kept, *broken]


def _verdict(batch: Batch, outcomes: list[Outcome], deleted: int) -> Outcome:
    """A gate must not pass on cases that it did not see."""
    if batch.bad_rows or batch.state in ("cancelled", "stopped", "failed"):
        return "error"
    unseen: list[Outcome] = ["inconclusive"] if deleted or batch.finished < batch.cases else []
    return max([*outcomes, *unseen], key=OUTCOMES.index, default="inconclusive")


def _engine(
    batch: Batch, backend: str, tallies: list[ResultCount], queries: BatchQueries, tolerances: Tolerances
) -> EngineSummary:
    outcomes: Counter[Outcome] = Counter()
    for counted in tallies:
        outcomes[counted.outcome] += counted.count * (counted.backend == backend)
    figures = queries.figures(batch.id, backend)
    costed = backend != batch.reference and (figures.bits or tolerances.limits)
    return EngineSummary(
        backend=backend,
        cases=outcomes.total(),
        outcomes=_in_order(outcomes),
        accuracy=Accuracy.of(figures.matches),
        cost=cost_of(batch.id, backend, queries) if costed else None,
        **figures.model_dump(exclude={"matches"}),
    )


def _in_order(counts: dict[Outcome, int]) -> dict[Outcome, int]:
    return {outcome: counts[outcome] for outcome in OUTCOMES if counts.get(outcome)}


def every_case(batch_id: str, queries: BatchQueries) -> Iterator[CaseRow]:
    last = -1
    while rows := queries.cases_after(batch_id, last, 500):
        yield from rows
        last = rows[-1].case
