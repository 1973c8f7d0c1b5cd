"""Noise or fault: how well the reference, made to give an engine's answer, agrees with that engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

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

LOWEST_FLOOR = 1e-3
"""Two float32 engines agree to 1e-5, and the toy's floor in bfloat16 is 1.5e-2."""
_MASKED = -1000
_LARGEST_DIFFERENCE = 20


@dataclass(frozen=True)
class Replay:
    scored: Sequence[Scored]
    by_token: tuple[float, ...]
    floor: float | None
    by_logprobs: bool
    """Else the answer came as text alone, and `by_token` is how far each token is below the likeliest."""

    @property
    def drift(self) -> float:
        return fmean(self.by_token) if self.by_logprobs else max(self.by_token)

    @property
    def floors(self) -> float:
        return self.drift / (self.floor or LOWEST_FLOOR)

    @property
    def level(self) -> Level:
        if self.floors <= NOISE + (1 / len(self.by_token) if self.by_logprobs else 0):
            return "noise"
        fault = FAULT + FAULT_FOR_ONE_TOKEN / math.sqrt(len(self.by_token) if self.by_logprobs else 1)
        return "fault" if self.floor and self.floors >= fault else "unsure"

    def accounts_for(self, before: "Replay") -> bool:
        return before.level != "noise" and self.level == "noise" and self.drift <= before.drift / 2


def usable_steps(trace: Trace) -> tuple[Step, ...]:
    """The logprobs, as far as they are known to follow the answer token by token."""
    steps = trace.logprobs or ()
    if all(step.logprob == 0 and len(reported(step)) == 1 for step in steps):
        return ()  # taken after greedy sampling, they say only which token was chosen
    if trace.seen("token_ids"):
        tokens = trace.token_ids or ()
    elif trace.completion_token_count is None or 0 <= trace.completion_token_count - len(steps) <= 1:
        tokens = (
            () if trace.reasoning and trace.completion_token_count is None else tuple(s.id for s in steps)
        )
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
