"""The answers, the verdict and the findings."""

from typing import Any

from ui.rendering import render
from ui.run import bisect
from ui.run.panels import panels_of, stage_panels
from ui.run.text import marked_answer
from vlmdiff.diagnosis.explain import timeline
from vlmdiff.diagnosis.replay.recorded import is_golden
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.outliers import describe_outliers
from vlmdiff.diff.stages import about_drift, strips
from vlmdiff.diff.verdict_lines import about_the_rest, headline, leads, verdict_lines
from vlmdiff.runs import privacy
from vlmdiff.runs.reduction import sentences
from vlmdiff.runs.reduction.target import reducible_columns
from vlmdiff.schema.run import Run


def render_answers(run: Run, private: bool = False) -> str:
    """For a report, with no button."""
    return render("run/answers.html", marked=marked_answer, **_values(run, False, private))


def render_verdict(run: Run) -> str:
    return render("run/verdict.html", **_values(run, True, False))


def can_ask_again(run: Run) -> bool:
    """The page has no golden file to ask."""
    return not is_golden(run.result(run.reference))


def _values(run: Run, live: bool, private: bool) -> dict[str, Any]:
    settled = run.state != "running"
    run = privacy.without_local_paths(run) if private else run
    lines = verdict_lines(run) if settled else []
    from_all_the_evidence = {  # The private form leaves some of it out.
        "lines": lines,
        "headline": headline(run) if settled and not leads(lines) else "",
        "the_rest": about_the_rest(run) if settled else "",
        "strips": strips(run) if settled else {},
    }
    run = privacy.private(run) if private else run
    asks = live and can_ask_again(run)
    return from_all_the_evidence | {
        "run": run,
        "live": live,
        "asks": asks,
        "private": private,
        "divergence": describe_divergence(run) if settled and not private and run.answers_differ else "",
        "panels": panels_of(run, private) if settled else {},
        "stage_panels": stage_panels(run),
        "bisect": bisect,
        "about_drift": about_drift(run),
        "describe_outliers": describe_outliers,
        "reducible": reducible_columns(run) if asks and settled else [],
        "sentences": sentences,
        "timeline_words": timeline,
    }
