"""What a backend loses against the reference over a batch, as a quantised one does."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from vlmdiff.batches.reports import intervals
from vlmdiff.batches.reports.intervals import Estimate
from vlmdiff.batches.scoring import Match
from vlmdiff.batches.store import BatchQueries, CaseCost, CaseFilter
from vlmdiff.sentences import joined, say
from vlmdiff.values import Said, Value

Measure = Literal["top_agreement", "kl", "changed", "exact_drop", "contains_drop"]
TITLES: dict[Measure, str] = {
    "top_agreement": say("Top-token agreement"),
    "kl": say("KL for each token"),
    "changed": say("Changed answers"),
    "exact_drop": say("Accuracy lost (exact)"),
    "contains_drop": say("Accuracy lost (contains)"),
}
_NEEDS_LOGPROBS = say("its logprobs, and a transformers reference to replay them")
NEEDS: dict[Measure, str] = {
    "top_agreement": _NEEDS_LOGPROBS,
    "kl": _NEEDS_LOGPROBS,
    "changed": say("greedy cases that both answered"),
    "exact_drop": say("cases with an expected answer"),
    "contains_drop": say("cases with an expected answer"),
}
_WORST_SHOWN = 5


class WorstCase(Value):
    label: Said
    run_id: str
    kl: float | None
    top_agreement: float | None
    changed: bool | None
    lost: bool
    """The reference's answer matched the expected one better."""

    @property
    def said(self) -> str:
        words = (
            self.kl is not None and f"KL {written('kl', self.kl)}",
            self.top_agreement is not None
            and say("agreement {agreement}", agreement=written("top_agreement", self.top_agreement)),
            {True: say("another answer"), False: say("the same answer"), None: ""}[self.changed],
            self.lost and say("no longer right"),
        )
        return joined((word for word in words if word), ", ")


class Line(NamedTuple):
    measure: Measure
    title: str
    value: str
    interval: str
    cases: int


class Cost(Value):
    """A figure is None when no case gave it."""

    top_agreement: Estimate | None
    kl: Estimate | None
    changed: Estimate | None
    exact_drop: Estimate | None
    contains_drop: Estimate | None
    """The reference's accuracy less this backend's, on the same cases."""
    tokens: int
    worst: tuple[WorstCase, ...]

    def lines(self) -> Iterator[Line]:
        for measure, title in TITLES.items():
            if found := getattr(self, measure):
                yield Line(measure, title, written(measure, found.value), span(measure, found), found.cases)

    def notes(self) -> Iterator[str]:
        if self.kl:
            yield say(
                "Over {tokens:,} tokens. KL is in nats, and is a lower bound from the top logprobs.",
                tokens=self.tokens,
            )
        else:
            yield say("Top-token agreement and KL need {needs}.", needs=NEEDS["kl"])
        if not self.changed:
            yield say("Changed answers need {needs}.", needs=NEEDS["changed"])
        if self.contains_drop and (unread := self.contains_drop.unread):
            yield say(
                "The interval of accuracy allows for {unread:,} case(s) with an unread reply.", unread=unread
            )
        if not self.exact_drop:
            yield say("Accuracy needs {needs}.", needs=NEEDS["exact_drop"])


def written(measure: Measure, value: float) -> str:
    if measure == "kl":
        return f"{value:#.2g}".rstrip(".") if value else "0"
    nearly_all_or_none = 0 < min(abs(value), 1 - value) < 0.001
    return f"{100 * value:.{3 if nearly_all_or_none else 1}f}%".replace(".0%", "%")


def span(measure: Measure, found: Estimate) -> str:
    if found.low is None or found.high is None:
        return say("needs {cases} cases", cases=intervals.FEWEST_CASES)
    return say("{low} to {high}", low=written(measure, found.low), high=written(measure, found.high))


def cost_of(batch_id: str, backend: str, queries: BatchQueries) -> Cost:
    cases = queries.costs(batch_id, backend)
    replayed = [(c.tokens, c.top_agreement, c.kl) for c in cases if c.tokens]
    tokens, agreements, divergences = zip(*replayed, strict=True) if replayed else ((), (), ())
    changed = [case.changed for case in cases if case.changed is not None]
    return Cost(
        top_agreement=intervals.share_of_tokens(agreements, tokens) if tokens else None,
        kl=intervals.mean_per_token(divergences, tokens) if tokens else None,
        changed=intervals.share_of_cases(sum(changed), len(changed)) if changed else None,
        exact_drop=_drop(cases, Match.EXACT),
        contains_drop=_drop(cases, Match.CONTAINS),
        tokens=sum(tokens),
        worst=tuple(_worst(batch_id, backend, queries)),
    )


def _drop(cases: Sequence[CaseCost], right: Match) -> Estimate | None:
    """An unread reply could be right or wrong, but the same reply from both is the same for both."""

    def drops(reference_unread: bool, own_unread: bool) -> list[int]:
        return [
            (reference_unread if theirs == Match.UNREAD else theirs >= right)
            - (own_unread if own == Match.UNREAD else own >= right)
            if changed is not False or own != theirs
            else 0
            for theirs, own, changed in scored
        ]

    scored = [
        (c.reference_match, c.match, c.changed)
        for c in cases
        if c.match is not None and c.reference_match is not None
    ]
    if not scored:
        return None
    best, worst = drops(False, True), drops(True, False)
    known = [low if low == high else 0 for low, high in zip(best, worst, strict=True)]
    found, least, most = (
        intervals.paired_difference(d.count(1), d.count(-1), len(d)) for d in (known, best, worst)
    )
    if not (unread := sum(low != high for low, high in zip(best, worst, strict=True))):
        return found
    return found.replace(low=least.low, high=most.high, unread=unread, least=least.value, most=most.value)


def _worst(batch_id: str, backend: str, queries: BatchQueries) -> Iterator[WorstCase]:
    for row in queries.cases(batch_id, CaseFilter(backend=backend, worst_first=True), _WORST_SHOWN):
        own = next((result for result in row.results if result.backend == backend), None)
        if own and row.run_id:
            figures = own.model_dump(include={"kl", "top_agreement", "changed"})
            yield WorstCase(label=row.label, run_id=row.run_id, lost=own.lost, **figures)
