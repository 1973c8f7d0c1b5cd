"""The timeline of `vlmdiff bisect` in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from vlmdiff.control_characters import spelled_out
from vlmdiff.diagnosis.explain import timeline as words
from vlmdiff.schema.timeline import Timeline

_COLOURS = {"good": "green", "bad": "red", "skipped": "yellow"}


def print_timeline(timeline: Timeline, console: Console) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("Version", "Step", "Result", "Run", ""):
        table.add_column(title, overflow="fold", min_width=8 if title == "Run" else None)
    for row in words.rows(timeline):
        if row.step:
            mark = Text(words.mark(row.step), _COLOURS.get(row.step.mark, ""))
            label, reason = (spelled_out(one) for one in (row.label, words.reason(row.step)))
            table.add_row(Text(label), str(row.number), mark, (row.step.run_id or "")[:8], Text(reason))
        else:
            table.add_row(Text(spelled_out(row.label), "dim"), "", Text("not tried", "dim"))
    console.print(table)
    console.print()
    for at, sentence in enumerate(words.conclusion(timeline)):
        console.print(Text(spelled_out(sentence), "" if at else "bold"), soft_wrap=True)
    for heading, findings in words.findings(timeline):
        console.print(Text(spelled_out(heading)), soft_wrap=True)
        for one in findings:
            line = f"  [{one.status}] {one.cause}: {one.summary}{one.about_its_share}"
            line += f"\n    {one.labelled_fix}" if one.fix else ""
            console.print(Text(spelled_out(line)), soft_wrap=True)
