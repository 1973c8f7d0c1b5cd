"""The answers that one engine gave when it was sent a request several times."""

from collections import Counter
from typing import Literal

from vlmdiff.schema.steps import Step
from vlmdiff.values import Said, Value, when_used

UNKNOWN_TOKEN = -1


class Sample(Value):
    text: str
    """With any reasoning before it."""
    token_ids: tuple[int, ...] | None = None
    """They end with UNKNOWN_TOKEN where the engine showed a token that has no known ID."""
    finish_reason: str | None = None
    at_stop_string: bool = when_used(False)
    apart: float = when_used(0.0)
    """The mean difference in logprob from the first answer, for as long as their tokens agree."""
    logprobs: tuple[Step, ...] | None = when_used(None)
    """Kept only for the few greedy answers that are least like the first."""


class DistributionTest(Value):
    """Whether sampled answers could have come from the reference, under the request's settings."""

    method: Literal["tokens", "text", "answers"]
    """By the reference's probabilities for the engine's tokens or its text, or against its own answers."""
    p_value: float
    rejected: bool
    rules_out_below: float | None = None
    rules_out_above: float | None = None
    """The nearest temperatures, of those tried, that the answers do not fit."""


class Repeats(Value):
    answers: int
    """Fewer than the request's `samples` if one failed, or the run was stopped."""
    distinct: int
    samples: tuple[Sample, ...] = ()
    """The first is the column's own answer. Each later one has the next seed."""
    error: Said | None = None
    test: DistributionTest | None = None

    @property
    def counts(self) -> list[tuple[str, int]]:
        """Each text and how often it came, the commonest first."""
        return Counter(sample.text for sample in self.samples).most_common()
