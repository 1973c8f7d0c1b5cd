"""The verdict at a glance: for each engine that is wrong or failed, why, how sure, and what to do.

The page, the terminal and the reports all begin with these lines, in this order. Nothing here quotes the
conversation, an answer or an engine's error, so a private report has them too.
"""

from dataclasses import dataclass
from typing import Literal

from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.stages import is_sampling_as_asked
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import joined, say

State = Literal["mismatch", "error", "cancelled", "interrupted", "inconclusive", "noise", "identical"]
_WORST_FIRST = ("mismatch", "error", "interrupted", "cancelled", "inconclusive", None, "noise", "identical")
_SUREST_FIRST = ("proven", "observed", "sampling", "suspected", "harmless")


@dataclass(frozen=True)
class Line:
    backend: str
    state: State | None
    """The engine's verdict, or how it failed. None for a reference in which no fault is known."""
    findings: tuple[int, ...]
    """Indexes into the run's findings: the surest first, and among those the largest."""
    has_cause: bool
    """The first finding is a cause that was proven, or observed with no suspect beside it."""
    why: str = ""
    """What is known, where no cause says it. It goes before the findings."""
    remark: str = ""
    """What else to know or do. It goes after them."""

    @property
    def failed(self) -> bool:
        return self.state in ("error", "cancelled", "interrupted")


def verdict_lines(run: Run) -> list[Line]:
    """While a diagnosis goes on, only what is already certain has a line."""
    lines = [_line(run, result) for result in run.results if result.status != "running"]
    shown = [line for line in lines if line.findings or line.why]
    if run.state == "diagnosing":
        shown = [line for line in shown if line.state == "mismatch" or line.failed]
    return sorted(shown, key=lambda line: _rank(run, line))


def headline(run: Run) -> str:
    """The largest of the surest causes, or else the verdict in one sentence."""
    lines = verdict_lines(run)
    if leads(lines):
        first = lines[0]
        return run.findings[first.findings[0]].summary if first.has_cause else first.why
    if run.checks:
        return _of_a_selfcheck(run)
    if run.verdict == "mismatch":
        return say("A fault was found in {reference}, the reference.", reference=run.reference)
    if sum(result.has_answer for result in run.results) < 2:
        return describe_divergence(run)
    if run.state == "diagnosing" or run.verdict == "inconclusive":
        if run.answers_differ:
            return say("The answers differ, and it is not known whether that is a fault.")
        return say("The answers are the same, but a fault has not been ruled out.")
    if run.verdict == "noise":
        return say("No fault was found: what differs is within noise.")
    return say("The same answer, and no fault was found.")


def leads(lines: list[Line]) -> bool:
    """Whether the first line's own words are the headline."""
    return bool(lines) and bool(lines[0].has_cause or lines[0].why)


def about_the_rest(run: Run) -> str:
    """The engines that have no line, when some others have one."""
    listed = {line.backend for line in verdict_lines(run)}
    sound = (
        r.backend for r in run.results if r.verdict in ("identical", "noise") and r.backend not in listed
    )
    names = joined((name for name in sound if name != run.reference), ", ")
    return say("No fault was found in {names}.", names=names) if listed and names else ""


def _line(run: Run, result: Result) -> Line:
    name = result.backend
    findings = _findings_about(run, name)
    if result.status in ("error", "cancelled", "interrupted"):
        return Line(name, result.status, findings, False, _failure(result))
    first = run.findings[findings[0]] if findings else None
    standings = {_SUREST_FIRST[_sureness(run, run.findings[at])] for at in findings}
    state = result.verdict or ("mismatch" if _has_a_fault(run, name) else None)
    # What was observed may be a trifle beside what is suspected.
    in_doubt = "suspected" in standings and name != run.reference
    has_cause = "proven" in standings or ("observed" in standings and not in_doubt)
    if state not in ("mismatch", "inconclusive"):
        return Line(name, state, findings, False)
    if not has_cause:
        why = "" if run.checks else _without_a_cause(run, result, first)
        return Line(name, state, findings, False, why, result.verdict_reason)
    if state == "inconclusive":
        return Line(name, state, findings, True, remark=result.verdict_reason)
    same = say("The answer is the same this time, and may not be for other requests.")
    always_alike = _answers_alike(run, result) and not (result.repeats and result.repeats.distinct > 1)
    return Line(name, state, findings, True, remark=same if always_alike else "")


def _findings_about(run: Run, name: str) -> tuple[int, ...]:
    """What the reference did to an image is found in each other column, and is told once, as its own."""
    about: dict[object, int] = {}
    for at, finding in sorted(enumerate(run.findings), key=lambda pair: _sureness(run, pair[1])):
        kinds = [one.kind for one in finding.differences[:1]]
        if kinds == ["reference_image_step"] and not finding.harmless:
            if name == run.reference:
                about.setdefault(finding.summary, at)
        elif name == finding.backend:
            about[at] = at
    return tuple(about.values())


def _has_a_fault(run: Run, name: str) -> bool:
    standings = (_SUREST_FIRST[_sureness(run, run.findings[at])] for at in _findings_about(run, name))
    return run.verdict == "mismatch" and any(one in ("proven", "observed") for one in standings)


def _failure(result: Result) -> str:
    if result.status != "error":
        return say("{name} was stopped before it finished its answer.", name=result.backend)
    if result.text:
        return say("{name} failed in the middle of its answer.", name=result.backend)
    return say("{name} failed, and gave no answer.", name=result.backend)


def _without_a_cause(run: Run, result: Result, first: Finding | None) -> str:
    names = {"name": result.backend, "reference": run.reference}
    reference = run.result(run.reference)
    other_answer = result.has_answer and reference.has_answer and not same_answer(reference, result)
    if (result.verdict == "mismatch" or other_answer) and _has_a_fault(run, run.reference):
        return say("{name} differs from {reference}, which has a fault. Fix that, and run again.", **names)
    if result.verdict == "inconclusive":
        if result.inputs_only:
            return say("{name} has no weights, so it gave no answer to check.", **names)
        if not reference.has_answer:
            return say("{name} could not be fully checked, because {reference} gave no answer.", **names)
        if first and is_sampling_as_asked(run, first):
            return say(
                "The request asks for sampling, so one answer cannot show if {name} is wrong.", **names
            )
        if not other_answer:
            return say("{name} answers as {reference} does, but a fault has not been ruled out.", **names)
        return say("{name} answers differently from {reference}, and it is not known why.", **names)
    if first and first.harmless:
        return say("{name} differs from {reference} in a way that did not change this answer.", **names)
    if run.state == "diagnosing":
        return say("{name} really differs from {reference}. The cause is not known yet.", **names)
    if run.diagnosis.depth != "full":
        return say("{name} really differs from {reference}. Diagnose the run to find the cause.", **names)
    if first and first.status == "observed" and not is_sampling_as_asked(run, first):
        return say("{name} really differs from {reference}. Which finding matters is not proven.", **names)
    if first and first.status == "suspected":
        return say("{name} really differs from {reference}. The cause is only suspected.", **names)
    return say("{name} really differs from {reference}. No experiment found the cause.", **names)


def _answers_alike(run: Run, result: Result) -> bool:
    reference = run.result(run.reference)
    return result is not reference and reference.has_answer and same_answer(reference, result)


def _sureness(run: Run, finding: Finding) -> int:
    if finding.harmless:
        return _SUREST_FIRST.index("harmless")
    return _SUREST_FIRST.index("sampling" if is_sampling_as_asked(run, finding) else finding.status)


def _rank(run: Run, line: Line) -> tuple[int, int, bool, float]:
    """The worst verdict, then the surest cause, then a changed answer, then the most drift explained."""
    result = run.result(line.backend)
    first = run.findings[line.findings[0]] if line.findings else None
    share = 1 if first is None or first.share is None else first.share
    drift = result.drift.mean if result.drift else 0
    sureness = _sureness(run, first) if first else _SUREST_FIRST.index("suspected")
    return _WORST_FIRST.index(line.state), sureness, _answers_alike(run, result), -share * drift


def _of_a_selfcheck(run: Run) -> str:
    if run.verdict == "mismatch":
        return say("{name} disagrees with itself.", name=run.reference)
    if run.verdict == "noise":
        return say("{name} agrees with itself in each check that was made.", name=run.reference)
    return say("No fault was found in {name}, but not every check is settled.", name=run.reference)
