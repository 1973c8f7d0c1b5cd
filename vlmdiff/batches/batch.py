"""A batch and how far it has come."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from vlmdiff.schema.findings import Depth
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

BatchState = Literal["reading", "running", "diagnosing", "done", "cancelled", "stopped", "failed"]
"""`stopped` means that vlmdiff gave up, and `note` says why. `failed` means the cases could not be read."""
UNDER_WAY: tuple[BatchState, ...] = ("reading", "running", "diagnosing")
STOPPED_READING = say("vlmdiff stopped while it was reading the cases. Start the batch again.")


class Plan(Value):
    backends: tuple[str, ...] = ()
    """Empty means every configured backend."""
    depth: Depth = "replay"
    representatives: int = Field(default=2, ge=0, le=10)
    """How many of each group of similar cases get the experiments."""
    stream: bool = when_used(False)
    """Ask servers for streams, which gives the time to the first token and takes more CPU."""


class Batch(Value):
    id: str
    name: str
    author: str
    created_at: datetime
    plan: Plan
    reference: str
    setup: str
    """A digest of the backends' configs. Only a process with the same digest takes over by itself."""
    fingerprint: str = ""
    """A digest of the cases and the plan."""
    state: BatchState = "reading"
    attended: bool = True
    """Whether a live process owns the batch."""
    cases: int = 0
    finished: int = 0
    bad_rows: int = 0
    seconds_left: float | None = None
    note: Said = ""
    """What is being done, or why it ended early."""
    notes: tuple[Said, ...] = ()
    """Remarks on how the cases were read, such as a guessed encoding."""

    @property
    def under_way(self) -> bool:
        return self.state in UNDER_WAY

    @property
    def status(self) -> str:
        return "interrupted" if self.under_way and not self.attended else self.state

    @property
    def resumable(self) -> bool:
        return self.status in ("cancelled", "stopped", "interrupted") and self.state != "reading"

    @property
    def time_left(self) -> str:
        if self.seconds_left is None or self.status != "running":
            return ""
        minutes = round(self.seconds_left / 60)
        if minutes >= 60:
            return say("about {hours} h {minutes} min left", hours=minutes // 60, minutes=minutes % 60)
        return (
            say("about {minutes} min left", minutes=minutes)
            if minutes > 1
            else say("about {left:.0f} s left", left=max(self.seconds_left, 1))
        )
