"""What a batch keeps of each answer, so that a summary never has to open a run."""

import hashlib
import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any, Literal

from vlmdiff.batches.scores import Scored, scored
from vlmdiff.batches.scoring import Match
from vlmdiff.config.quantisation import bits_between
from vlmdiff.inputs.images import DEEP_MODES, ImagePart
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.findings import Cause, Status, Verdict
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import edited, say
from vlmdiff.values import Said, Value

Outcome = Literal["answered", Verdict, "error"]
"""`answered` is the outcome of the reference, which has no verdict of its own."""
OUTCOMES: tuple[Outcome, ...] = ("answered", "identical", "noise", "inconclusive", "mismatch", "error")
"""From best to worst."""
EXIT_CODES: dict[Outcome, int] = {"identical": 0, "noise": 0, "mismatch": 1, "error": 2, "inconclusive": 3}
DRIFT_EDGES = tuple(2 ** (half / 2) for half in range(-4, 13))
"""The drift histogram's bin edges, in multiples of the floor. Band 0 is everything under the first."""


def short_digest(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:16]


class CaseFinding(Value):
    """A finding, without what is particular to one run."""

    cause: Cause
    status: Status
    summary: Said
    fix: Said

    @property
    def key(self) -> str:
        """Tells apart the faults of one cause by their summaries, without the numbers that vary by case."""
        return short_digest(self.cause, re.sub(r"\d+([.,]\d+)*", "#", self.summary))


class CaseResult(Scored):
    backend: str
    outcome: Outcome
    overall: Outcome
    """The outcome of the whole run."""
    group: str
    """A digest shared by cases with the same outcome, first findings and kind of input on this backend."""
    diagnosed: bool
    findings: tuple[CaseFinding, ...]
    error: Said
    engine: str
    answer: str
    """A digest of the text."""
    drift_band: int | None
    first_token: float | None
    seconds: float | None
    bits: int | None = None
    """If it or the reference is quantised. This and the rest are None for the reference."""
    tokens: int | None = None
    """How many `top_agreement` and `kl` are over."""
    top_agreement: float | None = None
    kl: float | None = None
    changed: bool | None = None
    """None for a sampled case, whose answers differ in any event."""
    reference_match: Match | None = None
    only_quantised: bool | None = None

    @property
    def lost(self) -> bool:
        return self.match is not None and Match.WRONG <= self.match < (self.reference_match or Match.WRONG)

    @property
    def kind(self) -> str:
        """A digest of the outcome and findings. With `group`, it decides which causes count this case."""
        return short_digest(self.outcome, self.diagnosed, sorted((f.key, f.status) for f in self.findings))


def results_of(run: Run) -> list[CaseResult]:
    traits = _traits(run.request)
    results = [_case_result(run, result, traits) for result in run.results]
    reference = next(result for result in results if result.backend == run.reference)
    return [one if one is reference else one.replace(reference_match=reference.match) for one in results]


def _case_result(run: Run, result: Result, traits: list[str]) -> CaseResult:
    ok, engine = result.status == "ok", result.engine
    unjudged: Outcome = "answered" if result.backend == run.reference else "inconclusive"
    outcome = (result.verdict or unjudged) if ok else "error"
    own = [f for f in run.findings if f.backend == result.backend]
    causes = [f for f in own if not f.harmless] or own
    findings = tuple(
        CaseFinding(cause=f.cause, status=f.status, summary=f.summary, fix=f.fix) for f in causes
    )
    error = result.error or say("The answer was {status}.", status=say(result.status))
    floors = result.drift.floors if result.drift else None
    return CaseResult(
        backend=result.backend,
        outcome=outcome,
        overall=run.verdict if run.answered else "error",
        group=short_digest(outcome, sorted(finding.key for finding in findings), traits),
        diagnosed=run.diagnosis.depth == "full",
        findings=findings,
        error="" if ok else edited(error, lambda words: words[:500]),
        engine=" ".join(filter(None, (engine.engine, engine.version))) if engine and ok else "",
        answer=short_digest(result.said),
        drift_band=None if floors is None else bisect_right(DRIFT_EDGES, floors),
        first_token=result.timings.first_token if ok else None,
        seconds=result.timings.total if ok else None,
        **dict(scored(run, result)),
        **({} if result.backend == run.reference else _cost(run, result)),
    )


def _cost(run: Run, result: Result) -> dict[str, Any]:
    reference, drift = run.result(run.reference), result.drift
    cost: dict[str, Any] = {
        "bits": bits_between(reference, result),
        "only_quantised": result.only_quantised,
    }
    if reference.has_answer and result.has_answer and run.request.decoding.greedy:
        cost["changed"] = not same_answer(reference, result)
    if drift and drift.kl is not None:
        cost |= {"tokens": len(drift.by_token), "top_agreement": drift.top_agreement, "kl": drift.kl}
    return cost


def _traits(request: Request) -> list[str]:
    """Features of the input that a fault may depend on. Cases are grouped by them before experiments."""
    conversation, decoding = request.conversation, request.decoding
    images = list(conversation.images())
    traits = {
        f"{min(len(images), 2)} images": True,
        "text first": any(
            isinstance(part, ImagePart) and not isinstance(before, ImagePart)
            for message in conversation.messages
            for before, part in zip(message.parts, message.parts[1:], strict=False)
        ),
        "video": any(conversation.videos()),
        **dict.fromkeys(decoding.extras, True),
        "history": any(message.role == "assistant" for message in conversation.messages),
        "system": conversation.system is not None,
        "empty system": conversation.system == "",
        "sampled": not decoding.greedy,
        "constrained": decoding.constrained,
    }
    own = {trait for image in images for trait in _image_traits(image)}
    return sorted(own | {trait for trait, holds in traits.items() if holds})


def _image_traits(image: ImagePart) -> Iterable[str]:
    traits = {
        "rotated": image.orientation != 1,
        "transparent": image.transparent,
        "deep": image.mode in DEEP_MODES,
        "not RGB": image.mode not in ("RGB", "RGBA"),
        "large": image.width * image.height > 4e6,
        "thin": abs(math.log(max(image.width, 1) / max(image.height, 1))) > math.log(4),
    }
    return (trait for trait, holds in traits.items() if holds)
