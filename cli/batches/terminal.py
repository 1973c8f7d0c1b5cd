"""Batches in the terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from cli.runs.terminal import plain
from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import BadRow
from vlmdiff.batches.reading.preview import Preview
from vlmdiff.batches.reports.comparison import Comparison
from vlmdiff.batches.reports.cost import Cost
from vlmdiff.batches.reports.summary import Accuracy, EngineSummary, Summary, share
from vlmdiff.batches.reports.tolerances import AS_OUTCOME
from vlmdiff.batches.scoring import Question
from vlmdiff.batches.store import CaseRow

_COLOURS = {"mismatch": "red", "error": "red", "inconclusive": "yellow"}
_JUDGED_AS = (
    "{name} is judged as quantised to {bits} bits, in which a smaller fault can hide. "
    "Set backends.{name}.quantised=false to hold it to rounding."
)
_STATES = {"within": "held", "exceeded": "exceeded", "unsettled": "not settled"}
_CAUSES_SHOWN, _COLUMNS_SHOWN, _PREVIEWED = 15, 4, 160


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(*(Column(plain(heading), overflow="fold") for heading in headings), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(plain(str(cell)) for cell in row))
    return table


def print_list(batches: Sequence[Batch], console: Console) -> None:
    rows = (
        (
            b.id,
            f"{b.created_at.astimezone():%Y-%m-%d %H:%M}",
            b.name,
            b.status,
            f"{b.finished:,} of {b.cases:,}",
        )
        for b in batches
    )
    listed = _table(("Batch", "Started", "Name", "State", "Cases"), rows)
    console.print(listed if batches else "There are no batches yet. Try: vlmdiff check --builtin")


def print_preview(preview: Preview, console: Console) -> None:
    def short(text: str) -> str:
        return repr(text[:_PREVIEWED]) + "…" * (len(text) > _PREVIEWED)

    for entry in preview.entries:
        if isinstance(entry, BadRow):
            console.print(plain(f"{entry.label} is a bad row: {entry.problem}", "dim"))
            continue
        case, said = entry.case, []
        for message in case.conversation.messages[-4:]:
            parts = (short(p.text) if p.type == "text" else f"[{p.name or p.type}]" for p in message.parts)
            said.append(f"{message.role}: {' '.join(parts)}")
        if case.expected is not None:
            accepted = " or ".join(map(short, (case.expected, *case.also_accepted[:3])))
            rule = Question(case.conversation.question, (case.expected,)).rule(case.expected)
            said.append(f"expected: {accepted} ({rule})")
        console.print(plain(f"{case.label} is read as {'; '.join(said)}", "dim"))
    for note in preview.notes:
        console.print(plain(note))


def print_bad_rows(rows: Sequence[CaseRow], count: int, console: Console) -> None:
    """Before a batch starts, so that missing images are not first heard of at its end."""
    for row in rows:
        console.print(plain(f"{row.label}: {row.problem}"))
    if count > len(rows):
        console.print(f"{count - len(rows):,} more bad rows are left out; --dry-run lists them all.")


def print_summary(summary: Summary, console: Console, with_accepted: bool = False) -> None:
    batch = summary.batch
    console.print(plain(f"Batch {batch.id}, {batch.name}: {batch.finished:,} of {batch.cases:,} cases"))
    rows = (
        (engine.backend + " (reference)" * (engine.backend == batch.reference), *_figures(engine))
        for engine in summary.engines
    )
    verdicts = "Verdicts, accepted or not" if with_accepted else "Verdicts"
    console.print(_table(("Backend", verdicts, "Accuracy", "Latency"), rows))
    for column, values in list(summary.categories.items())[:_COLUMNS_SHOWN]:
        by_value = [engine.accuracy_by.get(column, {}) for engine in summary.engines]
        table = ((value, *(_right(one.get(value)) for one in by_value)) for value in values)
        console.print(_table((f"Accuracy by {column}", *(e.backend for e in summary.engines)), table))
    for line in _about_the_scores(summary):
        console.print(plain(line, "dim"), soft_wrap=True)
    for engine in summary.engines:
        if engine.cost:
            what = "quantisation costs" if engine.bits else "is lost"
            console.print(plain(f"What {what}: {engine.backend} against {batch.reference}", "bold"))
            if engine.bits:
                console.print(plain(_JUDGED_AS.format(name=engine.backend, bits=engine.bits)), soft_wrap=True)
            _print_cost(engine.cost, console)
    for cause in summary.causes[:_CAUSES_SHOWN]:
        console.print(plain(f"{cause.backend}, {cause.cause}: {cause.summary}", "bold"))
        lines = [f"{cause.cases:,} case(s): {cause.basis}.", cause.fix and f"Fix to try: {cause.fix}"]
        for line in filter(None, [*lines, f"vlmdiff show {cause.run_id}"]):
            console.print(plain(f"  {line}"), soft_wrap=True)  # A fix can hold a template to copy.
    for line in _remarks(summary):
        console.print(plain(line), soft_wrap=True)
    for judged in summary.tolerances:
        state = plain(f"{judged.backend}, {judged.state}:", _COLOURS.get(AS_OUTCOME[judged.state], "green"))
        console.print(state, plain(judged.reason), soft_wrap=True)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in summary.outcomes.items())
    counts += f"; {batch.bad_rows:,} bad row(s)" * bool(batch.bad_rows)
    states = Counter(judged.state for judged in summary.tolerances)
    counts += "".join(f"; {count} tolerance(s) {_STATES[state]}" for state, count in states.items())
    console.print(
        plain(f"\n{summary.verdict}:", f"bold {_COLOURS.get(summary.verdict, 'green')}"), plain(counts)
    )


def _print_cost(cost: Cost, console: Console) -> None:
    if rows := [(line.title, line.value, line.interval, f"{line.cases:,}") for line in cost.lines()]:
        console.print(_table(("Figure", "Measured", "95% interval", "Cases"), rows))
    for line in cost.notes():
        console.print(plain(f"  {line}"), soft_wrap=True)
    worst = [(case.label, case.said, case.run_id) for case in cost.worst]
    console.print(_table(("Worst cases", "Figures", "Run"), worst) if worst else "")


def _right(accuracy: Accuracy | None) -> str:
    if accuracy is None:
        return ""
    unread = f", {accuracy.unread:,} unread" * bool(accuracy.unread)
    return f"{share(accuracy.contains, accuracy.cases)} of {accuracy.cases:,}{unread}"


def _figures(engine: EngineSummary) -> tuple[str, str, str]:
    accuracy, latency = engine.accuracy, engine.latency
    verdicts = (f"{outcome} {n:,} ({share(n, engine.cases)})" for outcome, n in engine.outcomes.items())
    anls = "" if engine.anls is None else f"\nANLS {engine.anls:.3f}"
    unread = f"\nunread {accuracy.unread:,}" if accuracy and accuracy.unread else ""
    right = accuracy and f"exact {share(accuracy.exact, accuracy.cases)} of {accuracy.cases:,}"
    return (
        "\n".join(verdicts),
        f"{right}\ncontains {share(accuracy.contains, accuracy.cases)}{unread}{anls}" if accuracy else "",
        f"median {latency.median:.2f} s\np95 {latency.p95:.2f} s" if latency else "",
    )


def _about_the_scores(summary: Summary) -> Iterable[str]:
    if rules := next((engine.rules for engine in summary.engines if engine.rules), None):
        yield f"Scored by: {', '.join(f'{rule} ({count:,})' for rule, count in rules.items())}."
    for engine in (one for one in summary.engines if one.scored_by):
        yield f"Scores of {engine.backend}: {'; '.join(by.sentence for by in engine.scored_by)}."
    if any(engine.accuracy and engine.accuracy.unread for engine in summary.engines):
        yield (
            "An unread reply is neither right nor wrong. Settle those on the Batch page, or with: "
            f"vlmdiff score {summary.batch.id} --extract-with BACKEND"
        )


def _remarks(summary: Summary) -> Iterable[str]:
    batch = summary.batch
    if len(summary.causes) > _CAUSES_SHOWN:
        yield f"{len(summary.causes) - _CAUSES_SHOWN} rarer causes are left out; --json has them all."
    for engine in summary.engines:
        yield from (f"{engine.backend} failed {n:,} case(s): {error}" for error, n in engine.errors.items())
    yield from (f"Bad row, {row.label}: {row.problem}" for row in summary.bad_rows)
    if batch.bad_rows > len(summary.bad_rows):
        yield f"{batch.bad_rows - len(summary.bad_rows):,} more bad rows are left out; --json has them all."
    yield from filter(None, (*batch.notes, *summary.caveats, batch.note))
    decide = (
        "The tolerances decide." if summary.tolerances else "A tolerance such as --max-changed can decide."
    )
    for engine in (one for one in summary.engines if one.only_quantised):
        cases = f"{engine.only_quantised:,} case(s) of {engine.backend}"
        yield f"Quantisation may be all that leaves {cases} inconclusive. {decide}"
    if batch.status != "done":
        yield f"State: {batch.status}." + f" Go on with: vlmdiff check --resume {batch.id}" * batch.resumable


def print_comparison(comparison: Comparison, console: Console) -> None:
    console.print(f"\nAgainst batch {comparison.before_id}")
    moves = ((e.backend, e.cases, e.better, e.worse, e.answers_changed) for e in comparison.engines)
    console.print(_table(("Backend", "Cases", "Better", "Worse", "Answer changed"), moves))
    for engine in comparison.engines:
        if said := " ".join([*(one for one in engine.coverage), engine.accuracy_said]).strip():
            console.print(plain(f"{engine.backend}: {said}"))
    figures = (
        (f"{engine.backend}, {when}", *_figures(summary))
        for engine in comparison.engines
        for when, summary in (("before", engine.before), ("after", engine.after))
    )
    console.print(_table(("Backend", "Verdicts", "Accuracy", "Latency"), figures))
    if causes := [(row.cause.summary, row.before, row.after) for row in comparison.causes[:_CAUSES_SHOWN]]:
        console.print(_table(("Cause", "Before", "After"), causes))
    if changes := [(c.label, c.backend, c.before, c.after, c.run_after) for c in comparison.changes[:10]]:
        console.print(_table(("First changes", "Backend", "Before", "After", "Run"), changes))
    for note in comparison.notes:
        console.print(plain(note))
