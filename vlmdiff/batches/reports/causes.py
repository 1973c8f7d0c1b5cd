"""Ranking causes, when only a few cases of each group have had the experiments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from vlmdiff.batches.results import CaseFinding
from vlmdiff.batches.store import Tally
from vlmdiff.schema.findings import Cause, Status
from vlmdiff.values import Value

_STRENGTH: tuple[Status, ...] = ("suspected", "observed", "proven")


class RankedCause(Value):
    backend: str
    key: str
    cause: Cause
    status: Status
    """The strongest that any of its cases reached."""
    summary: str
    fix: str
    cases: int
    proven: int
    observed: int
    inferred: int
    """Of `cases`, those counted only because every diagnosed case of their group had this cause."""
    run_id: str
    """A run that shows it at `status`."""
    kinds: tuple[tuple[str, str], ...] = Field(default=(), exclude=True)

    @property
    def basis(self) -> str:
        counts = {
            "proven": self.proven,
            "observed": self.observed,
            "suspected": self.cases - self.proven - self.observed - self.inferred,
            "inferred from like cases": self.inferred,
        }
        return ", ".join(f"{count:,} {how}" for how, count in counts.items() if count)


class _Share(NamedTuple):
    tally: Tally
    blame: CaseFinding
    shown_by: Tally


def by_group(tallies: Sequence[Tally]) -> dict[tuple[str, str], list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[tally.backend, tally.group].append(tally)
    return groups


def rank_causes(tallies: Sequence[Tally]) -> list[RankedCause]:
    shares = defaultdict(list)
    for group in by_group(tallies).values():
        for share in _shares(group):
            shares[share.tally.backend, share.blame.key].append(share)
    return sorted(map(_ranked, shares.values()), key=lambda c: (-c.cases, c.backend, c.summary))


def _shares(group: list[Tally]) -> Iterator[_Share]:
    diagnosed = [tally for tally in group if tally.diagnosed]
    agreed = len({frozenset(_keyed(tally)) for tally in diagnosed}) == 1 and bool(diagnosed[0].blames)
    for tally in group:
        own = _keyed(tally)
        if agreed and _wants_experiments(tally):  # what they found supersedes the first guesses
            for key, blame in _keyed(diagnosed[0]).items():
                yield _Share(tally, own[key], tally) if key in own else _Share(tally, blame, diagnosed[0])
        else:
            yield from (_Share(tally, blame, tally) for blame in own.values())


def _wants_experiments(tally: Tally) -> bool:
    unexplained = tally.outcome in ("mismatch", "inconclusive") or bool(tally.blames)
    return unexplained and not tally.diagnosed and tally.outcome != "error"


def _keyed(tally: Tally) -> dict[str, CaseFinding]:
    return {blame.key: blame for blame in tally.blames}


def _ranked(shares: list[_Share]) -> RankedCause:
    found = [share for share in shares if share.shown_by is share.tally]
    best = max(found, key=lambda share: (_STRENGTH.index(share.blame.status), share.tally.diagnosed))
    cases = sum(share.tally.count for share in shares)
    return RankedCause(
        **best.blame.model_dump(),
        backend=best.tally.backend,
        key=best.blame.key,
        cases=cases,
        proven=sum(share.tally.count for share in found if share.blame.status == "proven"),
        observed=sum(share.tally.count for share in found if share.blame.status == "observed"),
        inferred=cases - sum(share.tally.count for share in found),
        run_id=best.tally.run_id,
        kinds=tuple((share.tally.group, share.tally.kind) for share in shares),
    )


def next_to_diagnose(tallies: Sequence[Tally], wanted: int) -> list[tuple[str, str]]:
    """Groups short of representatives: those with the fewest first, then mismatches, then the largest."""
    short = []
    for name, group in by_group(tallies).items():
        waiting = list(filter(_wants_experiments, group))
        have = sum(tally.count for tally in group if tally.diagnosed)
        if have < wanted and waiting:
            short.append((have, waiting[0].outcome != "mismatch", -sum(t.count for t in group), name))
    return [name for *_, name in sorted(short)]
