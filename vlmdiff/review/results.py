"""What a queue's votes add up to."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vlmdiff.auth.accounts import is_named
from vlmdiff.review.decisions import outcome_of
from vlmdiff.review.queues import Queue, RunVotes
from vlmdiff.review.votes import Flaw, Outcome


@dataclass(frozen=True)
class Person:
    name: str
    voted: int
    skipped: int


@dataclass(frozen=True)
class WinRate:
    """Counted in runs, not votes: two votes on one run are not independent evidence."""

    backend: str
    won: int
    decided: int
    """Runs that it answered and that have a winner."""
    interval: tuple[float, float] | None
    """Wilson's, at 95%."""
    flaws: Counter[Flaw]


@dataclass(frozen=True)
class Results:
    people: tuple[Person, ...]
    win_rates: tuple[WinRate, ...]
    endings: Counter[str]
    """Runs by how they ended: winner, tie, all_bad, split, or accepted (their only answer)."""
    alpha: float | None
    compared: int
    """Runs with two votes or more, on which alpha rests."""
    disputed: tuple[RunVotes, ...]


def results(queue: Queue, runs: Sequence[RunVotes]) -> Results:
    outcomes = [[vote.outcome for vote in run.votes if vote.outcome] for run in runs]
    repeated = [votes for votes in outcomes if len(votes) > 1]
    return Results(
        people=_people(queue, runs),
        win_rates=_win_rates(runs),
        endings=Counter(
            _run_outcome(run) for run, votes in zip(runs, outcomes, strict=True) if votes or _is_settled(run)
        ),
        alpha=_alpha(repeated),
        compared=len(repeated),
        disputed=tuple(run for run in runs if run.disputed),
    )


def questions_about(queue: Queue, run: RunVotes) -> list[Literal["disputed", "skipped", "corrected"]]:
    """What a lead has yet to decide."""
    cast = sum(vote.outcome is not None for vote in run.votes)
    questions: list[Literal["disputed", "skipped", "corrected"]] = []
    if not _is_settled(run) and run.disputed:
        questions.append("disputed")
    if not _is_settled(run) and cast < min(queue.reviews, len(run.votes)):
        questions.append("skipped")
    seen = run.decision.correction_at if run.decision and run.decision.correction is not None else None
    if any(vote.correction.strip() and not (seen and vote.at <= seen) for vote in run.votes):
        questions.append("corrected")
    return questions


def for_the_lead(
    queue: Queue, runs: Sequence[RunVotes], after: str = "", waits: bool = True
) -> list[RunVotes]:
    """Those that wait for a decision, and then those that have a note or a decision.

    The list goes on `after` a run in the part where it was seen, since a decision moves it to the other.
    """
    later = runs[next((at for at, run in enumerate(runs, 1) if run.run_id == after), 0) :]
    waiting = [run for run in later if waits and questions_about(queue, run)]
    noted = (r for r in (runs if waits else later) if r.decision or any(v.note.strip() for v in r.votes))
    return waiting + [run for run in noted if not questions_about(queue, run)]


def _is_settled(run: RunVotes) -> bool:
    return bool(run.decision and run.decision.choice)


def _people(queue: Queue, runs: Sequence[RunVotes]) -> tuple[Person, ...]:
    counts = Counter((vote.reviewer, vote.choice == "skip") for run in runs for vote in run.votes)
    active = {name for name, _ in counts}
    awaited = {typed for typed in queue.reviewers if not any(is_named(name, typed) for name in active)}
    names = sorted(active | awaited)
    return tuple(Person(name, counts[name, False], counts[name, True]) for name in names)


def _run_outcome(run: RunVotes) -> str:
    outcome = outcome_of(run.votes, [run.decision])
    if isinstance(outcome, frozenset):
        return "winner" if len(run.shown) > 1 else "accepted"
    return outcome or "split"


def _win_rates(runs: Sequence[RunVotes]) -> tuple[WinRate, ...]:
    won, decided = Counter[str](), Counter[str]()
    flaws: dict[str, Counter[Flaw]] = defaultdict(Counter)
    for run in runs:
        for vote in run.votes:
            for place, columns in enumerate(vote.shown):
                for column in columns:
                    flaws[column].update(set(vote.flaws.get(place, ())))
        if _run_outcome(run) == "winner":
            won.update(outcome_of(run.votes, [run.decision]))
            decided.update(column for columns in run.shown for column in columns)
    return tuple(
        WinRate(name, won[name], decided[name], _wilson(won[name], decided[name]), flaws[name])
        for name in sorted({*flaws, *decided})
    )


def _wilson(won: int, decided: int) -> tuple[float, float] | None:
    if not decided:
        return None
    from scipy.stats import binomtest  # slow to import, and only this page needs it

    low, high = binomtest(won, decided).proportion_ci(0.95, method="wilson")
    return float(low), float(high)


def _alpha(runs: list[list[Outcome]]) -> float | None:
    """None when it is undefined: nobody overlaps, or every vote is the same."""
    categories = list({outcome for votes in runs for outcome in votes})
    if len(categories) < 2:
        return None
    import krippendorff

    counts = [[votes.count(category) for category in categories] for votes in runs]
    return float(krippendorff.alpha(value_counts=counts, level_of_measurement="nominal"))
