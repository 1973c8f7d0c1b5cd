"""What the domain says about a run, for tests of its translation."""

import re

from ui.i18n import catalogue
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.outliers import describe_outliers
from vlmdiff.diff.stages import strips
from vlmdiff.runs.reduction.sentences import describe_leftovers, describe_reduced
from vlmdiff.sentences import Sentence


def sentences_of(run):
    """(what it is, the English)."""
    said = [("divergence", describe_divergence(run)), ("conclusion", run.diagnosis.conclusion)]
    said += [("note", note) for note in (run.diagnosis.note, *run.notes)]
    said += [("experiment", experiment.outcome) for experiment in run.experiments]
    said += [("stage", text) for cells in strips(run).values() for c in cells for text in (c.title, c.label)]
    for result in run.results:
        said += [("note", note) for note in (*result.notes, *result.withheld.values())]
        said += [("support", support.note) for support in result.support.values()]
        said += [("reason", result.verdict_reason), ("reason", describe_outliers(result))]
    if run.reduced:
        said += [("reduced", describe(run.reduced)) for describe in (describe_reduced, describe_leftovers)]
    findings = list(run.findings)
    for finding in findings:
        findings += finding.consequences
        said += [("summary", finding.summary), ("fix", finding.fix), ("place", finding.place)]
        said += [("evidence", line) for line in finding.evidence]
    return [(what, english) for what, english in said if english]


def left_in_english(*texts):
    """Each part that a Chinese page would show in English, other than names, code and quotations."""
    return [part for text in texts for part in _untranslated(text, is_value=False)]


def _untranslated(text, is_value):
    if isinstance(text, Sentence):
        if re.search("[a-z]{2} [a-z]", text.message) and text.message not in catalogue.chinese():
            yield text.message
        for value in text.values.values() if isinstance(text.values, dict) else text.values:
            yield from _untranslated(value, is_value=True)
    elif is_value:
        yield from [text] * bool(re.match(r"([A-Za-z][a-z']*[,:]? ){2}[a-z]+\b(?!_)", text))
    elif text and text not in catalogue.chinese():
        yield text
