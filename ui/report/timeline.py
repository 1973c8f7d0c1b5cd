"""The timeline of `vlmdiff bisect`, as the start of an issue."""

from collections.abc import Callable

from vlmdiff.diagnosis.explain import timeline as words
from vlmdiff.runs.whereabouts import Whereabouts
from vlmdiff.schema.timeline import Timeline


def timeline_lines(timeline: Timeline, plain: Callable[[str], str]) -> list[str]:
    """`plain` escapes a text for Markdown. An error's paths and addresses are left out."""
    answer, *details = (plain(sentence) for sentence in words.conclusion(timeline))
    lines = [f"## {plain(timeline.engine)}: {answer}", "", " ".join(details), ""]
    lines += ["| version | step | result | |", "|---" * 4 + "|"]
    for row in words.rows(timeline):
        cells = (row.label, "", "not tried", "")
        if row.step:
            reason = Whereabouts().hide(words.reason(row.step))
            cells = (row.label, str(row.number), words.mark(row.step), reason)
        lines.append(f"| {' | '.join(map(plain, cells))} |")
    for heading, findings in words.findings(timeline):
        lines += ["", heading, ""]
        lines += [f"- **{f.status}** `{f.cause}`: {plain(f.summary)}{f.about_its_share}" for f in findings]
    return [*lines, ""]
