"""A stand-alone script that reproduces one column's answer."""

import base64
import json
import pprint
import re
from pathlib import Path

from vlmdiff.diagnosis.conditions.caches import earlier_requests
from vlmdiff.errors import NotFoundError
from vlmdiff.inputs.images import Blobs
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_BODIES = Path(__file__).parents[1] / "templates" / "report"


def reproduction_script(run: Run, column: str, blobs: Blobs) -> str:
    """The data is written as Python literals, followed by the engine's own few lines."""
    result = next((one for one in run.results if one.backend == column), None)
    if result is None or result.raw_request is None:
        raise NotFoundError(
            say("The run holds no request for a column named {column!r}.", column=column[:64])
        )
    sent = _as_sent(run, result, blobs)
    findings = [finding for finding in run.findings if finding.backend == column]
    images = dict(zip((one.sha256 for one in sent.conversation.media()), _urls(sent), strict=True))
    earlier = [
        {
            one.sha256: url
            for one, url in zip(sent.conversation.media(), _urls(job), strict=True)
            if url != images[one.sha256]
        }
        for job in earlier_requests(sent, findings)
    ]
    engine = result.engine.model_dump(exclude_none=True) if result.engine else {}
    # A worker's request nests its settings. Any other is the body that a server was sent.
    kind = re.sub(r"\W", "", engine.get("engine", "")) if "decoding" in result.raw_request else "server"
    body = _BODIES / f"{kind}.py.txt"
    if not body.is_file():
        raise NotFoundError(
            say("There is no script for the engine of {column!r}. See its Raw panel.", column=column[:64])
        )
    config = {name: value for name, value in result.config.items() if name not in ("command", "overrides")}
    data = {
        "ENGINE": engine,
        "CONFIG": config,
        "REQUEST": result.raw_request,
        "RECORDED": result.text,
        "RECORDED_AT_FAULT": not run.checks,  # a self-check's answer was given without the condition
        "WHEN": [when for finding in findings for when in finding.when],
    }
    literals = (
        f"{name} = {pprint.pformat(value, width=110, sort_dicts=False)}" for name, value in data.items()
    )
    parts = [
        *literals,
        f"IMAGES = {json.dumps(images, indent=1)}",
        f"EARLIER = {json.dumps(earlier, indent=1)}",
    ]
    template = (_BODIES / "script_frame.py.txt").read_text("utf-8")
    return template.replace("# ENGINE\n", body.read_text("utf-8")).replace("# DATA", "\n".join(parts), 1)


def _urls(job: Job) -> list[str]:
    media = job.conversation.media()
    return [f"data:{one.mime};base64,{base64.b64encode(job.blobs[one.sha256]).decode()}" for one in media]


def _as_sent(run: Run, result: Result, blobs: Blobs) -> Job:
    """Transformed images are not stored, so the column's image steps, which are deterministic, run again."""
    column = run.request.column(result.backend)
    own = Overrides(images=result.config.get("overrides", {}).get("images", ()))
    job = Job(run.request.conversation, run.request.decoding, blobs)
    return job.with_overrides(*column.fixes, own, column.planted)
