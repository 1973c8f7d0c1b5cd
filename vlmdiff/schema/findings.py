"""What diagnosis says about a run."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import model_validator

from vlmdiff.schema.differences import Difference
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import joined, say
from vlmdiff.transforms.overrides import Overrides
from vlmdiff.values import Said, Value, when_used

Verdict = Literal["identical", "noise", "inconclusive", "mismatch"]
VERDICTS: tuple[Verdict, ...] = ("identical", "noise", "inconclusive", "mismatch")
"""From best to worst."""

Cause = Literal[
    "truncation",
    "image_order",
    "chat_template",
    "tokenizer",
    "image_size",
    "image_pixels",
    "video",
    "stale_cache",
    "model",
    "sampling",
    "decoding",
    "stop_tokens",
    "structured_output",
    "detokenization",
]
"""In causal order: from the request to the text."""

Where = Literal[
    "vision",
    "projector",
    "positions",
    "attention_mask",
    "language",
    "head",
    "adapter",
    "kv_cache",
    "precision",
]
"""The part of a model that a fault is in."""

When = Literal["load", "intermittent", "warm_cache", "long_prompt", "decode", "stream"]
"""A condition without which a fault does not show."""

Status = Literal["suspected", "observed", "proven"]
Depth = Literal["static", "replay", "full"]
"""How far diagnosis goes: comparisons that need no model, then the replay, then experiments."""


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index, default="inconclusive")


class BlockError(Value):
    """How far one block's output is from the reference's, when both are given the same input."""

    name: str
    error: float
    floor: float
    """The same figure for harmless rounding."""
    at_fault: bool = False

    @property
    def floors(self) -> float:
        return self.error / self.floor


class Finding(Value):
    backend: str
    cause: Cause
    status: Status
    summary: Said
    """One plain sentence. It never quotes the conversation or an answer: private reports keep it."""
    fix: Said = ""
    evidence: tuple[Said, ...] = ()
    """May quote the conversation and answers."""
    repair: Overrides | None = None
    """The fix as a change to the request, where there is one."""
    repair_columns: tuple[str, ...] = ()
    """The columns that `repair` applies to."""
    remedies: tuple[Remedy, ...] = when_used(())
    """The fix as changes to the server, where it can be stated exactly. `fix` has them in words."""
    experiments: tuple[int, ...] = ()
    """Indexes into the run's experiments."""
    consequences: tuple["Finding", ...] = ()
    differences: tuple[Difference, ...] = ()
    """What the sentences were made from: `summary` from the first, and `evidence` from the rest."""
    share: float | None = None
    """The part of the drift above the floor that it accounts for, from 0 to 1. None when not measured."""
    harmless: bool = False
    """The difference is real, and an experiment showed that it does not change this answer."""
    fix_checked: bool = False
    """The request was sent again with `repair`, and the difference was gone."""
    where: Where | None = None
    """For the cause `model`. None when it is unknown."""
    when: tuple[When, ...] = ()
    """Empty when the fault needs no condition, or none was found."""
    modules: tuple[str, ...] = ()
    """The blocks at fault, worst first, as the reference's `named_modules()` names them."""
    blocks: tuple[BlockError, ...] = when_used(())
    """Every block that a bisect measured, in the order in which they run."""

    @property
    def about_its_share(self) -> str:
        """To follow the summary."""
        return "" if self.share is None or self.harmless else f" ({self.share:.0%} of the difference)"

    @property
    def standing(self) -> str:
        return f"{self.status}, harmless for this answer" if self.harmless else self.status

    @property
    def fix_label(self) -> str:
        if self.fix_checked:
            return say("Fix (checked):")
        return say("What can be done:" if any(one.no_setting for one in self.remedies) else "Fix to try:")

    @property
    def labelled_fix(self) -> str:
        return self.fix and f"{self.fix_label} {self.fix}"

    @property
    def place(self) -> str:
        """`where` and `modules`, in a line."""
        where = self.where and say("Where: {part}.", part=say(self.where))
        modules = say(
            "Modules, worst first: {names}." if self.modules[1:] else "Module: {names}.",
            names=", ".join(self.modules),
        )
        return joined([where, modules if self.modules else ""])


class Drift(Value):
    """How far an engine's logprobs are from the reference's, on the engine's own tokens."""

    mean: float
    floor: float | None
    """The same figure for harmless rounding. None when it could not be measured."""
    by_token: tuple[float, ...] = ()
    outliers: tuple[int, ...] = ()
    """The output positions, from 0, at which one token is further off than rounding can put it."""
    rounding_floor: float | None = when_used(None)
    """For a column that is declared to be quantised. `floor` is then the drift that is usual for that."""
    top_agreement: float | None = when_used(None)
    """The share of positions at which both have the same likeliest token."""
    kl: float | None = when_used(None)
    """KL(reference ‖ engine) for each token, in nats. It is a lower bound, from the engine's top logprobs."""
    covered: tuple[int, int] | None = when_used(None)
    """Against a golden file: how many tokens of its answer were judged, and how many it has."""

    @property
    def floors(self) -> float | None:
        return self.mean / self.floor if self.floor else None


class Experiment(Value):
    backend: str
    kind: Literal["imitate", "repair", "control"]
    """The reference imitates the engine; the engine's request is repaired; or another input is tried."""
    description: Said
    before: float | None = None
    after: float | None = None
    floor: float | None = None
    text: str | None = None
    """The answer, for an experiment that generated one."""
    explains: bool = False
    error: Said | None = None
    seconds: float = 0

    @model_validator(mode="before")
    @classmethod
    def _with_its_sentence(cls, data: Any) -> Any:
        """One release stored the description's message beside it."""
        if not isinstance(data, dict) or "sentence" not in data:
            return data
        fields = dict(data)
        sentence = fields.pop("sentence")
        return fields | {"description": sentence} if sentence else fields

    @property
    def outcome(self) -> str:
        """The description, with what came of it."""
        return joined([self.description, self.figures])

    @property
    def figures(self) -> str:
        said = []
        if self.after is not None:
            change = say(
                "{after:.2g} after" if self.before is None else "{before:.2g} before, {after:.2g} after",
                before=self.before,
                after=self.after,
            )
            said.append(
                say(
                    "Drift: {change}."
                    if self.floor is None
                    else "Drift: {change}; the floor is {floor:.2g}.",
                    change=change,
                    floor=self.floor,
                )
            )
        if self.text is not None:
            said.append(say("The answer: {text}", text=repr(self.text[:160]) + "…" * (len(self.text) > 160)))
        return joined(said)


class Progress(Value):
    depth: Depth | None = None
    """The deepest stage that has ended."""
    activity: Said = ""
    """What is being tried now; empty when nothing is."""
    note: Said = ""
    """Why a diagnosis ended early."""
    conclusion: Said = ""
    """One sentence on what the experiments showed. It never quotes the conversation."""
    seconds: float = 0
    calls: int = 0
    """How many times it has run a model, on the reference and on the engines."""
