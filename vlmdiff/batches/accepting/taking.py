"""Making an accept file from the differences that a batch found."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from vlmdiff.batches.accepting import holding
from vlmdiff.batches.accepting.file import Accepted, AcceptedCase, AcceptedDifference
from vlmdiff.batches.golden.format import model_name
from vlmdiff.batches.reports.summary import Summary, every_case
from vlmdiff.batches.results import CaseResult
from vlmdiff.batches.store import BatchQueries
from vlmdiff.errors import InputError
from vlmdiff.runtime.recorded import case_key
from vlmdiff.schema.run import Result, Run

_UNEXPLAINED = "{} differs from the reference, and no cause was found."
_FAILED = "an error is never accepted"
_UNSEEN = "the check could not see enough, and found no difference"
_NO_HOLD = "only a greedy answer with logprobs and a replay can be held to what it is now"


class Taken(NamedTuple):
    accepted: Accepted
    left_out: dict[str, list[str]]
    """The label of each answer's case, by the reason."""
    dropped: tuple[AcceptedDifference, ...]
    """Those of the earlier file that nothing in the new one follows."""


def taken(summary: Summary, queries: BatchQueries, run_of: Callable[[str], Run], earlier: Accepted) -> Taken:
    """`earlier` is the file that is being replaced."""
    batch = summary.batch
    if batch.status != "done":
        raise InputError(f"Batch {batch.id} is {batch.status}. Only one that is done can be accepted.")
    differences: dict[tuple[str, str], AcceptedDifference] = {}
    cases: dict[str, dict[str, AcceptedCase]] = {}
    left_out, counts, reference = defaultdict[str, list[str]](list), Counter[int](), ""
    rows = list(every_case(batch.id, queries))
    diagnosed = {(one.backend, one.group) for row in rows for one in row.results if one.diagnosed}
    follows: dict[int, dict[int, AcceptedDifference]] = defaultdict(dict)

    def ids_of(run: Run, result: Result, counted: CaseResult, key: str) -> tuple[int, ...]:
        found, before = _found(summary, counted), earlier.case(result.backend, key, len(run.results) == 2)
        old = earlier.differences_of(before) if before else []
        # A check runs no experiments on what is accepted, so the earlier file names that better.
        if before and (counted.backend, counted.group) not in diagnosed:
            held = holding.held(run, result, before, old)
            if held.change == "none":
                found = [one for one in old if one.cause not in held.gone] or found
        ids = []
        for one in found:
            new = one.replace(id=len(differences) + 1, backend=counted.backend)
            ids.append(differences.setdefault((counted.backend, one.key), new).id)
            follows[ids[-1]] |= {like.id: like for like in _like(one, old, earlier.difference)}
        return tuple(dict.fromkeys(ids))

    for row in rows:
        if row.outcome in ("identical", "noise"):
            continue
        if row.outcome in (None, "error") or not row.run_id:
            left_out[_FAILED].append(row.label)
            continue
        run = run_of(row.run_id)
        reference, key = (
            _named(run.result(run.reference)),
            case_key(run.request.conversation, run.request.decoding),
        )
        of_the_reference = next(one for one in row.results if one.backend == batch.reference)
        for counted in (one for one in row.results if one is not of_the_reference):
            result, passes = run.result(counted.backend), counted.outcome in ("identical", "noise")
            if (passes and not of_the_reference.findings) or key in cases.get(counted.backend, ()):
                continue
            if counted.outcome == "inconclusive" and not (counted.findings or _drifts(result)):
                left_out[_UNSEEN].append(row.label)
            elif case := holding.kept(
                run, result, ids_of(run, result, of_the_reference if passes else counted, key)
            ):
                cases.setdefault(counted.backend, {})[key] = case
                counts.update(case.differences)
            else:
                why = result.withheld.get("logprobs", "").removesuffix(".")
                left_out[f"{_NO_HOLD}. {why}" if why else _NO_HOLD].append(row.label)
    listed = tuple(
        one.replace(cases=counts[one.id], note=_notes(follows[one.id].values()))
        for one in differences.values()
        if counts[one.id]
    )
    followed = {old for one in listed for old in follows[one.id]}
    dropped = tuple(one for one in earlier.difference if one.id not in followed)
    return Taken(Accepted(reference=reference, difference=listed, cases=cases), dict(left_out), dropped)


def _found(summary: Summary, result: CaseResult) -> list[AcceptedDifference]:
    """Its own findings, or those that it shares with the like cases that had experiments."""
    blank = AcceptedDifference(id=0, backend=result.backend, summary=_UNEXPLAINED.format(result.backend))
    return [
        blank.replace(cause=one.cause, status=one.status, summary=one.summary)
        for one in summary.causes
        if one.backend == result.backend and (result.group, result.kind) in one.kinds
    ] or [blank]


def _like(
    new: AcceptedDifference, of_its_case: Sequence[AcceptedDifference], others: Sequence[AcceptedDifference]
) -> list[AcceptedDifference]:
    """The earlier differences in the same words, or else those of its case that have its cause."""
    same = [
        one for one in others if one.key == new.key and (one.backend == new.backend or one in of_its_case)
    ]
    return same or [one for one in of_its_case if one.cause == new.cause]


def _notes(differences: Iterable[AcceptedDifference]) -> str:
    return "; ".join(dict.fromkeys(one.note for one in differences if one.note))


def _drifts(result: Result) -> bool:
    drift = result.drift
    return bool(drift and drift.floors and drift.floors > 1) and not holding.is_at_the_floor(result)


def _named(reference: Result) -> str:
    engine = reference.engine
    if engine is None:
        return reference.backend
    about = (engine.engine, engine.version, engine.model and model_name(engine.model))
    return engine.libraries.get("recorded from") or " ".join(filter(None, about))
