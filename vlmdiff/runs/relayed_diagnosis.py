"""Diagnosing a run in which a server answered an app's request as it came.

A diagnosis takes it that every column decoded as `request.decoding` says. Such a server used its own defaults
and fields that vlmdiff does not know, so the diagnosis is shown only what can be judged in spite of that.
"""

from collections.abc import AsyncIterator

from vlmdiff.diagnosis import stages
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.findings import Depth, Finding, Progress
from vlmdiff.schema.run import Result, Run
from vlmdiff.schema.trace import Trace
from vlmdiff.sentences import joined, say

WHOLE_REQUEST = "request"
"""The key in `Result.support` for a request that the run does not hold all of."""
_NOT_COMPARED = say("It was not compared, since the run does not hold all that the server was sent.")
_OWN_DEFAULTS = say(
    "The server decoded with defaults of its own, which were not observed. Run it again to compare the "
    "answers with every setting given."
)
_TOKENS = ("token_ids", "logprobs")
_ANSWER = (
    *("text", "reasoning", "tool_calls", "generated", "other_answers"),
    *("finish_reason", "stop_reason", "completion_token_count", "inputs_only"),
)


def unknown_settings(result: Result) -> set[str]:
    return {name for name, support in result.support.items() if support.how == "unknown"}


async def diagnose(run: Run, blobs: Blobs, pool: BackendPool, depth: Depth) -> AsyncIterator[Run]:
    relayed = next(filter(unknown_settings, run.results), None)
    if relayed is None:
        async for update in stages.diagnose(run, blobs, pool, depth):
            yield update
    elif WHOLE_REQUEST in relayed.support:
        judged = _with(run, relayed.replace(verdict_reason=_NOT_COMPARED))
        yield judged.replace(diagnosis=Progress(depth=depth))
    else:
        hidden = () if _agrees(run, relayed) else (*_TOKENS, *_ANSWER)
        async for update in stages.diagnose(_with(run, _without(relayed, hidden)), blobs, pool, depth):
            findings = tuple(one for one in update.findings if not _assumes_a_temperature(one, relayed))
            restored = _restored(update.result(relayed.backend), relayed, hidden)
            yield _with(update, restored).replace(findings=findings)


def _assumes_a_temperature(finding: Finding, relayed: Result) -> bool:
    """The run's temperature is what the other backends were sent. The server's own was not observed."""
    about_its_sampling = (finding.backend, finding.cause) == (relayed.backend, "sampling")
    return about_its_sampling and "temperature" in unknown_settings(relayed)


def _agrees(run: Run, relayed: Result) -> bool:
    """An app that asked for greedy decoding got the reference's answer, whatever the other defaults are."""
    reference = run.result(run.reference)
    return (
        run.request.decoding.greedy
        and unknown_settings(relayed).isdisjoint({"temperature", "max_tokens"})
        and reference is not relayed
        and reference.has_answer
        and same_answer(reference, relayed)
    )


def _without(relayed: Result, hidden: tuple[str, ...]) -> Result:
    """With no config, no experiment asks the backend again: it would be sent other settings than these."""
    blank = Trace(inputs_only=True)
    sources = relayed.provenance | {name: "unavailable" for name in _TOKENS if name in hidden}
    return relayed.replace(**{name: getattr(blank, name) for name in hidden}, config={}, provenance=sources)


def _restored(judged: Result, relayed: Result, hidden: tuple[str, ...]) -> Result:
    reason = judged.verdict_reason
    if judged.verdict == "inconclusive" and relayed.status == "ok" and not reason.endswith(_OWN_DEFAULTS):
        reason = joined([reason, _OWN_DEFAULTS])
    return judged.replace(
        **{name: getattr(relayed, name) for name in (*hidden, "config")},
        provenance=judged.provenance | {name: relayed.source(name) for name in _TOKENS},
        verdict_reason=reason,
    )


def _with(run: Run, result: Result) -> Run:
    return run.replace(results=tuple(result if old.backend == result.backend else old for old in run.results))
