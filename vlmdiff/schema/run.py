"""One comparison and all that is known about it. This is the public JSON."""

from datetime import datetime
from typing import Any, Literal

from vlmdiff.inputs.decoding import Decoding, Support
from vlmdiff.schema.answers import Answer, same_answer, taken_apart
from vlmdiff.schema.checks import Check
from vlmdiff.schema.findings import Drift, Experiment, Finding, Progress, Verdict
from vlmdiff.schema.reduction import Reduced, Reduction
from vlmdiff.schema.repeats import Repeats
from vlmdiff.schema.request import Request
from vlmdiff.schema.timeline import Timeline
from vlmdiff.schema.trace import Trace
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

ResultStatus = Literal["running", "ok", "error", "cancelled", "interrupted"]
RunState = Literal["running", "diagnosing", "done", "interrupted"]


class Timings(Value):
    """In seconds. All but `waited` count from when the engine was sent the request."""

    waited: float = 0
    first_token: float | None = None
    total: float | None = None
    tokens_per_second: float | None = None


class Result(Trace):
    backend: str
    """The column's name."""
    status: ResultStatus = "running"
    error: Said | None = None
    activity: Said = ""
    """What a running column is waiting for."""
    timings: Timings = Timings()
    config: dict[str, Any] = {}
    """The backend's config, without secrets."""
    verdict: Verdict | None = None
    verdict_reason: Said = ""
    drift: Drift | None = None
    repeats: Repeats | None = when_used(None)
    only_quantised: bool = when_used(False)
    """It is inconclusive, and its quantisation could be all that differs."""

    @property
    def has_answer(self) -> bool:
        return self.status == "ok" and not self.inputs_only

    @property
    def tokens_not_rebuilt(self) -> int:
        """The engine's own count of prompt tokens, less that of the prompt which vlmdiff rebuilt for it."""
        if self.source("prompt_token_ids") != "reconstructed" or not self.prompt_token_count:
            return 0
        return self.prompt_token_count - len(self.prompt_token_ids or ())

    def caveats(self, decoding: Decoding) -> dict[str, Support]:
        """The settings that matter for this request and that the engine did not apply as asked."""
        return {
            name: support
            for name, support in self.support.items()
            if support.how != "applied" and not (name in Decoding.model_fields and decoding.is_neutral(name))
        }


class Origin(Value):
    """Who or what asked for a run."""

    author: str = "local"
    parent_id: str | None = None
    """The run that this one continues, repeats or was reduced from."""
    batch_id: str | None = None
    case: int | None = None
    example: str | None = None
    """The built-in example whose planted fault is in this run."""
    expected: str | None = None
    also_accepted: tuple[str, ...] = when_used(())
    """Other answers that count as the expected one."""
    batch_name: str = when_used("")
    case_label: Said = when_used("")
    answered_by: str | None = when_used(None)
    """For a request to /v1/chat/completions: the column whose answer the app was given."""

    @property
    def in_background(self) -> bool:
        """Nobody waits for its run."""
        return bool(self.batch_id or self.answered_by)


class Run(Value):
    id: str
    created_at: datetime
    state: RunState = "running"
    origin: Origin = Origin()
    request: Request
    reference: str
    results: tuple[Result, ...]
    verdict: Verdict = "inconclusive"
    findings: tuple[Finding, ...] = ()
    experiments: tuple[Experiment, ...] = ()
    diagnosis: Progress = Progress()
    notes: tuple[Said, ...] = ()
    versions: dict[str, str] = {}
    reduction: Reduction = Reduction()
    """The search for a smaller case of this run. While it goes on, `state` is `diagnosing`."""
    reduced: Reduced | None = None
    """Set when this run is itself a reduced case."""
    checks: tuple[Check, ...] = when_used(())
    """For a self-check: each comparison of the server with itself."""
    timeline: Timeline | None = when_used(None)
    """For a step of `vlmdiff bisect`: the whole of that search."""

    def result(self, name: str) -> Result:
        return next(result for result in self.results if result.backend == name)

    @property
    def answered(self) -> bool:
        return all(result.status == "ok" for result in self.results)

    @property
    def answers_differ(self) -> bool:
        answered = [result for result in self.results if result.has_answer]
        return not all(same_answer(answered[0], result) for result in answered[1:])

    def answer(self, result: Result) -> Answer:
        """Once any engine has parsed its answer, all are taken apart, so that like stands beside like."""
        return taken_apart(result) if any(one.parsed for one in self.results) else Answer(result.text)

    def blob_names(self) -> set[str]:
        """The SHA-256 of every upload and pixel tile that this run refers to."""
        tiles = (tile for result in self.results if result.pixels for tile in result.pixels.tiles)
        return self.request.conversation.blob_names() | {tile.sha256 for tile in tiles}

    def interrupted(self) -> "Run":
        """The run, marked as left unfinished by a process that has stopped."""
        if self.reduction.activity:
            error = say("vlmdiff stopped before the reduction ended.")
            return self.replace(
                state="interrupted" if any(r.status == "interrupted" for r in self.results) else "done",
                diagnosis=self.diagnosis.replace(activity=""),
                reduction=self.reduction.replace(activity="", error=error),
            )
        cut = {
            "status": "interrupted",
            "activity": "",
            "error": say("vlmdiff stopped before this answer ended."),
        }
        results = tuple(r.replace(**cut) if r.status == "running" else r for r in self.results)
        unfinished = any(result.status == "interrupted" for result in results)
        diagnosis = self.diagnosis.replace(
            activity="", note=say("vlmdiff stopped before the diagnosis ended.")
        )
        return self.replace(
            state="interrupted" if unfinished else "done", results=results, diagnosis=diagnosis
        )
