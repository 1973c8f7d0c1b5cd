"""What batches ask of the database. These methods block: call them off the event loop."""

from collections.abc import Sequence
from typing import Protocol

from vlmdiff.batches.batch import Batch, BatchState
from vlmdiff.batches.cases import BadRow, Case, Loaded
from vlmdiff.batches.results import CaseFinding, CaseResult, Outcome
from vlmdiff.batches.scoring import Match
from vlmdiff.schema.run import Run
from vlmdiff.values import Value


class Ended(Value):
    """A case that is over: with a run, or refused before it had one."""

    case: int
    run_id: str = ""
    marks: tuple[CaseResult, ...] = ()
    problem: str | None = None


class BatchStore(Protocol):
    def create(self, batch: Batch) -> None:
        """It belongs to this process until `release`."""

    def add(self, batch_id: str, entries: Sequence[Loaded | BadRow]) -> bool:
        """False if the batch was cancelled meanwhile."""

    def seal(self, batch_id: str, fingerprint: str, notes: Sequence[str]) -> None:
        """All the cases are in: it is now running."""

    def abort(self, batch_id: str, why: str) -> None:
        """Give up reading it, and drop what was read."""

    def get(self, batch_id: str) -> Batch:
        """By its ID, or by a prefix that only it has."""

    def recent(self, limit: int, offset: int = 0) -> list[Batch]: ...

    def under_way(self) -> list[Batch]: ...

    def claim(self, batch_id: str) -> bool:
        """Take over a batch that is under way. False if a living process has it."""

    def pending(self, batch_id: str, after: int) -> list[tuple[int, Case]]:
        """The next few cases that have not ended, in order."""

    def loose_runs(self, batch_id: str) -> list[Run]:
        """Runs of pending cases."""

    def sweep(self, batch_id: str) -> None:
        """Delete the batch's runs that no case counts as its own, unless another process has it now."""

    def record(self, batch_id: str, ended: Sequence[Ended], seconds_left: float | None, note: str) -> bool:
        """A case ends once. False if this process should stop: the batch is cancelled, or another's."""

    def advance(self, batch_id: str, state: BatchState, note: str = "") -> None:
        """Has no effect unless the batch is under way and this process's."""

    def release(self, batch_id: str) -> None: ...

    def cancel(self, batch_id: str) -> None: ...

    def reopen(self, batch_id: str, setup: str, retry_errors: bool) -> None:
        """Put it under way again, for any process with this setup to claim."""

    def delete(self, batch_id: str) -> None:
        """With its runs, and the images that nothing else uses."""


class Tally(Value):
    """The answers of one backend that have the same group and kind."""

    backend: str
    group: str
    kind: str
    outcome: Outcome
    diagnosed: bool
    blames: tuple[CaseFinding, ...]
    count: int
    run_id: str
    """One of them."""


class Latency(Value):
    median: float
    p95: float
    first_token: float | None
    """Its median."""


class Figures(Value):
    """Of one backend."""

    engines: tuple[str, ...] = ()
    """More than one if its version changed during the batch."""
    matches: dict[Match, int] = {}
    drift: dict[int, dict[Outcome, int]] = {}
    """By band."""
    errors: dict[str, int] = {}
    """The commonest."""
    latency: Latency | None = None


class CaseFilter(Value):
    """The conditions are on one backend's answers, or else on whole runs."""

    backend: str | None = None
    outcome: Outcome | None = None
    match: Match | None = None
    drift_band: int | None = None
    kinds: tuple[tuple[str, str], ...] | None = None
    """Pairs of group and kind."""
    slowest_first: bool = False
    bad_rows: bool = False


class CaseRow(Value):
    case: int
    label: str
    problem: str | None = None
    """Why it is a bad row."""
    run_id: str | None = None
    """None for a bad row, a case still to run, and a run that was deleted."""
    question: str = ""
    outcome: Outcome | None = None
    marks: tuple[CaseResult, ...] = ()


class Shift(Value):
    """How many shared cases went one way for one backend."""

    backend: str
    before: Outcome
    after: Outcome
    same_answer: bool
    match_before: Match | None
    match_after: Match | None
    count: int


class Change(Value):
    label: str
    backend: str
    before: Outcome
    after: Outcome
    same_answer: bool
    run_before: str
    run_after: str


class BatchQueries(Protocol):
    def overall(self, batch_id: str) -> dict[Outcome, int]: ...

    def tallies(self, batch_id: str) -> list[Tally]: ...

    def figures(self, batch_id: str, backend: str) -> Figures: ...

    def undiagnosed(self, batch_id: str, backend: str, group: str, limit: int) -> list[str]:
        """Run IDs, picked at random from the group."""

    def cases(self, batch_id: str, where: CaseFilter, limit: int, offset: int = 0) -> list[CaseRow]: ...

    def cases_after(self, batch_id: str, case: int, limit: int) -> list[CaseRow]:
        """Cases and bad rows, in the order of the file."""

    def shifts(self, before: str, after: str) -> list[Shift]: ...

    def changes(self, before: str, after: str, limit: int, offset: int = 0) -> list[Change]:
        """Shared cases whose outcome or answer changed, those that became worse first."""
