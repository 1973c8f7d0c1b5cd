"""The page, the terminal and both reports say the same things about a diagnosis."""

import html
import io
import json
import re

import pytest
from rich.console import Console

from cli.runs.terminal import print_run
from tests.ui.run.test_views import run_of
from ui.compare.chat import turns_of
from ui.compare.transcript import Transcript
from ui.report.documents import html_report, markdown_report
from ui.run.answers import render_verdict
from ui.run.panels import render_panel
from vlmdiff.diff.verdict_lines import headline
from vlmdiff.runs import privacy
from vlmdiff.schema.differences import Difference, Place
from vlmdiff.schema.findings import BlockError, Drift, Experiment, Finding, Progress
from vlmdiff.schema.reduction import Reduced, Size
from vlmdiff.schema.remedies import Remedy
from vlmdiff.schema.run import Result
from vlmdiff.schema.steps import Step
from vlmdiff.schema.trace import EngineInfo

ANSWER = Result(
    backend="a",
    status="ok",
    text="SECRET7",
    token_ids=(1, 2),
    logprobs=(Step(1, -0.1), Step(2, -0.1)),
    pieces={1: "SECRET", 2: "<b>7"},
)
DIFFERENCE = Difference(
    stage="template", kind="system", name="SECRET", place=Place(unit="character", index=3), candidate="SECRET"
)
FINDING = Finding(
    backend="b", cause="chat_template", status="observed", summary="It differs.", fix="Undo it."
)
SIZE = Size(turns=1, images=0, characters=5)
RUN = run_of(
    ANSWER, ANSWER.replace(backend="b", drift=Drift(mean=1, floor=0.1, by_token=(0.01, 2), outliers=(1,)))
).replace(
    state="done",
    findings=(FINDING.replace(differences=(DIFFERENCE,), harmless=True, fix_checked=True),),
    diagnosis=Progress(depth="full"),
    reduced=Reduced(
        backend="b", cause="model", left=("text", "fixes"), before=SIZE, after=SIZE, trials=1, complete=True
    ),
)


def printed(run, width=200, **options):
    print_run(run, Console(file=(file := io.StringIO()), width=width), **options)
    return file.getvalue()


VIEWS = {
    "page": lambda: str(Transcript(turns_of(RUN), [], "raw", 8).columns({1: RUN})) + render_verdict(RUN),
    "terminal": lambda: printed(RUN),
    "html": lambda: html_report(RUN, {}, False),
    "markdown": lambda: markdown_report(RUN, False),
    "private html": lambda: html_report(RUN, {}, True),
    "private markdown": lambda: markdown_report(RUN, True),
}


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_has_the_strip_and_what_the_diagnosis_concluded(view):
    shown = VIEWS[view]()
    for words in (
        "differs, harmless",
        "not seen",
        "same",
        "the floor is the drift that rounding alone gives",
        "harmless for this answer",
        "Fix (checked):",
        "The outlier is token 2",
        "This case still holds some of your text and the text of a fix that you applied.",
    ):
        assert words in html.unescape(shown)
    assert ("SECRET" in shown) == ("private" not in view)
    assert "<b>7" not in shown or view == "terminal"


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_names_the_place_and_the_pages_and_reports_plot_the_blocks(view, monkeypatch):
    blocks = (
        BlockError(name="eye.0", error=0, floor=0.002),
        BlockError(name="<i>layers.1", error=0.5, floor=0.002, at_fault=True),
    )
    placed = FINDING.replace(cause="model", where="language", modules=("<i>layers.1", "x"), blocks=blocks)
    monkeypatch.setitem(globals(), "RUN", RUN.replace(findings=(placed, placed)))
    shown = VIEWS[view]()
    assert "Where: language. Modules, worst first: " in shown
    assert len(re.findall(r"0\.5 +0\.002 +250\.0 #+ at fault", shown)) == (view != "terminal")
    if "markdown" not in view and view != "terminal":
        assert "<i>layers" not in shown
        assert re.findall(r'<rect class="(\w*)"[^>]*><title>[^<]*floor 0.002', shown) == ["", "outlier"]


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_begins_with_the_largest_proven_cause_and_has_its_experiments_last(view, monkeypatch):
    def wrong(name, drift):
        return ANSWER.replace(
            backend=name, text=name, verdict="mismatch", drift=Drift(mean=drift, floor=0.01)
        )

    def found(name, status, **more):
        return FINDING.replace(backend=name, status=status, summary=f"Found {status} in {name}", **more)

    failed = Result(backend="down", status="error", error="SECRET refused", verdict="inconclusive")
    run = run_of(ANSWER, failed, wrong("guess", 9), wrong("small", 0.1), wrong("large", 1)).replace(
        state="done",
        verdict="mismatch",
        diagnosis=Progress(depth="full"),
        experiments=(Experiment(backend="large", kind="repair", description="Tried this."),),
        findings=(
            found("guess", "suspected"),
            found("small", "proven", share=1),
            found("large", "observed"),
            found("large", "proven", share=0.5, experiments=(0,)),
        ),
    )
    monkeypatch.setitem(globals(), "RUN", run)
    shown = VIEWS[view]()
    order = [
        *("Found proven in large", "50% of the difference", "Found observed in large"),
        *("Found proven in small", "Found suspected in guess", "down failed, and gave no answer."),
    ]
    assert sorted(order, key=shown.index) == order
    assert ("SECRET refused" in shown) == ("private" not in view)
    if view == "terminal":
        assert "Tried this." not in shown and "--experiments" in shown
        assert "Experiment: Tried this." in printed(run, experiments=True)
    else:
        before = shown[: shown.index("Tried this.")]
        assert before.count("<details") > before.count("</details>")


@pytest.mark.parametrize("view", ["private html", "private markdown"])
def test_a_private_verdict_names_no_folder_and_does_not_take_blank_answers_for_equal(view, monkeypatch):
    engine = EngineInfo(engine="vllm", model="/home/SECRET/tuned")
    other = ANSWER.replace(backend="b", text="other", engine=engine, verdict="inconclusive")
    other = other.replace(verdict_reason="It calls its model /home/SECRET/tuned.")
    monkeypatch.setitem(globals(), "RUN", RUN.replace(results=(ANSWER, other), findings=()))
    shown = VIEWS[view]()
    assert "b answers differently from a" in shown and "its model tuned." in shown
    assert "SECRET" not in shown


@pytest.mark.parametrize("panel", ["prompt", "prompt_tokens"])
@pytest.mark.parametrize(("count", "said"), [(11, "8 more tokens"), (1, "2 fewer tokens"), (3, None)])
def test_a_rebuilt_prompt_is_marked_when_the_engines_own_count_contradicts_it(panel, count, said):
    reference = ANSWER.replace(prompt="abc", prompt_token_ids=(1, 1, 1), prompt_token_count=3)
    sources = dict.fromkeys(("prompt", "prompt_token_ids"), "reconstructed")
    rebuilt = reference.replace(backend="b", provenance=sources, prompt_token_count=count)
    marks = re.findall(r"data-miscounted>(.*?)<", render_panel(panel, run_of(reference, rebuilt), {}))
    assert [said in mark for mark in marks] == [True] * bool(said)


def test_a_fixs_template_can_be_copied_exactly():
    template = "{{ \"<b>\\n\" }} 'x'\r\n"
    shown = render_verdict(RUN.replace(findings=(FINDING.replace(remedies=(Remedy(template=template),)),)))
    assert json.loads(html.unescape(re.search(r'data-text="([^"]*)"', shown)[1])) == template


def test_the_private_form_keeps_a_differences_stage_and_kind_only():
    assert privacy.private(RUN).findings[0].differences == (Difference(stage="template", kind="system"),)


@pytest.mark.parametrize(("private", "links"), [(False, 5), (True, 1)])
def test_a_stage_in_the_report_links_only_to_a_panel_that_is_there(private, links):
    report = html_report(RUN, {}, private)
    anchors = re.findall(r'href="#(\w+)"', report)
    assert len(anchors) == links
    assert set(anchors) <= set(re.findall(r'<h2 id="(\w+)"', report))


def test_an_outlier_is_marked_in_the_chart_and_among_the_tokens():
    assert re.findall(r'class="run-pin".*?title="(Token \d)', render_panel("drift", RUN, {})) == ["Token 2"]
    assert re.findall(r'outlier" data-id="(\d)"', render_panel("output_tokens", RUN, {})) == ["2"]


def test_a_narrow_terminal_lists_the_stages_downwards():
    assert re.search(r"^template +differs, harmless", printed(RUN, 40), re.MULTILINE)


def test_the_headline_blames_no_candidate_for_a_fault_in_the_reference():
    alone = RUN.replace(verdict="mismatch", results=(RUN.result(RUN.reference),))
    assert headline(alone) == f"A fault was found in {RUN.reference}, the reference."
