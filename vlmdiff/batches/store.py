"""What batches ask of the database. These methods block: call them off the event loop."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from vlmdiff.batches.batch import Batch, BatchState
from vlmdiff.batches.cases import BadRow, Case, LoadedCase
from vlmdiff.batches.results import CaseFinding, CaseResult, Outcome
from vlmdiff.batches.scores import Scored, ScoredBy
from vlmdiff.batches.scoring import Match, Rule
from vlmdiff.schema.run import Run
from vlmdiff.values import Said, Value


class FinishedCase(Value):
    """A finished case: either it has a run, or `problem` says why it was refused."""

    case: int
    run_id: str = ""
    results: tuple[CaseResult, ...] = ()
    problem: Said | None = None


class StoredCase(NamedTuple):
    case: int
    results: tuple[CaseResult, ...]
    run: Run


class BatchStore(Protocol):
    def create(self, batch: Batch) -> None:
        """The new batch belongs to this process until `release`."""

    def add(self, batch_id: str, entries: Sequence[LoadedCase | BadRow]) -> bool:
        """Append cases. Returns False if the batch was cancelled meanwhile."""

    def seal(self, batch_id: str, fingerprint: str, notes: Sequence[str]) -> None:
        """Record that all the cases were read, and set the state to running."""

    def abort(self, batch_id: str, why: str) -> None:
        """Mark a batch that was being read as failed, and drop its cases."""

    def clear_unread(self) -> None:
        """Drop the cases and images of each batch whose process died before it had read them all."""

    def get(self, batch_id: str) -> Batch:
        """By its ID, or by a prefix that only it has."""

    def recent(self, limit: int, offset: int = 0) -> list[Batch]: ...

    def under_way(self) -> list[Batch]: ...

    def claim(self, batch_id: str) -> bool:
        """Take over a batch that is under way. False if a living process has it."""

    def pending(self, batch_id: str, after: int) -> list[tuple[int, Case]]:
        """The next few cases that have not ended, in order."""

    def loose_runs(self, batch_id: str) -> list[Run]:
        """The runs that a crash left behind for cases that are still pending."""

    def sweep(self, batch_id: str) -> None:
        """Delete the batch's unfinished and replaced runs, unless another process now owns the batch."""

    def record(
        self, batch_id: str, ended: Sequence[FinishedCase], seconds_left: float | None, note: str
    ) -> bool:
        """Store each case's results once. Returns False if the batch was cancelled or taken over."""

    def advance(self, batch_id: str, state: BatchState, note: str = "") -> None:
        """Set the state, if the batch is under way and this process owns it."""

    def release(self, batch_id: str) -> None: ...

    def cancel(self, batch_id: str) -> None: ...

    def reopen(self, batch_id: str, setup: str, retry_errors: bool) -> None:
        """Set the batch running again, for any process with this setup to claim. A new setup is noted."""

    def stored_cases(
        self, batch_id: str, after: int, limit: int, only_unread: bool = False
    ) -> list[StoredCase]:
        """The next cases that have a score, in order."""

    def set_scores(self, batch_id: str, case: int, scores: Mapping[str, Scored], by_a_person: bool) -> None:
        """By backend. Only a person's score replaces a person's."""

    def delete(self, batch_id: str) -> None:
        """Delete the batch, its runs, and the images that nothing else uses."""


class ResultCount(Value):
    """How many results of one backend share a `CaseResult.group` and `CaseResult.kind`."""

    backend: str
    group: str
    kind: str
    outcome: Outcome
    diagnosed: bool
    findings: tuple[CaseFinding, ...]
    count: int
    run_id: str
    """The run of the first such case."""


class Latency(Value):
    median: float
    p95: float
    first_token: float | None
    """The median time to the first token."""


class BackendStatistics(Value):
    """Statistics of one backend over a batch."""

    engines: tuple[str, ...] = ()
    """More than one if its version changed during the batch."""
    matches: dict[Match, int] = {}
    drift: dict[int, dict[Outcome, int]] = {}
    """Counts by band of DRIFT_EDGES."""
    errors: dict[Said, int] = {}
    """Counts of the commonest error messages."""
    latency: Latency | None = None
    bits: int | None = None
    """The fewest that were declared for it or for the reference."""
    only_quantised: int = 0
    """How many cases are inconclusive for that alone."""
    rules: dict[Rule, int] = {}
    anls: float | None = None
    """The mean over the cases that have one."""
    scored_by: tuple[ScoredBy, ...] = ()


class CaseCost(NamedTuple):
    """Some fields of a CaseResult."""

    tokens: int | None
    top_agreement: float | None
    kl: float | None
    changed: bool | None
    match: int | None
    reference_match: int | None


class CaseFilter(Value):
    """The conditions apply to the results of `backend`, or without one to whole runs."""

    backend: str | None = None
    outcome: Outcome | None = None
    match: Match | None = None
    drift_band: int | None = None
    kinds: tuple[tuple[str, str], ...] | None = None
    """Pairs of group and kind."""
    slowest_first: bool = False
    bad_rows: bool = False
    worst_first: bool = False
    """Those that became wrong, then those whose answer changed, and each of these by KL."""
    changed: bool = False
    lost: bool = False
    credited: Literal["right", "wrong", "split", "unread"] | None = None
    """Of whole runs: every answer is right, any is wrong, some are right and some wrong, or any is unread."""
    column: tuple[str, str] | None = None
    """The name of one of the file's other columns, and its value."""


class CaseContents(NamedTuple):
    question: str
    images: tuple[str, ...]
    """Each by its SHA-256."""
    expected: tuple[str, ...]
    answers: dict[str, str]
    """Each backend's. Of a long one, its start and its end."""


class Additions(NamedTuple):
    """What people added to a batch's runs."""

    notes: int
    tags: int
    votes: int


class CaseRow(Value):
    case: int
    label: Said
    problem: Said | None = None
    """Why it is a bad row."""
    run_id: str | None = None
    """None for a bad row, a case still to run, and a run that was deleted."""
    question: str = ""
    outcome: Outcome | None = None
    results: tuple[CaseResult, ...] = ()
    columns: dict[str, str] = {}


class Side(NamedTuple):
    """What a comparison of two batches needs of one result."""

    key: str
    case: int
    label: Said
    run_id: str
    match: Match | None
    outcome: Outcome
    answer: str
    expected: str | None
    seconds: float | None
    first_token: float | None
    group: str
    kind: str


class BatchQueries(Protocol):
    def overall(self, batch_id: str) -> dict[Outcome, int]: ...

    def tallies(self, batch_id: str) -> list[ResultCount]: ...

    def figures(self, batch_id: str, backend: str) -> BackendStatistics: ...

    def costs(self, batch_id: str, backend: str) -> list[CaseCost]:
        """In the order of the file."""

    def undiagnosed(self, batch_id: str, backend: str, group: str, limit: int) -> list[str]:
        """Run IDs, picked at random from the group."""

    def cases(self, batch_id: str, where: CaseFilter, limit: int, offset: int = 0) -> list[CaseRow]: ...

    def count(self, batch_id: str, where: CaseFilter) -> int: ...

    def contents(self, batch_id: str, cases: Sequence[int]) -> dict[int, CaseContents]:
        """For those that have a run."""

    def still_pending(self, batch_id: str, cases: Sequence[int]) -> set[int]: ...

    def additions(self, batch_id: str) -> Additions: ...

    def cases_after(self, batch_id: str, case: int, limit: int) -> list[CaseRow]:
        """Cases and bad rows, in the order of the file."""

    def sides(self, batch_id: str, backend: str) -> list[Side]:
        """In the order of the file."""

    def categories(self, batch_id: str) -> dict[str, list[str]]:
        """The values of each of the file's other columns that has few enough to group cases by."""

    def matches_by(self, batch_id: str, column: str) -> list[tuple[str, str, Match, int]]:
        """Counts by backend, the column's value and match."""
