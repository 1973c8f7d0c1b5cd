"""What a lead decides about a run: its outcome, and the correction that may be trained on."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Text
from vlmdiff.review.votes import Outcome, Shown, Vote, agreed
from vlmdiff.runs.history import Label
from vlmdiff.sentences import say
from vlmdiff.values import Value


class Ruling(Value):
    choice: Literal["best", "tie", "all_bad"] | None = None
    """None leaves the outcome to the votes."""
    best: tuple[Label, ...] = ()
    """The columns that gave the best answer."""
    correction: Annotated[Text, Field(max_length=200_000)] | None = None
    """The approved text. It is empty when the run's corrections were turned down."""

    @model_validator(mode="after")
    def _names_the_best(self) -> Self:
        if (self.choice == "best") != bool(self.best):
            raise ValueError(say('Give "best" when the choice is "best", and only then.'))
        return self

    @property
    def outcome(self) -> Outcome | None:
        return frozenset(self.best) if self.choice == "best" else self.choice


class Decision(Ruling):
    by: Label
    at: AwareDatetime
    """These two are of the choice, once there is one."""
    correction_by: Label | None = None
    correction_at: AwareDatetime | None = None
    answers: Shown
    """For each of the run's answers, the columns that gave it."""


class OvertakenError(InputError):
    """Another lead has decided the same thing since this one's page was drawn."""


def changed_since(seen: Ruling, now: Ruling, wanted: Ruling) -> bool:
    """Whether `wanted` would replace something that its lead has not seen."""
    given = wanted.model_fields_set
    choice = "choice" in given and now.outcome not in (seen.outcome, wanted.outcome)
    return choice or ("correction" in given and now.correction not in (seen.correction, wanted.correction))


def outcome_of(votes: Sequence[Vote], decisions: Iterable[Decision | None]) -> Outcome | None:
    """As it was last settled, or else as most voted."""
    settled = [decision for decision in decisions if decision and decision.choice]
    return max(settled, key=lambda decision: decision.at).outcome if settled else agreed(votes)
