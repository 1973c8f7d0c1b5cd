"""Tokens were drawn at random, and a seed does not carry from one engine to the next."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.transforms.overrides import Overrides

GREEDY = Overrides(decoding={"temperature": 0})
ADVICE = "Set temperature to 0."


def observe(case: Case) -> Iterator[Symptom]:
    candidate = case.candidate
    fix, used = candidate.fix("sampling", ADVICE), candidate.decoding.replace(**candidate.departures)
    if not candidate.decoding.greedy:
        if candidate.name != case.run.reference or len(case.run.results) == 1:
            summary = (
                f"Sampling is on, at temperature {candidate.decoding.temperature:g}, so {case.who}'s answer "
                "is one draw of many. A seed does not carry across engines."
            )
            finding = case.finding("sampling", summary, fix, repair=GREEDY, columns=case.everyone)
            yield Symptom(finding, decisive=False)
    elif not used.greedy:
        summary = (
            f"{case.who} sampled at temperature {used.temperature:g}, although greedy decoding was asked for."
        )
        repair = Overrides(decoding={"top_k": 1})
        yield Symptom(case.finding("sampling", summary, fix, repair=repair))
