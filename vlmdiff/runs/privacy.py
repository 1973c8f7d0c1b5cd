"""A run without its images and text, or anything that they could be rebuilt from."""

import json
from pathlib import PureWindowsPath
from typing import Any

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import EXTRAS, Decoding, Support
from vlmdiff.runs.whereabouts import is_folder
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Experiment, Finding, Progress
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Origin, Result, Run
from vlmdiff.schema.timeline import Timeline
from vlmdiff.transforms.overrides import Overrides

_MAY_HOLD_TEXT = {"stop", "json_schema", *EXTRAS} - {"n"}


def private(run: Run) -> Run:
    return without_local_paths(_safe_fields(run))


def without_local_paths(run: Run) -> Run:
    document = run.model_dump_json()
    for path in sorted(_local_paths(run), key=len, reverse=True):  # a sentence can name the model too
        document = document.replace(_in_json(path), _in_json(PureWindowsPath(path).name))
    return Run.model_validate_json(document)


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _local_paths(run: Run) -> set[str]:
    """The folders of models and adapters."""
    engines = [result.engine for result in run.results if result.engine]
    names = {name for engine in engines for name in (engine.model or "", *engine.libraries.values())}
    return set(filter(is_folder, names))


def _safe_fields(run: Run) -> Run:
    """Built from a list of what is safe, so that a field added later is left out."""
    request = run.request
    return Run(
        id=run.id,
        created_at=run.created_at,
        state=run.state,
        origin=Origin(author="", example=run.origin.example),
        request=Request(
            conversation=Conversation(messages=()),
            decoding=Decoding.model_validate(_without_text(request.decoding.model_dump())),
            columns=tuple(map(_column, request.columns)),
            samples=request.samples,
        ),
        reference=run.reference,
        results=tuple(map(_result, run.results)),
        verdict=run.verdict,
        findings=tuple(map(_finding, run.findings)),
        experiments=tuple(
            Experiment(**experiment.model_dump(exclude={"text", "error"})) for experiment in run.experiments
        ),
        diagnosis=Progress(
            depth=run.diagnosis.depth, conclusion=run.diagnosis.conclusion, calls=run.diagnosis.calls
        ),
        # The reason for a check that was not made can be a server's own words.
        checks=tuple(one.replace(detail="") if one.status == "not_made" else one for one in run.checks),
        versions=run.versions,
        reduced=run.reduced,
        timeline=run.timeline and _timeline(run.timeline),
    )


def _timeline(timeline: Timeline) -> Timeline:
    """A case's label can be a file's name, and an error can quote the request."""
    return timeline.replace(
        case="",
        steps=tuple(step.replace(error="") for step in timeline.steps),
        findings=tuple(map(_finding, timeline.findings)),
        gone=tuple(map(_finding, timeline.gone)),
    )


def _column(column: Column) -> Column:
    """A fix can hold text. That there was one stays, since the verdict is for the column with it."""
    return Column(name=column.name, backend=column.backend, fixes=(Overrides(),) * bool(column.fixes))


def _without_text(settings: dict[str, Any]) -> dict[str, Any]:
    safe = Decoding.model_fields.keys() - _MAY_HOLD_TEXT
    return {name: value for name, value in settings.items() if name in safe}


def _result(result: Result) -> Result:
    return Result(
        backend=result.backend,
        status=result.status,
        engine=result.engine,
        finish_reason=result.finish_reason,
        prompt_token_count=result.prompt_token_count,
        completion_token_count=result.completion_token_count,
        settings=result.settings and _without_text(result.settings),
        support={name: Support(how=support.how) for name, support in result.support.items()},
        provenance=result.provenance,
        timings=result.timings,
        verdict=result.verdict,
        verdict_reason=result.verdict_reason,
        drift=result.drift and result.drift.replace(by_token=()),
        only_quantised=result.only_quantised,
        repeats=result.repeats and result.repeats.replace(samples=(), error=None),
    )


def _finding(finding: Finding) -> Finding:
    safe = {"backend", "cause", "status", "summary", "fix", "experiments", "harmless", "fix_checked"}
    safe |= {"share", "where", "when", "modules", "blocks"}
    return Finding(
        **finding.model_dump(include=safe),
        differences=tuple(Difference(stage=one.stage, kind=one.kind) for one in finding.differences),
        consequences=tuple(map(_finding, finding.consequences)),
    )
