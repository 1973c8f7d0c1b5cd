"""A run as one HTML file, as a notebook's output, or as Markdown for a GitHub issue."""

import re
from collections.abc import Iterator

from markupsafe import Markup

from ui.i18n.language import speaking
from ui.rendering import STATIC, render
from ui.report.timeline import timeline_lines
from ui.run import bisect
from ui.run.answers import render_answers
from ui.run.panels import panels_of, render_panel
from ui.run.pictures import inline
from vlmdiff.control_characters import markdown_line, spelled_out
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.outliers import describe_outliers
from vlmdiff.diff.stages import Cell, about_drift, strips
from vlmdiff.diff.verdict_lines import Line, about_the_rest, headline, verdict_lines
from vlmdiff.inputs.conversation import TextPart
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.videos import VideoPart
from vlmdiff.runs import privacy
from vlmdiff.runs.reduction.sentences import describe_leftovers, describe_reduced
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.run import Result, Run

_LEFT_OUT = "Images, text and token IDs are left out of this report."
_MAX_BLOCK = 3000
"""GitHub takes 65,536 characters in an issue."""


@speaking("en")
def html_report(run: Run, blobs: Blobs, private: bool) -> str:
    answers = Markup(render_answers(run, private))
    if private:
        run, blobs = privacy.private(run), {}
    panels = [
        (name, panel.title, Markup(render_panel(name, run, blobs, live=False)))
        for name, panel in panels_of(run, private).items()
    ]
    return render(
        "report/report.html",
        run=run,
        left_out=_LEFT_OUT if private else "",
        answers=answers,
        panels=panels,
        picture=lambda image: inline(blobs[image.sha256], 900),
        style=_style(),
    )


@speaking("en")
def notebook_view(run: Run) -> str:
    """A fragment with no script and no image, since a notebook keeps it."""
    answers, prompts = render_answers(run), render_panel("prompt", run, {}, live=False)
    return render(
        "report/notebook.html", run=run, answers=Markup(answers), prompts=Markup(prompts), style=_style()
    )


def _style() -> Markup:
    return Markup("".join((STATIC / name).read_text("utf-8") for name in ("base.css", "run/run.css")))


@speaking("en")
def markdown_report(run: Run, private: bool) -> str:
    run = privacy.without_local_paths(run) if private else run
    # These need evidence that the private form leaves out.
    title, verdicts, the_rest, stages = headline(run), verdict_lines(run), about_the_rest(run), strips(run)
    if private:
        run = privacy.private(run)
    lines = timeline_lines(run.timeline, markdown_line) if run.timeline else []
    lines += [f"## vlmdiff: {run.verdict}", "", f"**{markdown_line(title)}**", ""]
    for line in verdicts:
        lines += [f"- **{markdown_line(line.backend)}** ({line.state or 'reference'})"]
        lines += [f"  {text}" for text in _explained(run, line)]
    lines += ["", *(f"{markdown_line(text)}\n" for text in (the_rest, run.diagnosis.note) if text)]
    if run.origin.example:
        lines += ["This is a built-in example: its fault is planted.", ""]
    for column in (column for column in run.request.columns if column.fixes):
        lines += [f"**{markdown_line(column.about_its_fixes)}**", ""]
    if run.reduced:
        lines += [f"{markdown_line(describe_reduced(run.reduced))} **{describe_leftovers(run.reduced)}**", ""]
    lines += ["### Evidence", "", _LEFT_OUT if private else markdown_line(describe_divergence(run)), ""]
    lines += ["| column | engine | model | dtype | device | prompt tokens | verdict |", "|---" * 7 + "|"]
    lines += [_row(run, result) for result in run.results]
    reasons = ((r.backend, f"{r.verdict_reason} {describe_outliers(r)}".strip()) for r in run.results)
    lines += [*_stages(stages), ""]
    lines += [f"- {markdown_line(f'{name}: {reason}')}" for name, reason in reasons if reason]
    lines += ["", about_drift(run)]
    if found := [run.findings[index] for line in verdicts for index in line.findings]:
        lines += ["", "<details><summary>Each finding's evidence and experiments</summary>", ""]
        lines += [*(text for finding in found for text in _details(run, finding)), "", "</details>"]
    for name, blocks in {one.backend: one.blocks for one in run.findings if one.blocks}.items():
        lines += ["", f"### Inside {markdown_line(name)}'s model", "", _fenced(bisect.as_text(blocks))]
    lines += ["", "### Request", "", _fenced(run.request.decoding.model_dump_json())]
    if not private:
        lines += [_fenced(_conversation(run))]
        for result in run.results:
            lines += [f"### {markdown_line(result.backend)}", "", *_answer(run, result)]
            if result.prompt:
                lines += [f"Prompt ({result.source('prompt')}):", "", _fenced(result.prompt)]
    lines += [f"Run {run.id}, vlmdiff {markdown_line(run.versions.get('vlmdiff', ''))}.", ""]
    return spelled_out("\n".join(lines))


def _answer(run: Run, result: Result) -> list[str]:
    answer = run.answer(result)
    reasoning = ["Reasoning:", "", _fenced(answer.reasoning), "Answer:", ""] if answer.reasoning else []
    return [*reasoning, _fenced(result.error or answer.said)]


def _stages(by_column: dict[str, tuple[Cell, ...]]) -> list[str]:
    if not by_column:
        return []
    titles = {cell.stage: cell.title for cell in max(by_column.values(), key=len)}
    rows = [["column", *titles.values()], ["---"] * (len(titles) + 1)]
    for name, cells in by_column.items():
        labels = {c.stage: f"**{c.label}**" if c.state == "differs" else c.label for c in cells}
        rows.append([markdown_line(name), *(labels.get(stage, "") for stage in titles)])
    return ["", *(f"| {' | '.join(row)} |" for row in rows)]


def _row(run: Run, result: Result) -> str:
    engine = result.engine
    about: tuple[object, ...] = ("",) * 4
    if engine:
        about = (f"{engine.engine} {engine.version or ''}", engine.model, engine.dtype, engine.device)
    outcome = result.verdict if result.status == "ok" else result.status
    verdict: str | None = "reference" if result.backend == run.reference else outcome
    if run.request.column(result.backend).fixes:
        verdict = f"{verdict}, with a fix"
    cells = (result.backend, *about, result.prompt_token_count, verdict)
    return "| " + " | ".join(markdown_line(str(cell or "")) for cell in cells) + " |"


def _explained(run: Run, line: Line) -> Iterator[str]:
    yield from (f"- {markdown_line(text)}" for text in (line.why, run.result(line.backend).error) if text)
    for finding in (run.findings[index] for index in line.findings):
        yield _said(finding)
        if finding.fix:
            yield f"  - {markdown_line(finding.labelled_fix)}"
    if line.remark:
        yield f"- {markdown_line(line.remark)}"


def _said(finding: Finding) -> str:
    summary = markdown_line(finding.summary)
    return f"- **{finding.standing}** `{finding.cause}`: {summary}{finding.about_its_share}"


def _details(run: Run, finding: Finding) -> list[str]:
    details = [*filter(None, [finding.place]), *finding.evidence]
    details += [f"Experiment: {run.experiments[index].outcome}" for index in finding.experiments]
    below = [f"- {markdown_line(detail)}" for detail in details]
    below += [line for consequence in finding.consequences for line in _details(run, consequence)]
    return [_said(finding), *(f"  {line}" for line in below)]


def _conversation(run: Run) -> str:
    def shown(part: object) -> str:
        if isinstance(part, TextPart):
            return part.text
        if isinstance(part, VideoPart):
            return "[{mime} {width}x{height}, {frames} frames at {fps:g} a second]".format_map(vars(part))
        return "[{mime} {width}x{height} {mode}, EXIF orientation {orientation}]".format_map(vars(part))

    turns = (
        f"{m.role}: {''.join([*map(shown, m.parts), *map(str, m.tool_calls)])}"
        for m in run.request.conversation.messages
    )
    return "\n".join(turns)


def _fenced(text: str) -> str:
    if len(text) > _MAX_BLOCK:
        text = f"{text[:_MAX_BLOCK]}\n[{len(text) - _MAX_BLOCK:,} more characters are in the HTML report]"
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"
