"""From symptoms to a run's findings, and to the sentence that ends a diagnosis."""

from collections.abc import Sequence
from typing import get_args

from vlmdiff.diagnosis.case import Case, Symptom, roots_of
from vlmdiff.diagnosis.explain import fixes, sentences
from vlmdiff.schema.findings import Cause, Finding
from vlmdiff.schema.run import Result

_CAUSAL_ORDER: tuple[Cause, ...] = get_args(Cause)


def findings(case: Case, symptoms: Sequence[Symptom]) -> list[Finding]:
    """Root causes in causal order, then suspects from the likeliest, then harmless differences."""

    def rank(symptom: Symptom) -> tuple[int, int]:
        if symptom.difference.kind == "sampling_asked":
            return -1, 0  # nothing else can be read off a sampled answer until this is known
        if symptom.status == "suspected":
            return 1, 0
        return 2 * symptom.harmless, _CAUSAL_ORDER.index(symptom.cause)

    roots = roots_of(symptoms)
    return [
        _finding(case, root).replace(consequences=tuple(_finding(case, one) for one in roots[root]))
        for root in sorted(roots, key=rank)
    ]


def _finding(case: Case, symptom: Symptom) -> Finding:
    names = case.who, case.reference.who if case.reference else "the model's own template"
    summary = sentences.summary(symptom.difference, *names)
    if case.candidate.pasted and symptom.experiments and symptom.status == "suspected":
        summary = f"The answer is explained if {summary}"
    can_repair = symptom.repair is not None and (
        symptom.repair_scope != "candidate" or not case.candidate.pasted
    )
    return Finding(
        backend=case.candidate.name,
        cause=symptom.cause,
        status=symptom.status,
        summary=summary,
        fix=fixes.fix(case, symptom),
        evidence=tuple(sentences.evidence(detail, *names) for detail in symptom.details),
        repair=symptom.repair if can_repair else None,
        repair_columns=case.columns_for(symptom) if can_repair else (),
        experiments=symptom.experiments,
        differences=(symptom.difference, *symptom.details),
        harmless=symptom.harmless,
        fix_checked=symptom.fix_checked,
        where=symptom.where,
        modules=symptom.modules,
        blocks=symptom.blocks,
    )


def conclusion(results: Sequence[Result], found: Sequence[Finding]) -> str:
    clauses = [
        f"{result.backend}: {clause}"
        for result in results
        if (clause := _clause(result, [finding for finding in found if finding.backend == result.backend]))
    ]
    return f"{'; '.join(clauses)}." if clauses else "There was no difference for experiments to explain."


def _clause(result: Result, found: Sequence[Finding]) -> str:
    def causes(status: str) -> str:
        chosen = (f for f in found if f.status == status and not f.harmless)
        return " and ".join(dict.fromkeys(f"{f.cause} ({f.where})" if f.where else f.cause for f in chosen))

    said = [
        causes("proven") and f"{causes('proven')} proven",
        causes("observed") and f"{causes('observed')} observed but not proven",
        causes("suspected") and f"{causes('suspected').replace(' and ', ' or ')} suspected",
    ]
    if any(said):
        return ", ".join(filter(None, said))
    if found:
        return "what differs is harmless for this answer"
    return {
        "mismatch": "the difference is real, and no experiment found its stage",
        "inconclusive": "the evidence does not settle whether anything is wrong",
    }.get(result.verdict or "", "")
