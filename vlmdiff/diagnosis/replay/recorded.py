"""A replay with no model: an engine's logprobs against a golden file's, as far as their tokens agree."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.replay import drift, floor, half_precision
from vlmdiff.diagnosis.replay.drift import Coverage, Replay
from vlmdiff.runtime.recorded import GOLDEN, Recording
from vlmdiff.schema.findings import Verdict
from vlmdiff.schema.steps import Precision, Scored, Step
from vlmdiff.schema.trace import Trace
from vlmdiff.sentences import joined, say


def is_golden(answer: Trace) -> bool:
    return answer.engine is not None and answer.engine.engine == GOLDEN


def compared(
    recording: Recording, steps: Sequence[Step], length: int | None, masked: bool = False, start: int = 0
) -> Replay:
    """`steps` are the engine's from the position `start`. Only the first `length` positions are wanted."""
    golden, blind = recording.steps[:length], 0
    steps = steps[: len(golden) - start]
    if masked:  # a grammar's mask shifts every logprob, so the last recorded one is no bound on the others
        steps = list(map(_only_recorded, steps, golden[start:]))
    scored = recording.scored([step.id for step in steps], list(map(drift.reported, steps)), start)
    if masked:
        blind = sum(len(one.candidates) < 2 for one in scored)
    end = start + len(scored)
    # Some servers leave out the token that ended the answer.
    at_the_end = end == len(recording.steps) - 1 and recording.answer.finish_reason == "stop"
    whole = at_the_end and len(steps) == len(scored) and scored[-1].step.id == golden[end - 1].id
    coverage = Coverage(tuple(range(start, end)), end if whole else len(golden), blind)
    return replace(floor.compared(steps[: len(scored)], scored, masked), coverage=coverage)


def _only_recorded(step: Step, golden: Step) -> Step:
    known = {golden.id, *dict(golden.top)}
    return step._replace(top=tuple(one for one in step.top if one[0] in known))


def continued(replay: Replay, more: Replay) -> Replay:
    """With a later part of the golden answer, and no floor yet."""
    assert replay.coverage and more.coverage
    positions = replay.coverage.positions + more.coverage.positions
    return Replay(
        replay.scored,
        replay.by_token + more.by_token,
        by_logprobs=True,
        reversals=replay.reversals + more.reversals,
        logprobs_in=replay.logprobs_in,
        coverage=replay.coverage._replace(positions=positions),
    )


class RecordedPasses:
    def __init__(self, recording: Recording, replay: Replay, precision: Precision) -> None:
        self._recording = recording
        self._scale = thresholds.FLOAT16_OF_BFLOAT16 if precision == "float16" else 1
        self._positions = replay.coverage.positions if replay.coverage else range(len(replay.by_token))
        self._logprobs_in: Precision = precision if replay.logprobs_in == precision else "float32"
        self.variations: Sequence[str] = tuple(recording.floors)
        self.has_experts = "rerouted" in recording.floors

    async def rounded(self, *variations: str) -> tuple[float, ...]:
        """A few positions can have a low floor by luck, so a part's is at least that of the whole answer."""
        floors = {str(name): values for name, values in self._recording.floors.items()}
        whole = floors[variations[-1] if variations else "rounded"]
        part = [whole[at] for at in self._positions]
        lift = max(0.0, fmean(whole) - fmean(part))
        return tuple(
            (value + lift) * self._scale + own for value, own in zip(part, self._of_logprobs(), strict=True)
        )

    async def rerouted(self) -> tuple[float, ...]:
        return tuple(self._recording.floors["rerouted"][at] for at in self._positions)

    def _of_logprobs(self) -> tuple[float, ...]:
        """What an engine adds by giving its logprobs in half precision."""
        if self._logprobs_in == "float32":
            return (0.0,) * len(self._positions)
        exact = [Scored(step := self._recording.steps[at], dict(step.top)) for at in self._positions]
        rounded = half_precision.rounded(exact, self._logprobs_in)
        return drift.distances([one.candidates for one in exact], rounded)


def clears_too_little(replay: Replay, recording: Recording, length: int) -> bool:
    """For a control: it is at the floor, but may end before the `length` tokens in which the fault shows."""
    if not (replay.coverage and replay.level == "noise"):
        return False
    was_cut = recording.answer.finish_reason == "length" and 2 * len(recording.steps) <= length
    return replay.coverage.is_too_little or (was_cut and length > thresholds.FEWEST_TOKENS_JUDGED)


def as_far_as_covered(replay: Replay | None, verdict: Verdict, reason: str) -> tuple[Verdict, str]:
    """A check that could not see does not pass, and each says how much it saw."""
    coverage, passes = replay and replay.coverage, verdict in ("identical", "noise")
    if not coverage:
        blind = say(
            "No fault was found, but only logprobs can be held against a golden file, and it gave none."
        )
        return ("inconclusive", blind) if passes else (verdict, reason)
    if passes and coverage.is_too_little:
        verdict, reason = (
            "inconclusive",
            say("No fault was found, but too little of the answer could be compared."),
        )
    covers = say(
        "This covers {judged:,} of {tokens:,} golden tokens.", judged=coverage.judged, tokens=coverage.tokens
    )
    return verdict, joined([reason, covers])
