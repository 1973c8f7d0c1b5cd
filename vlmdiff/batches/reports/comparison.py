"""Two batches over the same cases: before and after."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import Field

from vlmdiff.batches.reports.causes import RankedCause
from vlmdiff.batches.reports.intervals import Estimate, paired_difference, paired_test
from vlmdiff.batches.reports.pairs import SEVERITY, LeftOut, Pair, pair_up
from vlmdiff.batches.reports.summary import Accuracy, EngineSummary, Summary
from vlmdiff.batches.results import Outcome
from vlmdiff.batches.scoring import Match
from vlmdiff.batches.store import BatchQueries, Latency, Side
from vlmdiff.errors import InputError
from vlmdiff.sentences import Sentence, say
from vlmdiff.values import Said, Value

CHANGES_SHOWN = 50


class EngineComparison(Value):
    """Verdicts are over the cases that both batches have. Accuracy and latency leave out `left_out`."""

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
    """Of McNemar's exact test. Both are None when no case was scored in both batches."""
    left_out: dict[LeftOut, int] = {}

    @property
    def accuracy_said(self) -> str:
        if not (change := self.accuracy_change):
            return ""
        ends = say("{low:+.1f} to {high:+.1f}", low=100 * (change.low or 0), high=100 * (change.high or 0))
        return say(
            "Cases gained: {gained:,}; lost: {lost:,}. Accuracy moved by {points:+.1f} points (95% interval "
            "{ends}; p = {p_value:.2g}).",
            gained=self.gained,
            lost=self.lost,
            points=100 * change.value,
            ends=ends,
            p_value=self.p_value,
        )

    @property
    def coverage(self) -> list[Sentence]:
        """What the accuracy is over, and what it leaves out."""
        if not self.left_out:
            return []
        count = Counter(self.left_out)
        reasons = {
            "failed_after": say("{count:,} failed with an error after.", count=count["failed_after"]),
            "failed_before": say("{count:,} failed with an error before.", count=count["failed_before"]),
            "expected_changed": say(
                "For {count:,} the expected answer changed.", count=count["expected_changed"]
            ),
            "unread": say("In {count:,} a reply is unread.", count=count["unread"]),
            "scored_differently": say(
                "In {count:,} the same reply has another score. Score both batches again.",
                count=count["scored_differently"],
            ),
        }
        head = say(
            "Accuracy and latency leave out {count:,} of the {cases:,} paired cases.",
            count=count.total(),
            cases=self.cases,
        )
        return [head, *(sentence for why, sentence in reasons.items() if why in count)]


class CauseComparison(Value):
    cause: RankedCause
    before: int
    after: int


class Change(Value):
    label: Said
    backend: str
    before: Outcome
    after: Outcome
    same_answer: bool
    run_before: str
    run_after: str
    match_before: Match | None
    match_after: Match | None
    credit: int = Field(exclude=True)
    question: str
    images: tuple[str, ...]
    answer_before: str
    answer_after: str
    expected_before: tuple[str, ...]
    expected_after: tuple[str, ...]


class Comparison(Value):
    before_id: str
    after_id: str
    engines: tuple[EngineComparison, ...]
    causes: tuple[CauseComparison, ...]
    changes: tuple[Change, ...]
    more_changes: bool
    notes: tuple[Said, ...]


def compare(before: Summary, after: Summary, queries: BatchQueries, offset: int = 0) -> Comparison:
    ids = before.batch.id, after.batch.id
    earlier = {engine.backend: engine for engine in before.engines}
    if not (shared := [engine for engine in after.engines if engine.backend in earlier]):
        raise InputError(say("The two batches have no backend of the same name, so nothing can be paired."))
    pairs = {
        one.backend: pair_up(one.backend, *(queries.sides(id_, one.backend) for id_ in ids)) for one in shared
    }
    if not any(pairs.values()):
        raise InputError(say("The two batches have no finished case in common."))
    engines = tuple(_engine(earlier[one.backend], one, pairs[one.backend]) for one in shared)
    changed = [pair for some in pairs.values() for pair in some if pair.has_changed]
    changed.sort(key=lambda pair: (pair.direction >= 0, pair.direction == 0, pair.after.case, pair.backend))
    return Comparison(
        before_id=ids[0],
        after_id=ids[1],
        engines=engines,
        causes=_causes(before, after, pairs),
        changes=tuple(_changes(changed[offset : offset + CHANGES_SHOWN], ids, queries)),
        more_changes=len(changed) > offset + CHANGES_SHOWN,
        notes=_notes(before, after, engines[0].cases),
    )


def _engine(before: EngineSummary, after: EngineSummary, pairs: list[Pair]) -> EngineComparison:
    credits = Counter(pair.credit for pair in pairs if pair.is_scored)
    gained, lost, scored = credits[1], credits[-1], credits.total()
    directions = [pair.direction for pair in pairs]
    kept = [pair for pair in pairs if not pair.left_out]
    return EngineComparison(
        gained=gained,
        lost=lost,
        accuracy_change=paired_difference(gained, lost, scored) if scored else None,
        p_value=paired_test(gained, lost) if scored else None,
        left_out=Counter(why for pair in pairs if (why := pair.left_out)),
        backend=after.backend,
        cases=len(pairs),
        better=sum(direction > 0 for direction in directions),
        worse=sum(direction < 0 for direction in directions),
        answers_changed=sum(not pair.same_answer and not pair.failed for pair in pairs),
        before=_over(before, [pair.before for pair in pairs], [pair.before for pair in kept]),
        after=_over(after, [pair.after for pair in pairs], [pair.after for pair in kept]),
    )


def _over(engine: EngineSummary, paired: list[Side], kept: list[Side]) -> EngineSummary:
    """Without any figure that is over the whole batch."""
    outcomes = Counter(side.outcome for side in paired)
    return EngineSummary(
        backend=engine.backend,
        engines=engine.engines,
        cases=len(paired),
        outcomes={outcome: outcomes[outcome] for outcome in SEVERITY if outcome in outcomes},
        accuracy=Accuracy.of(Counter(side.match for side in kept if side.match is not None)),
        latency=_latency(kept),
        drift={},
        errors=engine.errors,
    )


def _latency(sides: list[Side]) -> Latency | None:
    def by_rank(values: Sequence[float | None], share: int) -> float | None:
        known = sorted(value for value in values if value is not None)
        return known[-(-len(known) * share // 100) - 1] if known else None

    median, p95 = (by_rank([side.seconds for side in sides], share) for share in (50, 95))
    if median is None or p95 is None:
        return None
    return Latency(median=median, p95=p95, first_token=by_rank([side.first_token for side in sides], 50))


def _changes(pairs: list[Pair], ids: tuple[str, str], queries: BatchQueries) -> Iterator[Change]:
    earlier = queries.contents(ids[0], [pair.before.case for pair in pairs])
    later = queries.contents(ids[1], [pair.after.case for pair in pairs])
    for pair in pairs:
        if (was := earlier.get(pair.before.case)) and (now := later.get(pair.after.case)):
            yield Change(
                label=pair.after.label,
                backend=pair.backend,
                before=pair.before.outcome,
                after=pair.after.outcome,
                same_answer=pair.same_answer,
                run_before=pair.before.run_id,
                run_after=pair.after.run_id,
                match_before=pair.before.match,
                match_after=pair.after.match,
                credit=pair.credit,
                question=now.question,
                images=now.images,
                answer_before=was.answers[pair.backend],
                answer_after=now.answers[pair.backend],
                expected_before=was.expected,
                expected_after=now.expected,
            )


def _causes(before: Summary, after: Summary, pairs: dict[str, list[Pair]]) -> tuple[CauseComparison, ...]:
    def counted(summary: Summary, sides: Iterator[tuple[str, Side]]) -> Counter[tuple[str, str]]:
        kinds = Counter((backend, side.group, side.kind) for backend, side in sides)
        return Counter(
            {
                (c.backend, c.key): sum(kinds[c.backend, *kind] for kind in set(c.kinds))
                for c in summary.causes
            }
        )

    # A case that failed shows no cause, and would look cured.
    every = [pair for some in pairs.values() for pair in some if not pair.failed]
    was = counted(before, ((pair.backend, pair.before) for pair in every))
    now = counted(after, ((pair.backend, pair.after) for pair in every))
    causes = {(cause.backend, cause.key): cause for cause in (*before.causes, *after.causes)}
    rows = (CauseComparison(cause=causes[key], before=was[key], after=now[key]) for key in was + now)
    return tuple(sorted(rows, key=lambda row: -abs(row.after - row.before)))


def _notes(before: Summary, after: Summary, shared: int) -> tuple[str, ...]:
    old, new = before.batch, after.batch
    unpaired = sorted(set(old.plan.backends) ^ set(new.plan.backends))
    rules = [
        {
            (by.name, by.tolerance)
            for engine in summary.engines
            for by in engine.scored_by
            if by.scorer == "rules"
        }
        for summary in (before, after)
    ]
    notes = {
        say(
            "The batches have {cases:,} and {new_cases:,} cases. Every figure is over the {shared:,} that "
            "both finished.",
            cases=old.cases,
            new_cases=new.cases,
            shared=shared,
        ): shared < max(old.cases, new.cases),
        say("In only one of the batches: {unpaired}.", unpaired=", ".join(unpaired)): bool(unpaired),
        say("The reference changed from {old} to {new}.", old=old.reference, new=new.reference): old.reference
        != new.reference,
        say("The batches were judged to different depths."): old.plan.depth != new.plan.depth,
        say("The batches were scored by different rules. Score both again."): all(rules)
        and rules[0] != rules[1],
    }
    return tuple(note for note, applies in notes.items() if applies)
