"""The answers, the verdict and the findings."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from ui.rendering import render
from ui.run import bisect
from ui.run.panels import panels_of, stage_panels
from ui.run.text import markdown, marked_answer
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.diff.outliers import describe_outliers
from vlmdiff.diff.stages import DRIFT_AND_FLOOR, strips
from vlmdiff.runs import privacy
from vlmdiff.runs.reduction import sentences
from vlmdiff.runs.reduction.target import reducible_columns
from vlmdiff.schema.run import Run


def render_answers(run: Run, live: bool = True, private: bool = False) -> str:
    """A running column's text is left out: the page fills it in."""
    settled = run.state != "running"
    stages = strips(run) if settled else {}  # They need evidence that the private form leaves out.
    run = privacy.private(run) if private else run
    reference = run.result(run.reference)
    return render(
        "run/answers.html",
        run=run,
        live=live,
        private=private,
        divergence=describe_divergence(run) if settled and not private else "",
        panels=panels_of(run, private) if settled else {},
        strips=stages,
        stage_panels=stage_panels(run),
        bisect=bisect,
        drift_and_floor=DRIFT_AND_FLOOR,
        describe_outliers=describe_outliers,
        reducible=reducible_columns(run) if live and settled else [],
        sentences=sentences,
        reference=reference,
        marked=marked_answer,
        markdown=markdown,
    )


async def frames(runs: AsyncIterator[Run]) -> AsyncIterator[dict[str, Any]]:
    """The page's state, whenever it changes. Gradio sends diffs, so only new text crosses the network."""
    drawn: object = None
    sent: dict[str, Any] = {}
    async for run in runs:
        progress = [(r.status, r.activity, bool(r.reasoning), r.engine) for r in run.results]
        showing = (progress, run.notes) if run.state == "running" else run
        if showing is drawn or showing == drawn:
            html = sent["html"]
        elif all(result.status == "running" for result in run.results):
            html = render_answers(run)  # no text is drawn yet, and first tokens must not wait for a thread
        else:
            html = await asyncio.to_thread(render_answers, run)
        frame = {
            "id": run.id,
            "state": run.state,
            "depth": run.diagnosis.depth,
            "reference": run.reference,
            "reduction": run.reduction.model_dump(),
            "html": html,
            "columns": [
                {"name": r.backend, "status": r.status, "text": r.text, "inputs_only": r.inputs_only}
                for r in run.results
            ],
        }
        drawn = showing
        if frame != sent:
            yield (sent := frame)
