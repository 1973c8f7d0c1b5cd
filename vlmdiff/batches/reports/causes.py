"""Ranking causes, when only a few cases of each group have had the experiments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field

from vlmdiff.batches.results import CaseFinding
from vlmdiff.batches.store import ResultCount
from vlmdiff.schema.findings import Cause, Status
from vlmdiff.sentences import joined, say
from vlmdiff.values import Said, Value

_STRENGTH: tuple[Status, ...] = ("suspected", "observed", "proven")


class RankedCause(Value):
    backend: str
    key: str
    cause: Cause
    status: Status
    """The strongest that any of its cases reached."""
    summary: Said
    fix: Said
    cases: int
    proven: int
    observed: int
    inferred: int
    """Of `cases`, those counted only because every diagnosed case of their group had this cause."""
    run_id: str
    """A run that shows it at `status`, or once that is deleted, a like case's."""
    kinds: tuple[tuple[str, str], ...] = Field(default=(), exclude=True)

    @property
    def basis(self) -> str:
        counts = {
            say("{count:,} proven"): self.proven,
            say("{count:,} observed"): self.observed,
            say("{count:,} suspected"): self.cases - self.proven - self.observed - self.inferred,
            say("{count:,} inferred from like cases"): self.inferred,
        }
        return joined((how.format(count=count) for how, count in counts.items() if count), ", ")


class _Share(NamedTuple):
    """Cases counted under a finding. `shown_by` differs from `counted` when the finding is inferred."""

    counted: ResultCount
    finding: CaseFinding
    shown_by: ResultCount


def by_group(counts: Sequence[ResultCount]) -> dict[tuple[str, str], list[ResultCount]]:
    groups = defaultdict(list)
    for counted in counts:
        groups[counted.backend, counted.group].append(counted)
    return groups


def rank_causes(counts: Sequence[ResultCount]) -> list[RankedCause]:
    shares = defaultdict(list)
    for group in by_group(counts).values():
        for share in _shares(group):
            shares[share.counted.backend, share.finding.key].append(share)
    counted = (some for some in shares.values() if any(share.counted.count for share in some))
    return sorted(
        map(_ranked, counted), key=lambda c: (-c.cases, c.backend, c.status == "suspected", c.summary)
    )


def _shares(group: list[ResultCount]) -> Iterator[_Share]:
    diagnosed = [counted for counted in group if counted.diagnosed]
    agreed = len({frozenset(_keyed(counted)) for counted in diagnosed}) == 1 and bool(diagnosed[0].findings)
    for counted in group:
        own = _keyed(counted)
        if agreed and _wants_experiments(counted):  # the experiments' findings replace the first guesses
            for key, finding in _keyed(diagnosed[0]).items():
                yield _Share(counted, own.get(key, finding), counted if key in own else diagnosed[0])
        else:
            yield from (_Share(counted, finding, counted) for finding in own.values())


def _wants_experiments(counted: ResultCount) -> bool:
    unexplained = counted.outcome in ("mismatch", "inconclusive") or bool(counted.findings)
    return unexplained and not counted.diagnosed and counted.outcome != "error"


def _keyed(counted: ResultCount) -> dict[str, CaseFinding]:
    return {finding.key: finding for finding in counted.findings}


def _ranked(shares: list[_Share]) -> RankedCause:
    found = [share for share in shares if share.shown_by is share.counted]
    best = max(found, key=lambda share: (_STRENGTH.index(share.finding.status), share.counted.diagnosed))
    cases = sum(share.counted.count for share in shares)
    return RankedCause(
        **best.finding.model_dump(),
        backend=best.counted.backend,
        key=best.finding.key,
        cases=cases,
        proven=sum(share.counted.count for share in found if share.finding.status == "proven"),
        observed=sum(share.counted.count for share in found if share.finding.status == "observed"),
        inferred=cases - sum(share.counted.count for share in found),
        run_id=best.counted.run_id or next(share.counted.run_id for share in shares if share.counted.count),
        kinds=tuple((share.counted.group, share.counted.kind) for share in shares),
    )


def next_to_diagnose(counts: Sequence[ResultCount], wanted: int) -> list[tuple[str, str]]:
    """Groups that need more diagnosed cases: the least diagnosed first, then mismatches, then the largest."""
    short = []
    for name, group in by_group(counts).items():
        waiting = list(filter(_wants_experiments, group))
        have = sum(counted.count or 1 for counted in group if counted.diagnosed)
        if have < wanted and waiting:
            short.append((have, waiting[0].outcome != "mismatch", -sum(t.count for t in group), name))
    return [name for *_, name in sorted(short)]
