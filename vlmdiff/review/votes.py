"""What a reviewer says about one run."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self, get_args

from pydantic import AwareDatetime, Field, model_validator

from vlmdiff.inputs.conversation import Text
from vlmdiff.runs.history import Label, NoteText
from vlmdiff.sentences import say
from vlmdiff.values import Value, when_used

Flaw = Literal["wrong", "hallucinated", "cut_off", "repeats", "bad_format"]
FLAWS: tuple[Flaw, ...] = get_args(Flaw)

Shown = tuple[tuple[str, ...], ...]
"""For each answer in the order that a reviewer saw them, the columns that gave it."""

Outcome = frozenset[str] | Literal["tie", "all_bad"]
"""The columns that gave the best answer, or why there are none. It does not depend on the order shown."""


class Ballot(Value):
    """As the browser sends it: answers are known only by their place on the screen, from 0."""

    choice: Literal["best", "tie", "all_bad", "skip"] | None = None
    """None in a draft."""
    best: Annotated[int, Field(ge=0)] | None = None
    flaws: dict[Annotated[int, Field(ge=0)], tuple[Flaw, ...]] = {}
    note: NoteText = ""
    correction: Annotated[Text, Field(max_length=200_000)] = ""
    started_from: Annotated[int, Field(ge=0)] | None = when_used(None)
    """The answer of which the correction began as a copy."""

    def problem(self, answers: int) -> str | None:
        """Why this cannot be a ballot on that many answers."""
        if (self.choice == "best") != (self.best is not None):
            return say('Give "best" when the choice is "best", and only then.')
        if max([self.best or 0, self.started_from or 0, *self.flaws]) >= answers:
            return say("This run has only {answers} to choose from.", answers=answers)
        if self.choice == "tie" and answers < 2:
            return say("One answer cannot be a tie.")
        return None


class Edit(Ballot):
    """A ballot from one tab, which may not know what the reviewer has written in another."""

    was: Ballot | None = None
    """What this tab last knew the server to have."""

    def onto(self, stored: Ballot) -> Ballot:
        was = self.was or stored
        fields = {
            "choice": self.choice,
            "best": self.best,
            "flaws": stored.flaws if self.flaws == was.flaws else self.flaws,
            "note": _merged(stored.note, was.note, self.note),
            "correction": _merged(stored.correction, was.correction, self.correction),
            "started_from": (stored if self.correction == was.correction else self).started_from,
        }
        return Ballot.parse(fields, say("Together with what was written in another tab, the ballot"))


def _merged(stored: str, was: str, now: str) -> str:
    """One tab changed `was` to `now`. If another has made it `stored` meanwhile, both changes are kept."""
    if now == was:
        return stored
    if stored == was or stored in now:
        return now
    if was in now and now in stored:  # it is being sent again
        return stored
    if was and was in stored:
        return stored.replace(was, now, 1)
    return stored if now in stored else f"{stored}\n{now}"


class Vote(Ballot):
    """A ballot that was cast, a skip included."""

    reviewer: Label
    at: AwareDatetime
    shown: Shown
    revealed: bool = False
    """The reviewer has since looked at the engines' names."""

    @model_validator(mode="after")
    def _is_cast(self) -> Self:
        if problem := say("A vote needs a choice.") if self.choice is None else self.problem(len(self.shown)):
            raise ValueError(problem)
        return self

    @property
    def outcome(self) -> Outcome | None:
        """None for a skip."""
        if self.best is not None:
            return frozenset(self.shown[self.best])
        return self.choice if self.choice in ("tie", "all_bad") else None


def agreed(votes: Iterable[Vote]) -> Outcome | None:
    """The outcome with more votes than any other. None when there is no such one."""
    first, second, *_ = *Counter(v.outcome for v in votes if v.outcome).most_common(2), (None, 0), (None, 0)
    return first[0] if first[1] > second[1] else None


def in_words(outcome: Outcome | None) -> str:
    if isinstance(outcome, frozenset):
        return " = ".join(sorted(outcome))
    return {"tie": say("a tie"), "all_bad": say("all bad"), None: "skipped"}[outcome]
