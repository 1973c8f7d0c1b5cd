"""A run without its images and text, or anything that they could be rebuilt from."""

from typing import Any

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import EXTRAS, Decoding, Support
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Experiment, Finding, Progress
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Origin, Result, Run

_MAY_HOLD_TEXT = {"stop", "json_schema", *EXTRAS} - {"n"}


def private(run: Run) -> Run:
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
            columns=tuple(Column(name=column.name, backend=column.backend) for column in request.columns),
            samples=request.samples,
        ),
        reference=run.reference,
        results=tuple(map(_result, run.results)),
        verdict=run.verdict,
        findings=tuple(map(_finding, run.findings)),
        experiments=tuple(
            Experiment(**experiment.model_dump(exclude={"text", "error"})) for experiment in run.experiments
        ),
        diagnosis=Progress(depth=run.diagnosis.depth, conclusion=run.diagnosis.conclusion),
        versions=run.versions,
        reduced=run.reduced,
    )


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
    safe |= {"where", "modules", "blocks"}
    return Finding(
        **finding.model_dump(include=safe),
        differences=tuple(Difference(stage=one.stage, kind=one.kind) for one in finding.differences),
        consequences=tuple(map(_finding, finding.consequences)),
    )
