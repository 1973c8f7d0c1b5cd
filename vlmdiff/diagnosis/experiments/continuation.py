"""Past the first difference from a golden answer: the server is sent that answer's start, and goes on."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import ColumnEvidence
from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import gap
from vlmdiff.diagnosis.conditions.prefill import begun
from vlmdiff.diagnosis.replay import recorded
from vlmdiff.diagnosis.replay.drift import Replay, usable_steps
from vlmdiff.errors import EngineError
from vlmdiff.runtime.recorded import RecordedReference, Recording
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.schema.steps import Step

_STRETCH = 64
"""Tokens asked for at once. Those after the next difference are wasted."""
_MOST_DIFFERENCES = 32
_MOST_REFUSALS = 5
"""A server that does not go on from so many answers in a row is not asked again."""
_CONTROL_TOKENS = 4


@dataclass
class Continuation:
    candidate: ColumnEvidence
    golden: RecordedReference
    recording: Recording
    request: Job
    answer: Result
    ask: Callable[..., Awaitable[Result]]
    with_floor: Callable[[Replay], Awaitable[Replay]]
    _reads_it: dict[bool, bool] = field(default_factory=dict)
    """By whether a leading space is left out: whether the server then reads the answer's own tokens."""

    async def extended(self, replay: Replay) -> Replay:
        name, refusals, configured = self.candidate.name, self.golden.not_continued, self.candidate.configured
        if not (
            replay.coverage and configured and (configured.backend.is_server or self.answer.seen("prompt"))
        ):
            return replay
        tokens, end = [step.id for step in self.recording.steps], replay.coverage.tokens
        for _ in range(_MOST_DIFFERENCES + end // _STRETCH):
            assert replay.coverage
            start = self._start(tokens[:end], replay.coverage.positions[-1] + 1)
            if start is None or _is_settled(replay) or refusals[name] >= _MOST_REFUSALS:
                break
            more = await self._from(*start, end, replay.floor or thresholds.LOWEST_FLOOR)
            if more is None:
                refusals[name] += not any(self._reads_it.values())
                break
            refusals[name], replay = 0, await self.with_floor(recorded.continued(replay, more))
        return replay

    def _start(self, tokens: Sequence[int], least: int) -> tuple[int, str] | None:
        """The fewest tokens, from `least` on, whose text gives them back. Templates trim a last space."""
        vocabulary = self.candidate.vocabulary
        for count in range(least, min(least + _CONTROL_TOKENS, len(tokens))) if vocabulary else ():
            assert vocabulary
            text = vocabulary.decode(start := list(tokens[:count]), False)
            if text[-1:].strip() and any(vocabulary.encode(a + text)[-count:] == start for a in ("", "\n")):
                return count, text
        return None

    async def _from(self, count: int, text: str, end: int, floor: float) -> Replay | None:
        """Drift counts only once the server is known to read the text as the same tokens."""
        for strips in (False, True) if text != text.lstrip() else (False,):
            if self._reads_it.get(strips) is False or self._reads_it.get(not strips):
                continue
            if steps := await self._after(text, strips, count, min(end - count, _STRETCH)):
                more = await self.with_floor(recorded.compared(self.recording, steps, end, start=count))
                if strips not in self._reads_it:
                    self._reads_it[strips] = more.level == "noise" or await self._repeats_itself(
                        strips, floor
                    )
                if self._reads_it[strips]:
                    return more
        return None

    async def _repeats_itself(self, strips: bool, floor: float) -> bool:
        """The control: given the start of its own answer, it gives the logprobs that it gave before."""
        own = usable_steps(self.answer)
        if (start := self._start([step.id for step in own], 1)) is None:
            return False
        again = await self._after(start[1], strips, start[0], _CONTROL_TOKENS)
        return bool(again) and gap(own[start[0] :], again).mean <= thresholds.MOVED * floor

    async def _after(self, text: str, strips: bool, count: int, tokens: int) -> tuple[Step, ...]:
        """Empty unless its prompt has grown by just `count` tokens."""
        job = requests.with_decoding(requests.plainly_decoded(self.request), max_tokens=tokens)
        is_server = bool(self.candidate.configured and self.candidate.configured.backend.is_server)
        job = replace(begun(job, self.answer, text.lstrip() if strips else text, is_server), bare=True)
        with suppress(EngineError):
            rest, before = await self.ask(request=job), self.answer.prompt_token_count
            return usable_steps(rest) if before and rest.prompt_token_count == before + count else ()
        return ()


def _is_settled(replay: Replay) -> bool:
    """More tokens would not bring so large a drift down to the floor."""
    return replay.level == "fault" and replay.floors > thresholds.NEAR_A_FAULT * replay.fault_threshold
