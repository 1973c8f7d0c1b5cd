"""What `vlmdiff bisect` prints."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from backends.launch.logs import log_folder
from cli.runs.terminal import plain, print_run
from cli.runs.timeline import print_timeline
from vlmdiff.batches.results import EXIT_CODES, Outcome
from vlmdiff.diagnosis.explain import timeline as words
from vlmdiff.errors import InputError
from vlmdiff.runs.store import Store
from vlmdiff.runs.whereabouts import without_whereabouts
from vlmdiff.schema.timeline import Ending, Timeline, TimelineStep

_VERDICTS: dict[Ending, Outcome] = {"found": "mismatch", "no_difference": "noise"}
"""Any other ending is inconclusive."""
_stderr = Console(stderr=True, highlight=False, soft_wrap=True)


def print_start(timeline: Timeline, cases: int, flags: Sequence[str], resumed: int) -> None:
    among = f"the switches {'; '.join(flags)}" if flags else f"{len(timeline.versions)} versions"
    against = "with the model as the reference" if timeline.has_reference else "with no reference"
    _stderr.print(plain(f"Bisect {timeline.id}: {cases} case{'s' * (cases > 1)}, {against}, among {among}."))
    if resumed:
        _stderr.print(plain(f"Resuming after step {resumed}. --fresh starts anew."))


def print_step(number: int, step: TimelineStep) -> None:
    said = f"{words.mark(step)}. {words.reason(step)}"
    _stderr.print(plain(f"Step {number}, {words.label(step)}: {said}".strip()))
    if step.error:
        _stderr.print(plain(f"The logs are in {log_folder()}.", "dim"))


def write(timeline: Timeline, store: Store, as_json: bool, report: Path | None) -> int:
    verdict = _VERDICTS.get(timeline.ending, "inconclusive")
    if verdict == "noise" and not (timeline.good or timeline.has_reference):
        verdict = "inconclusive"  # No switch changes the answer, and nothing says that it is right.
    last = timeline.run_id or next(filter(None, (step.run_id for step in reversed(timeline.steps))))
    if as_json:
        if timeline.run_id and not timeline.has_reference:
            timeline = timeline.replace(findings=store.get(timeline.run_id).findings)
        summary = " ".join(sentence for sentence in words.conclusion(timeline))
        document = {"verdict": verdict, "summary": summary} | timeline.model_dump(mode="json")
        sys.stdout.buffer.write(json.dumps(document, ensure_ascii=False).encode() + b"\n")
    else:
        console = Console(highlight=False)
        if timeline.run_id:
            print_run(store.get(timeline.run_id).replace(timeline=None), console)
            console.print()
        print_timeline(timeline, console)
        console.print(plain(f"For an issue: vlmdiff report {last} --format markdown", "dim"), soft_wrap=True)
    if report:
        from ui.report.documents import markdown_report

        try:
            report.write_text(markdown_report(without_whereabouts(store.get(last)), private=False), "utf-8")
        except OSError as error:
            raise InputError(f"Cannot write {report}: {error.strerror}. Run {last} has the result.") from None
    return EXIT_CODES[verdict]
