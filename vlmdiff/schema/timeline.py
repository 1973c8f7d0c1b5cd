"""What `vlmdiff bisect` tried, and what it found. This is its public JSON."""

from typing import Literal

from vlmdiff.schema.findings import Finding
from vlmdiff.values import Said, Value

Aspect = Literal["failure", "pixels", "image_tokens", "prompt", "prompt_tokens", "varies", "logprobs", "text"]
"""A way in which two versions' answers to one case can differ. The search prefers the earlier."""
Side = Literal["good", "bad"]
Skip = Literal["not_started", "failed", "unlike_both", "too_few"]
"""Why a step is neither good nor bad."""
Ending = Literal[
    "under_way",
    "found",
    "range",
    "no_difference",
    "both_faulty",
    "both_ends",
    "rare",
    "good_varies",
    "noisy",
    "slight",
    "no_cure",
]


class Change(Value):
    """One difference between the good end and the bad end."""

    aspect: Aspect
    good: int | None = None
    bad: int | None = None
    """The two counts, for an aspect that counts tokens."""
    shown: int
    answers: int
    """It showed in `shown` of the bad end's `answers`."""


class TimelineStep(Value):
    version: str
    flags: tuple[str, ...] = ()
    """The switches that it was started with."""
    mark: Side | Literal["skipped", "answered"]
    """`answered` stands while there is no difference to judge by."""
    skip: Skip | None = None
    error: Said = ""
    shown: int = 0
    answers: int = 0
    run_id: str | None = None


class Timeline(Value):
    id: str
    engine: str = ""
    versions: tuple[str, ...]
    """From the oldest to the newest."""
    good: str | None
    bad: str
    of_flags: bool = False
    """It searches switches, and not releases."""
    case: str = ""
    """The label of the case that every step is judged by."""
    change: Change | None = None
    """The difference that every step is judged by."""
    answers_alike: bool = False
    """That difference is in the inputs, and the two ends give the same answer all the same."""
    steps: tuple[TimelineStep, ...] = ()
    """In the order in which they were started."""
    starts: int = 0
    ending: Ending = "under_way"
    first_bad: str | None = None
    """The bad version next to `last_good`. None unless it is certain."""
    last_good: str | None = None
    range: tuple[str, ...] = ()
    """Each version that may be the first bad one."""
    fixed_in: str | None = None
    """`last_good`, when `first_bad` is certain and the good end is the newer."""
    flags: tuple[str, ...] = ()
    """The fewest switches that cure it."""
    before: tuple[Aspect, ...] = ()
    after: tuple[Aspect, ...] = ()
    """How else the last good step differs from the good end, and the first bad step from the bad end."""
    has_reference: bool = False
    findings: tuple[Finding, ...] = ()
    gone: tuple[Finding, ...] = ()
    """Against the reference: what only the first bad step has, and what only the last good step has."""
    run_id: str | None = None
    """The run that sets the first bad step beside the last good one."""

    @property
    def finds_a_fix(self) -> bool:
        return self.good == self.versions[-1] != self.bad

    @property
    def tag(self) -> str:
        return tag_of(self.id)


def tag_of(bisect_id: str) -> str:
    """Each of its runs has it in History."""
    return f"bisect-{bisect_id}"
