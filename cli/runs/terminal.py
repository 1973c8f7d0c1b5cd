"""A run, side by side in the terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cli.runs.timeline import print_timeline
from vlmdiff.control_characters import spelled_out
from vlmdiff.diff.alignment import first_difference
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.outliers import describe_outliers
from vlmdiff.diff.stages import Cell, about_drift, strips
from vlmdiff.diff.verdict_lines import Line, about_the_rest, headline, verdict_lines
from vlmdiff.runs.reduction.sentences import describe_leftovers, describe_reduced
from vlmdiff.schema.checks import Check
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.run import Result, Run

_COLOURS = {"identical": "green", "noise": "green", "inconclusive": "yellow", "mismatch": "red"}
_CHECK_COLOURS = {"passed": "green", "failed": "red", "not_asked": "dim"}
_STYLES = {"same": "", "differs": "bold red", "not_seen": "dim"}
_NARROWEST_COLUMN = 24
_BAR = 5
"""How many characters wide a share's bar is."""
_REPEATS_SHOWN, _LONGEST_REPEAT = 4, 120


def plain(text: str, style: str = "") -> Text:
    """Text with no markup and its control characters escaped, so that it cannot control the terminal."""
    return Text(spelled_out(text), style)


def print_run(run: Run, console: Console, prompts: bool = False, experiments: bool = False) -> None:
    console.print(plain(f"Run {run.id}, {run.created_at:%Y-%m-%d %H:%M} UTC", "dim"))
    if (origin := run.origin).batch_id:
        case = origin.case_label or f"case {origin.case}"
        console.print(plain(f"From batch {origin.batch_id} {origin.batch_name}".strip() + f", {case}", "dim"))
    if origin.expected is not None:
        console.print(plain(f"Expected: {' | '.join((origin.expected, *origin.also_accepted))}", "dim"))
    for note in run.notes:
        console.print(plain(note, "dim"))
    if run.reduced:
        console.print(plain(describe_reduced(run.reduced)))
        console.print(plain(describe_leftovers(run.reduced), "bold"))
    if run.reduction.run_id:
        console.print(plain(f"Its reduced case is run {run.reduction.run_id}.", "dim"))
    per_row = max(1, console.width // _NARROWEST_COLUMN)
    for start in range(0, len(run.results), per_row):
        console.print(_table(run, run.results[start : start + per_row], prompts))
    _print_verdict(run, console)
    console.print()
    _print_evidence(run, console, experiments)
    if run.timeline:
        console.print()
        print_timeline(run.timeline, console)


def _print_verdict(run: Run, console: Console) -> None:
    verdict = plain(f"{run.verdict}:", f"bold {_COLOURS[run.verdict]}")
    console.print(verdict, plain(headline(run), "bold"), soft_wrap=True)
    for line in verdict_lines(run):
        console.print()
        console.print(plain(line.backend, "bold") + plain(f" ({line.state or 'reference'})"))
        for text in _explained(run, line):
            console.print(Text("  ") + text, soft_wrap=True)
    fixed = (column.about_its_fixes for column in run.request.columns if column.fixes)
    for remark in filter(None, (about_the_rest(run), *fixed, run.diagnosis.note)):
        console.print()
        console.print(plain(remark), soft_wrap=True)


def _explained(run: Run, line: Line) -> Iterator[Text]:
    why = "" if line.why == headline(run) else line.why
    yield from map(plain, filter(None, (why, run.result(line.backend).error)))
    fixes = {""}
    for finding in (run.findings[index] for index in line.findings):
        yield plain(_said(finding), "bold") + plain(_share(finding))
        if finding.fix not in fixes:
            fixes.add(finding.fix)
            yield plain(f"  {finding.labelled_fix}")
    if line.remark:
        yield plain(line.remark)


def _said(finding: Finding) -> str:
    return f"[{finding.standing}] {finding.cause}: {finding.summary}"


def _share(finding: Finding) -> str:
    if finding.share is None or finding.harmless:
        return ""
    filled = round(finding.share * _BAR)
    return f" {'█' * filled}{'░' * (_BAR - filled)} {finding.share:.0%} of the difference"


def _print_evidence(run: Run, console: Console, experiments: bool) -> None:
    console.print(plain(describe_divergence(run)))
    if by_column := strips(run):
        console.print(_stages(by_column, console.width))
    for result in run.results:
        if result.status == "ok" and (
            reason := f"{result.verdict_reason} {describe_outliers(result)}".strip()
        ):
            console.print(plain(f"{result.backend}: {reason}"))
    if legend := about_drift(run):
        console.print(plain(legend, "dim"))
    if run.checks:
        console.print(_checks(run.checks))
    for name, finding in (
        (one.backend, run.findings[at]) for one in verdict_lines(run) for at in one.findings
    ):
        if details := _details(run, finding, experiments):
            heading = f"Evidence for {finding.cause} in {name}: {finding.summary}"
            console.print(plain(heading), soft_wrap=True)
            for detail in details:
                console.print(plain(f"  {detail}", "dim"), soft_wrap=True)
    if run.diagnosis.depth == "full" and run.diagnosis.calls:
        took = f"Model calls: {run.diagnosis.calls:,}, in {run.diagnosis.seconds:,.0f} s."
        console.print(plain(took, "dim"))
    if not experiments and any(finding.experiments for finding in run.findings):
        console.print(plain(f"For the experiments: vlmdiff show {run.id} --experiments", "dim"))


def _details(run: Run, finding: Finding, experiments: bool) -> list[str]:
    lines = [*filter(None, [finding.place]), *finding.evidence]
    if experiments:
        lines += [f"Experiment: {run.experiments[index].outcome}" for index in finding.experiments]
    for consequence in finding.consequences:
        below = [consequence.labelled_fix, *_details(run, consequence, experiments)]
        lines += [f"What follows: {_said(consequence)}", *(f"  {line}" for line in below if line)]
    return lines


def _checks(checks: tuple[Check, ...]) -> Table:
    table = Table("Check", "Result", "Gap", "Limit", "", box=None, pad_edge=False)
    for check in checks:
        figures = ("" if value is None else f"{value:.3f}" for value in (check.gap, check.limit))
        status = plain(check.status.replace("_", " "), _CHECK_COLOURS.get(check.status, "yellow"))
        table.add_row(check.name, status, *figures, plain(check.detail))
    return table


def _stages(by_column: dict[str, tuple[Cell, ...]], width: int) -> Table:
    """Stages run across, or down in a terminal that is too narrow for that."""
    titles = {cell.stage: cell.title for cell in max(by_column.values(), key=len)}
    rows = [[plain(""), *map(plain, titles.values())]]
    for name, cells in by_column.items():
        labels = {c.stage: plain(c.label, "yellow" if c.suspected else _STYLES[c.state]) for c in cells}
        rows.append([plain(name), *(labels.get(stage, plain("")) for stage in titles)])
    if sum(max(cell.cell_len for cell in column) + 2 for column in zip(*rows, strict=True)) > width:
        rows = [list(column) for column in zip(*rows, strict=True)]
    table = Table(box=None, pad_edge=False)
    for heading in rows[0]:
        table.add_column(heading, overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    return table


def _table(run: Run, results: tuple[Result, ...], prompts: bool) -> Table:
    table = Table(expand=True, show_lines=True)
    for result in results:
        outcome = result.verdict if result.status == "ok" else result.status
        role = "reference" if result.backend == run.reference and not run.checks else outcome
        heading = plain(f"{result.backend} ({role})" if role else result.backend)
        table.add_column(heading, ratio=1, overflow="fold")
    table.add_row(*(plain(_engine(result), "dim") for result in results))
    table.add_row(*(_answer(run, result) for result in results))
    table.add_row(*(plain(_footer(run, result), "dim") for result in results))
    for piece in ("prompt", "prompt_token_ids", "token_ids") if prompts else ():
        table.add_row(*(plain(f"{piece} ({r.source(piece)})\n{getattr(r, piece) or ''!r}") for r in results))
    return table


def _engine(result: Result) -> str:
    return ", ".join(result.engine.heading) if result.engine else ""


def _answer(run: Run, result: Result) -> Text:
    reference, given = run.result(run.reference), run.answer(result)
    expected = run.answer(reference) if reference.has_answer else given
    answer = _marked(expected.text, given.text)
    if given.reasoning:
        answer = plain("Reasoning: ", "dim") + _marked(expected.reasoning, given.reasoning) + "\n\n" + answer
    if given.calls:
        label = plain("\n" * bool(given.text) + "Tool calls: ", "dim")
        answer += label + _marked("\n".join(expected.calls), "\n".join(given.calls))
    for number, other in enumerate(result.other_answers, 2):
        answer += plain(f"\n\nAnswer {number}: ", "dim") + plain(other)
    if result.repeats and result.repeats.distinct > 1:
        for text, count in result.repeats.counts[:_REPEATS_SHOWN]:
            shown = text[:_LONGEST_REPEAT] + "…" * (len(text) > _LONGEST_REPEAT)
            answer += plain(f"\n{count} of {result.repeats.answers}: ", "dim") + plain(shown)
        if (rarer := result.repeats.distinct - _REPEATS_SHOWN) > 0:
            answer += plain(f"\n{rarer} more are in the JSON.", "dim")
    if result.repeats and result.repeats.error:
        answer += plain(f"\nA repeat failed: {result.repeats.error}", "red")
    if result.status != "ok":
        answer += plain("\n" * bool(result.text) + f"{result.status}: {result.error or ''}", "red")
    return answer


def _marked(expected: str, text: str) -> Text:
    at = first_difference(expected, text)
    return plain(text[:at]) + plain("" if at is None else text[at:], "underline")


def _footer(run: Run, result: Result) -> str:
    timings = result.timings
    facts = [
        result.prompt_token_count and f"{result.prompt_token_count} prompt tokens",
        timings.first_token and f"first token {timings.first_token:.2f} s",
        timings.tokens_per_second and f"{timings.tokens_per_second:.1f} tokens/s",
        result.finish_reason and f"finish: {result.finish_reason}",
    ]
    caveats = (f"{name}: {s.how}. {s.note}" for name, s in result.caveats(run.request.decoding).items())
    return "\n".join([", ".join(str(fact) for fact in facts if fact), *caveats, *result.notes])
