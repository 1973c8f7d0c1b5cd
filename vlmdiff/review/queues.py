"""Review queues, and what the pages ask of the storage that keeps them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import AwareDatetime, Field

from vlmdiff.auth.viewer import Viewer
from vlmdiff.review.decisions import Decision, Ruling
from vlmdiff.review.votes import Ballot, Shown, Vote
from vlmdiff.runs.history import Label, NoteText, RunFilter
from vlmdiff.schema.run import Run
from vlmdiff.values import Value, when_used

Reviews = Annotated[int, Field(ge=1, le=50)]


class QueueSettings(Value):
    """The part of a queue that can be changed later."""

    name: Label
    guidelines: NoteText = ""
    reviewers: Annotated[tuple[Label, ...], Field(max_length=500)] = ()
    """The annotators who may see it. Empty means all of them."""
    reveal: bool = False
    """Whether a reviewer may see the engines' names after a vote."""


class SettingsEdit(QueueSettings):
    """Settings from one form, which may not know what has been saved from another."""

    seen: QueueSettings | None = None
    """What the form began with."""

    def changes(self) -> dict[str, object]:
        wanted = {name: getattr(self, name) for name in QueueSettings.model_fields}
        return {n: value for n, value in wanted.items() if not self.seen or value != getattr(self.seen, n)}

    def overtaken_in(self, stored: QueueSettings) -> dict[str, object]:
        """The stored settings that it would replace unseen."""
        return {
            name: getattr(stored, name)
            for name, wanted in self.changes().items()
            if self.seen and getattr(stored, name) not in (wanted, getattr(self.seen, name))
        }


class NewQueue(QueueSettings):
    reviews: Reviews = 2
    only_differing: bool = True
    source: RunFilter = RunFilter()


class Queue(QueueSettings):
    reveal: bool = when_used(True)
    """A stored or exported queue says so only when it does not reveal."""
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    reviews: Reviews
    """How many votes each run should get."""
    created_by: Label
    created_at: AwareDatetime


class QueueEntry(Value):
    """A queue that holds a run, with the votes on that run."""

    queue: Queue
    votes: tuple[Vote, ...] = ()
    decision: Decision | None = when_used(None)


@dataclass(frozen=True)
class QueueProgress:
    queue: Queue
    runs: int
    complete: int
    """Runs that have all their reviews, or are settled."""
    mine: int


@dataclass(frozen=True)
class Task:
    """A run that is assigned to one reviewer. Its token says nothing about the run."""

    token: str
    run: Run
    shown: Shown
    ballot: Ballot


@dataclass(frozen=True)
class AssignedTasks:
    tokens: tuple[str, ...]
    """Every task assigned to the reviewer, in the order to show them."""
    new: tuple[Task, ...]
    voted: int
    held_by_others: int
    """How many runs this reviewer would get if the reviewers who now have them left."""
    left: int = 0
    """How many runs this reviewer can still vote on, with those assigned."""
    skipped: int = 0
    """Those that they skipped and that still need a vote."""


@dataclass(frozen=True)
class RunVotes:
    run_id: str
    question: str
    votes: Sequence[Vote]
    decision: Decision | None = None

    @property
    def shown(self) -> Shown:
        return self.votes[0].shown if self.votes else self.decision.answers if self.decision else ()

    @property
    def disputed(self) -> bool:
        return len({vote.outcome for vote in self.votes} - {None}) > 1


class Queues(Protocol):
    """Methods raise NotFoundError for a queue that is not the viewer's."""

    def create(self, viewer: Viewer, new: NewQueue) -> Queue: ...

    def count(self, source: RunFilter) -> tuple[int, int]:
        """How many runs a queue would hold: with answers that differ, and with any answer."""

    def listed(self, viewer: Viewer) -> list[QueueProgress]: ...

    def progress(self, viewer: Viewer, queue_id: str) -> QueueProgress: ...

    def change(self, viewer: Viewer, queue_id: str, edit: SettingsEdit) -> dict[str, object]:
        """If it would replace settings unseen, nothing is saved, and those settings are returned."""

    def delete(self, viewer: Viewer, queue_id: str) -> None: ...

    def votes(self, queue_id: str, run_id: str | None = None) -> list[RunVotes]:
        """The runs that have a vote, a skip or a decision."""

    def decide(
        self, lead: Viewer, queue_id: str, run_id: str, ruling: Ruling, seen: Ruling | None = None
    ) -> None:
        """`seen` is the decision that the lead was shown. Raises OvertakenError if that is out of date."""


class Assignments(Protocol):
    """Methods raise NotFoundError for a queue or task that is not the reviewer's."""

    def hand(self, reviewer: Viewer, queue_id: str, known: Collection[str] = ()) -> AssignedTasks:
        """Renew the reviewer's tasks and assign more if needed. `new` leaves out the `known` tokens."""

    def leave(self, reviewer: Viewer, queue_id: str, after_seconds: float = 0) -> None:
        """Return the reviewer's runs to the queue, unless they come back in that time."""

    def unskip(self, reviewer: Viewer, queue_id: str) -> None:
        """Have the runs that the reviewer skipped handed to them again."""

    def task(self, reviewer: Viewer, token: str) -> Task: ...

    def save(self, reviewer: Viewer, token: str, ballot: Ballot) -> None: ...

    def undo(self, reviewer: Viewer, queue_id: str) -> Task:
        """Take back the reviewer's latest vote or skip."""

    def reveal(self, reviewer: Viewer, queue_id: str) -> Task:
        """The run of the reviewer's latest vote, which can then no longer be undone."""
