"""Noise or fault: how well the reference, made to give an engine's answer, agrees with that engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

from vlmdiff.diagnosis.replay.quantisation import allowance
from vlmdiff.runtime.backend import Precision, Scored
from vlmdiff.schema.trace import Step, Trace

Level = Literal["noise", "unsure", "fault"]

# Set on the calibration half of benchmarks/fault_zoo. All are in floors.
NOISE = 1.5
"""Plus one, divided by the answer's length."""
FAULT = 1.7
FAULT_FOR_ONE_TOKEN = 2.5
"""Added to FAULT, divided by the square root of the answer's length: a short mean is a noisy one."""
MARGIN = 3
"""Rounding moves the margin between two tokens by up to about this, where it moves the mean by one."""
CLOSER = 0.8
"""Quantisation leaves drift that no imitation removes, so under it a fall to this share counts."""

LOWEST_FLOOR = 1e-3
"""Two float32 engines agree to 1e-5, and the toy's floor in bfloat16 is 1.5e-2."""
_MASKED = -1000
_LARGEST_DIFFERENCE = 20
_WRONG_TOKEN = 1.5
"""The least shift, in logprob, of the margin between two tokens that can count as one wrong token."""
_LOWEST_FOR_TEXT = 0.01
_REROUTED = 1.5
"""Some of the near-ties can move a logprob further than all of them together."""


@dataclass(frozen=True)
class Replay:
    scored: Sequence[Scored]
    by_token: tuple[float, ...]
    by_logprobs: bool
    """Else the answer came as text alone, and `by_token` is how far each token is below the likeliest."""
    reversals: tuple[float, ...] = ()
    """Where the reference prefers another token: by how much the two disagree on the margin."""
    rounding: tuple[float, ...] | None = None
    """The drift that rounding alone gives at each position of this very input. None until measured."""
    out_of_memory: bool = False
    """That is why it could not be measured."""
    bits: int | None = None
    """For an engine that is declared to be quantised. Its floor is then the drift that is usual for that."""
    miscounted: bool = False
    """It is quantised and counted other prompt tokens, so its drift may be another prompt's."""

    @property
    def drift(self) -> float:
        return fmean(self.by_token) if self.by_logprobs else max(self.by_token)

    @property
    def rank(self) -> float:
        """Lower fits better. Many hypotheses make a text possible, so those are ranked by its likelihood."""
        return self.drift if self.by_logprobs else -sum(one.step.logprob for one in self.scored)

    @property
    def unquantised(self) -> "Replay":
        """As it would be judged against rounding alone."""
        return replace(self, bits=None, miscounted=False)

    @property
    def costs(self) -> bool:
        """Whether the engine is quantised, and is further off than rounding alone would put it."""
        return self.bits is not None and self.floor is not None and self.unquantised.level != "noise"

    @property
    def floor(self) -> float | None:
        if self.rounding is None:
            return None
        mean = max(LOWEST_FLOOR, fmean(self.rounding))
        mean = max(mean, allowance(self.bits, mean).usual) if self.bits else mean
        # A text is judged by its worst token, and a longer one has more chances of an unlucky one.
        return mean if self.by_logprobs else max(max(mean, _LOWEST_FOR_TEXT) * MARGIN, *self.rounding)

    @property
    def floors(self) -> float:
        return self.drift / (self.floor or LOWEST_FLOOR)

    @property
    def outliers(self) -> tuple[int, ...]:
        """Positions whose token is wrong by more than rounding reaches in an answer of this length."""
        if not (self.rounding and self.floor):
            return ()
        reach = self.floor * (2 * MARGIN + 2 * math.log(len(self.by_token)))
        limit = max(_WRONG_TOKEN, reach, 4 * max(self.rounding), MARGIN * self._least_fault)
        return tuple(at for at, reversal in enumerate(self.reversals) if reversal > limit)

    @property
    def _least_fault(self) -> float:
        if not (self.bits and self.rounding):
            return 0
        return allowance(self.bits, max(LOWEST_FLOOR, fmean(self.rounding))).most

    @property
    def only_outliers(self) -> bool:
        """Some tokens are wrong, and the others are at the floor."""
        wrong = set(self.outliers)
        rest = [value for at, value in enumerate(self.by_token) if at not in wrong]
        return bool(wrong and rest) and fmean(rest) <= NOISE * (self.floor or 0)

    @property
    def level(self) -> Level:
        length = len(self.by_token) if self.by_logprobs else 1
        if self.outliers:
            return "fault"
        if self.floors <= NOISE + (1 / length if self.by_logprobs else 0):
            return "unsure" if self.miscounted and self.costs else "noise"
        fault = FAULT + FAULT_FOR_ONE_TOKEN / math.sqrt(length)
        least = self._least_fault * (1 if self.by_logprobs else MARGIN)
        return "fault" if self.floor and self.floors >= fault and self.drift >= least else "unsure"

    def closer_than(self, other: "Replay") -> bool:
        """For two replays of the very same answers of a quantised engine, which share its error."""
        return (
            other.costs and self.by_logprobs and self.level != "fault" and self.drift <= CLOSER * other.drift
        )

    def accounts_for(self, before: "Replay") -> bool:
        """Whether the drift of `before` has fallen to the floor here, and not merely the floor risen."""
        if before.level == "noise" or self.level == "fault" or self.floor is None:
            return False
        if before.only_outliers and self.level == "noise":
            return True
        return self.drift <= before.drift / (2 if self.level == "noise" else 4)

    def allowing(self, rerouted: Sequence[float]) -> "Replay":
        """For a mixture of experts. `rerouted` is the drift at each position when every near-tie between
        experts goes the other way. The floor rises to the engine's drift only as far as that accounts for it.
        """
        positions = zip(self.rounding or (), self.by_token, rerouted, strict=True)
        return replace(
            self, rounding=tuple(max(own, min(seen, _REROUTED * most)) for own, seen, most in positions)
        )

    def first(self, length: int) -> "Replay":
        rounding = self.rounding and self.rounding[:length]
        cut = (self.scored[:length], self.by_token[:length], self.by_logprobs, self.reversals[:length])
        return Replay(*cut, rounding, bits=self.bits, miscounted=self.miscounted)


def pooled(replays: Sequence[Replay]) -> Replay:
    """Several answers with logprobs and floors, judged as one long answer."""
    return Replay(
        [one for replay in replays for one in replay.scored],
        tuple(value for replay in replays for value in replay.by_token),
        by_logprobs=True,
        rounding=tuple(value for replay in replays for value in replay.rounding or ()),
        bits=replays[0].bits if replays else None,
    )


def usable_steps(trace: Trace) -> tuple[Step, ...]:
    """The logprobs, as far as they are known to follow the answer token by token."""
    steps = trace.logprobs or ()
    if all(step.logprob == 0 and len(reported(step)) == 1 for step in steps):
        return ()  # taken after greedy sampling, they say only which token was chosen
    if trace.seen("token_ids"):
        tokens = trace.token_ids or ()
    elif trace.completion_token_count is None or abs(trace.completion_token_count - len(steps)) <= 1:
        tokens = () if trace.parsed and trace.completion_token_count is None else tuple(s.id for s in steps)
    else:
        tokens = ()
    pairs = enumerate(zip(steps, tokens, strict=False))
    return steps[: next((at for at, (step, token) in pairs if step.id != token or token < 0), len(tokens))]


def reported(step: Step) -> dict[int, float]:
    """Leaves out tokens with no known ID, and those that a server masked before taking logprobs."""
    return {token: value for token, value in step.top if token >= 0 and value > _MASKED} or {
        step.id: step.logprob
    }


def distances(
    given: Sequence[dict[int, float]], scored: Sequence[Scored], masked: bool = False
) -> tuple[float, ...]:
    """vLLM takes logprobs after a grammar's mask, which shifts them all alike: `masked` undoes that."""

    def at(top: dict[int, float], one: Scored) -> float:
        apart = [value - one.candidates.get(token, _MASKED) for token, value in top.items()]
        shift = median(apart) if masked else 0
        return fmean(min(abs(difference - shift), _LARGEST_DIFFERENCE) for difference in apart)

    return tuple(at(top, one) for top, one in zip(given, scored, strict=True))


def reversals(steps: Sequence[Step], scored: Sequence[Scored], masked: bool) -> tuple[float, ...]:
    def at(step: Step, one: Scored) -> float:
        given = reported(step)
        # A token that the engine did not list is at most as likely as the last one that it did.
        rivals = one.candidates if masked else one.candidates | dict(one.step.top[:1])
        shifts = (
            value - one.step.logprob - (given.get(token, min(given.values())) - step.logprob)
            for token, value in rivals.items()
            if value > one.step.logprob
        )
        return max(shifts, default=0.0)

    return tuple(map(at, steps, scored))


def disagreement(one: Trace, other: Trace) -> float:
    """The mean difference in logprob between two answers of one engine, for as long as their tokens agree."""
    gaps = []
    for first, second in zip(usable_steps(one), usable_steps(other), strict=False):
        given = reported(second)
        gaps += [abs(value - given[token]) for token, value in reported(first).items() if token in given]
        if first.id != second.id:
            break
    return fmean(gaps) if gaps else 0.0


def looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def margins(scored: Sequence[Scored]) -> tuple[float, ...]:
    return tuple(max(0.0, one.step.top[0][1] - one.step.logprob) for one in scored)


def coarser(*traces: Trace) -> Precision:
    """The precision whose rounding is the floor. An unknown dtype is taken to be bfloat16."""
    engines = [trace.engine for trace in traces]
    if any(engine is None or engine.dtype not in ("float32", "float16") for engine in engines):
        return "bfloat16"
    # On a GPU, float32 kernels may use TF32, which rounds as float16 does.
    exact = all(engine and (engine.dtype, engine.device) == ("float32", "cpu") for engine in engines)
    return "float32" if exact else "float16"
