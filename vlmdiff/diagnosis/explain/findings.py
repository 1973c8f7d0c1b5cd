"""From symptoms to a run's findings, and to the sentence that ends a diagnosis."""

from collections.abc import Sequence
from typing import get_args

from vlmdiff.diagnosis.case import Case, Symptom, roots_of
from vlmdiff.diagnosis.conditions import words
from vlmdiff.diagnosis.explain import fixes, remedies, sentences
from vlmdiff.schema.findings import Cause, Finding, When
from vlmdiff.schema.remedies import Remedy
from vlmdiff.schema.run import Result
from vlmdiff.sentences import Sentence, joined, say

_CAUSAL_ORDER: tuple[Cause, ...] = get_args(Cause)
_EITHER_MAY_BE_RIGHT = say(
    "Either of the two may be right. Add --model NAME to compare both with the model in transformers."
)
_IMPLIED: dict[str, When] = {
    "stale_cache": "warm_cache",
    "unsteady": "intermittent",
    "lost_offset": "decode",
    "answer_positions": "decode",
}
"""By kind or mechanism: the condition that it cannot show without."""


def findings(case: Case, symptoms: Sequence[Symptom]) -> list[Finding]:
    """Root causes from the largest share, and harmless differences last.

    One with no share stands for all the drift that is unexplained. Among those, causes come in causal order,
    and then suspects from the likeliest.
    """
    roots = roots_of(symptoms)
    unexplained = 1 - sum(root.share or 0 for root in roots)
    has_cause = any(root.decisive and not root.harmless for root in roots)

    def rank(symptom: Symptom) -> tuple[int, float, int]:
        if symptom.difference.kind == "sampling_asked":
            # It is no fault, so it follows any real cause. But a suspect may be only the luck of the draw.
            return 0 if has_cause else -1, 1, 0
        share = unexplained if symptom.share is None else symptom.share
        order = len(_CAUSAL_ORDER) if symptom.status == "suspected" else _CAUSAL_ORDER.index(symptom.cause)
        return symptom.harmless, -share, order

    return [
        _finding(case, root).replace(consequences=tuple(_finding(case, one) for one in roots[root]))
        for root in sorted(roots, key=rank)
    ]


def _finding(case: Case, symptom: Symptom) -> Finding:
    names = case.who, case.reference.who if case.reference else say("the model's own template")
    summary = sentences.summary(symptom.difference, *names)
    if case.candidate.pasted and symptom.experiments and symptom.status == "suspected":
        summary = say("The answer is explained if {summary}", summary=summary)
    can_repair = symptom.repair is not None and (
        symptom.repair_scope != "candidate" or not case.candidate.pasted
    )
    advice = _advice(case, symptom)
    return Finding(
        backend=case.candidate.name,
        cause=symptom.cause,
        status=symptom.status,
        summary=summary,
        fix=remedies.in_words(advice),
        remedies=tuple(one for one in advice if isinstance(one, Remedy)),
        evidence=tuple(sentences.evidence(detail, *names) for detail in symptom.details),
        repair=symptom.repair if can_repair else None,
        repair_columns=case.columns_for(symptom) if can_repair else (),
        experiments=symptom.experiments,
        differences=(symptom.difference, *symptom.details),
        share=symptom.share,
        harmless=symptom.harmless,
        fix_checked=symptom.fix_checked,
        where=symptom.where,
        when=_when(symptom),
        modules=symptom.modules,
        blocks=symptom.blocks,
    )


def _advice(case: Case, symptom: Symptom) -> tuple[remedies.Advice, ...]:
    kind, configured = symptom.difference.kind, case.candidate.configured
    if symptom.relative:
        return (_EITHER_MAY_BE_RIGHT,)
    if configured and (kind in words.FAULTS or symptom.restart):
        fault = kind if kind in words.FAULTS else "warm_prefix"  # a stale cache, which has one switch
        return words.advice(fault, configured.backend.capabilities, symptom.restart)
    return words.HOLD_BACK if kind == "leaked_stop" else fixes.advice(case, symptom)


def _when(symptom: Symptom) -> tuple[When, ...]:
    d = symptom.difference
    if d.kind in words.FAULTS:
        return (words.FAULTS[d.kind][1],)
    implied = _IMPLIED.get(d.name if d.kind == "mechanism" else d.kind)
    return (implied,) if implied else symptom.when


def conclusion(results: Sequence[Result], found: Sequence[Finding]) -> str:
    clauses = [
        say("{who}: {what}", who=result.backend, what=clause)
        for result in results
        if (clause := _clause(result, [finding for finding in found if finding.backend == result.backend]))
    ]
    if not clauses:
        return say("There was no difference for experiments to explain.")
    return say("{clauses}.", clauses=joined(clauses, "; "))


def _cause(finding: Finding) -> Sentence:
    cause = say(finding.cause)
    return say("{cause} ({where})", cause=cause, where=say(finding.where)) if finding.where else cause


def _clause(result: Result, found: Sequence[Finding]) -> str:
    def causes(status: str) -> list[Sentence]:
        return list(dict.fromkeys(_cause(f) for f in found if f.status == status and not f.harmless))

    proven, observed = joined(causes("proven"), " and "), joined(causes("observed"), " and ")
    suspected = joined(causes("suspected"), " or ")
    said = [
        proven and say("{causes} proven", causes=proven),
        observed and say("{causes} observed but not proven", causes=observed),
        suspected and say("{causes} suspected", causes=suspected),
    ]
    if any(said):
        return joined(said, ", ")
    if found:
        return say("what differs is harmless for this answer")
    return {
        "mismatch": say("the difference is real, and no experiment found its stage"),
        "inconclusive": say("the evidence does not settle whether anything is wrong"),
    }.get(result.verdict or "", "")
