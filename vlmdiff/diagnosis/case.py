"""A candidate column beside its reference, and the symptoms and hypotheses about it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.reconstruction import PASTED
from vlmdiff.schema.findings import Cause, Finding, Status
from vlmdiff.schema.run import Result, Run
from vlmdiff.transforms.overrides import Overrides

Analysis = TypeVar("Analysis")


@dataclass(frozen=True)
class ColumnEvidence:
    result: Result
    who: str
    """What a finding calls this column."""
    conversation: Conversation
    decoding: Decoding
    """What the request asked for. The backend's overrides are left out, because they may be the cause."""
    vocabulary: Vocabulary | None = None
    fixes: dict[str, str] = field(default_factory=dict)
    configured: ConfiguredBackend | None = None
    """None when the backend is gone or its config has changed, so that it cannot be asked again."""
    spelled: bool = False
    """The engine showed IDs and no text, and `result.prompt` is what those IDs spell."""

    @property
    def name(self) -> str:
        return self.result.backend

    @property
    def pasted(self) -> bool:
        return self.result.engine is not None and self.result.engine.engine == PASTED

    @property
    def departures(self) -> dict[str, Any]:
        return self.decoding.departures(self.result.settings or {}) if self.result.seen("settings") else {}

    @property
    def logprobs_are_raw(self) -> bool:
        """An unknown server may take them after the temperature and the penalties."""
        return self.result.seen("settings") or (self.decoding.greedy and not self.decoding.penalised)

    def fix(self, cause: Cause, otherwise: str, value: object = "the reference's value") -> str:
        """In the engine's own terms where its adapter has them."""
        return self.fixes.get(cause, otherwise).replace("{value}", str(value))


@dataclass(frozen=True)
class Symptom:
    """A finding, and what the verdict and the experiments need to know about it."""

    finding: Finding
    decisive: bool = True
    """Whether it makes the verdict a mismatch."""
    part: Literal["prompt", "pixels"] | None = None
    """The input that was seen to differ, which the reference can be given."""
    follows: tuple[Cause, ...] = ()
    """It is a consequence of the first of these causes that is found too."""
    imitation: Overrides | None = None
    """Should make the reference generate this column's answer."""
    cured: Callable[[Result], bool] | None = None
    """Whether the answer after the repair is rid of the symptom. By default, answers must converge."""

    def amended(self, **changes: Any) -> "Symptom":
        return replace(self, finding=self.finding.replace(**changes))

    def tested(self, experiment: int, proven: bool) -> "Symptom":
        status = "proven" if proven else self.finding.status
        return self.amended(status=status, experiments=(*self.finding.experiments, experiment))


@dataclass(frozen=True)
class Hypothesis:
    """Something that an engine may have done to inputs that it does not show."""

    cause: Cause
    action: str
    """What the engine did, as a phrase that follows its name."""
    imitation: Overrides = field(default_factory=Overrides)
    rewrite: Callable[[str], str] | None = None
    """Imitates it in the rendered prompt."""
    keep: slice | None = None
    """Imitates it in the prompt's IDs."""
    repair: Overrides | None = None
    repair_both: bool = True
    """The repair goes to the reference as well: it makes an input that the step leaves alone."""
    advice: str = ""
    """The fix, where the engine's own does not say it."""
    value: str = "the reference's value"
    likely: bool = True
    """Else it is a guess that costs a vision pass, and is tried last."""
    family: str = ""
    """Steps of one family look alike, so all are tried before one is named."""


@dataclass
class Case:
    run: Run
    blobs: Blobs
    candidate: ColumnEvidence
    reference: ColumnEvidence | None = None
    """None for the reference itself, and when the two cannot be compared."""
    replay: Replay | None = None
    _analyses: dict[object, Any] = field(default_factory=dict)

    def once(self, analyse: Callable[["Case"], Analysis]) -> Analysis:
        """Cache an analysis, since several causes read the same one."""
        if analyse not in self._analyses:
            self._analyses[analyse] = analyse(self)
        found: Analysis = self._analyses[analyse]
        return found

    @property
    def result(self) -> Result:
        return self.candidate.result

    @property
    def who(self) -> str:
        return self.candidate.who

    def both_saw(self, piece: str) -> bool:
        return bool(
            self.reference and self.reference.result.seen(piece) and self.candidate.result.seen(piece)
        )

    @property
    def has_images(self) -> bool:
        return any(self.candidate.conversation.images())

    @property
    def pair(self) -> tuple[str, ...]:
        return (self.candidate.name, self.reference.name) if self.reference else (self.candidate.name,)

    @property
    def everyone(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.run.request.columns if column.backend)

    def finding(
        self,
        cause: Cause,
        summary: str,
        fix: str,
        *evidence: str,
        status: Status = "observed",
        repair: Overrides | None = None,
        columns: tuple[str, ...] | None = None,
    ) -> Finding:
        return Finding(
            backend=self.candidate.name,
            cause=cause,
            status=status,
            summary=summary,
            fix=fix,
            evidence=evidence,
            repair=repair,
            repair_columns=() if repair is None else columns or (self.candidate.name,),
        )
