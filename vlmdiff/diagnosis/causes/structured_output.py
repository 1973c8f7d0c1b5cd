"""A JSON constraint did harm, was not asked for, or was not kept."""

import json
from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import sampler
from vlmdiff.diff.divergence import divergent_token
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Drop response_format, and ask for JSON in the prompt."
UNCONSTRAINED = Overrides(decoding={"json_mode": False, "json_schema": None})
_ENDLESS = 8
"""Characters of whitespace at the end of an answer that hit its length limit."""


def observe(case: Case) -> Iterator[Symptom]:
    candidate, result = case.candidate, case.result
    fix, used = candidate.fix("structured_output", ADVICE), candidate.decoding.replace(**candidate.departures)
    if candidate.decoding.constrained:
        if summary := _went_wrong(case):
            finding = case.finding(
                "structured_output", summary, fix, repair=UNCONSTRAINED, columns=case.everyone
            )
            yield Symptom(
                finding, cured=(lambda after: not _blank_tail(after)) if _blank_tail(result) else None
            )
    elif used.constrained or sampler.forced_into_json(case):
        tail = ", and then gave only whitespace up to its length limit" if _blank_tail(result) else ""
        summary = f"{case.who} forced its answer into JSON, which the request did not ask for{tail}."
        imitation = Overrides(decoding={"json_mode": True, "json_schema": used.json_schema})
        yield Symptom(case.finding("structured_output", summary, fix), imitation=imitation)


def _blank_tail(result: Result) -> int:
    tail = len(result.text) - len(result.text.rstrip())
    return tail if tail >= _ENDLESS and result.finish_reason == "length" else 0


def _went_wrong(case: Case) -> str | None:
    candidate, result = case.candidate, case.result
    if tail := _blank_tail(result):
        return f"{case.who} ended in {tail:,} characters of whitespace, which JSON mode allows without end."
    cut_short = result.finish_reason != "stop" or result.stop_reason is not None or candidate.decoding.stop
    if not candidate.pasted and (
        not _starts_as_json(result.text) if cut_short else not _is_json(result.text)
    ):
        return f"{case.who} did not keep to the JSON constraint."
    if case.reference and (at := _grammars_diverge(case, case.reference.result)) is not None:
        return f"{case.who}'s JSON grammar differs from {case.reference.who}'s at token {at + 1}."
    return None


def _grammars_diverge(case: Case, reference: Result) -> int | None:
    """Where two greedy answers diverge without a near-tie, though the models agree."""
    decoding, replay, at = (
        case.candidate.decoding,
        case.replay,
        divergent_token(reference, case.result),
    )
    if at is None or replay is None or replay.level != "noise" or not decoding.greedy or decoding.penalised:
        return None
    steps = reference.logprobs or ()
    known = at < min(len(steps), len(replay.scored))
    return at if known and abs(steps[at].logprob - replay.scored[at].step.logprob) > 1 else None


def _starts_as_json(text: str) -> bool:
    start = text.lstrip()
    return (
        not start
        or start[0] in '{["-0123456789'
        or any(word.startswith(start[:4]) for word in ("true", "false", "null"))
    )


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True
