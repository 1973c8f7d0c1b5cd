"""The reference's probabilities at each position of each sampled answer."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.evidence import sampler
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.repeats import texts
from vlmdiff.diagnosis.repeats.bets import Draws
from vlmdiff.diagnosis.repeats.chances import REST, Chances, Position, chances, position
from vlmdiff.diagnosis.replay import retokenize
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.job import Job
from vlmdiff.schema.repeats import UNKNOWN_TOKEN, Sample
from vlmdiff.schema.steps import Scored
from vlmdiff.sentences import say

Tokens = tuple[int, ...]
LONGEST = 64
"""Only so many tokens of each answer are tested."""
_COMMONEST = 512
"""The lowest IDs are asked for at every position. Most tokenizers give them to common pieces."""
_MOST_PENALISED = 2000
_LEAK = 1e-3


@dataclass(frozen=True)
class Replayed:
    answers: list[Tokens]
    positions: dict[Tokens, list[Position]]
    slack: float
    by_text: bool
    misses_rare_tokens: bool
    """Some draws of an unlikely token could not be read, so too few of those show nothing."""

    def draws(self, decoding: Decoding, answers: Sequence[Tokens] | None = None) -> Draws | None:
        """Call this off the event loop."""
        answers = self.answers if answers is None else answers
        made = {
            tokens: [self._chances(at, decoding) for at in self.positions[tokens]] for tokens in {*answers}
        }
        drawn = [one for tokens in answers for one in made[tokens]]
        return Draws(drawn, decoding.temperature) if drawn else None

    def _chances(self, at: Position, decoding: Decoding) -> Chances:
        found = chances(at, decoding, self.slack, thresholds.MISREAD if self.by_text else _LEAK)
        found.least[REST] *= not self.misses_rare_tokens
        return found


async def replayed(harness: Harness, samples: Sequence[Sample], texts_are_whole: bool) -> Replayed | None:
    """None when the reference cannot tell what a correct sampler would do at each position."""
    case, decoding = harness.case, harness.case.candidate.decoding
    prompt = set(sampler.prompt_ids(case)) if decoding.repetition_penalty != 1 else set()
    own = harness.reference.result.repeats
    # Servers differ in which of a stop string's tokens they show.
    cut = any(sample.at_stop_string for sample in (*samples, *(own.samples if own else ())))
    if not harness.can("score") or decoding.constrained or cut or len(prompt) > _MOST_PENALISED:
        return None
    by_text, vocabulary = any(s.token_ids is None and s.text for s in samples), harness.reference.vocabulary
    if by_text and not (vocabulary and texts_are_whole):
        return None
    given = (
        await asyncio.to_thread(_guessed, harness, samples)
        if by_text
        else [s.token_ids or () for s in samples]
    )
    ends, job = sampler.end_ids(case), await harness.job()
    answers = [tuple(itertools.takewhile(lambda t: t >= 0 and t not in ends, one[:LONGEST])) for one in given]
    always = {*range(_COMMONEST), *prompt, *ends, *decoding.logit_bias}
    positions: dict[Tokens, list[Position]] = {(): []}
    longest: list[Scored] = []
    for number, tokens in enumerate(distinct := sorted({*answers} - {()}), 1):
        harness.begin(
            say("Replaying sampled answer {number} of {distinct}", number=number, distinct=len(distinct))
        )
        asked = [[*always.union(tokens[:at] * decoding.penalised)] for at in range(len(tokens))]
        scored = await harness.logprobs(job, tokens, asked)
        if decoding.repetition_penalty != 1 and scored[0].normaliser is None:
            return None
        kept = texts.readable(scored, vocabulary) if by_text and vocabulary else range(len(scored))
        whole = _COMMONEST - 1 not in scored[0].candidates
        made = (position(scored[at], decoding, prompt, tokens[:at], ends, whole) for at in kept)
        positions[tokens], longest = await asyncio.to_thread(list, made), max(longest, scored, key=len)
    if not any(positions.values()) or (slack := await _slack(harness, job, longest)) is None:
        return None
    return Replayed(answers, positions, slack, by_text, by_text or any(UNKNOWN_TOKEN in one for one in given))


def _guessed(harness: Harness, samples: Sequence[Sample]) -> list[Tokens]:
    """The reference's likeliest tokens come first, since a text does not show the special ones among them."""
    steps, vocabulary = harness.reference.result.logprobs or (), harness.reference.vocabulary
    likeliest = [step.id for step in itertools.takewhile(lambda s: s.top and s.top[0][0] == s.id, steps)]
    assert vocabulary is not None
    return [tuple(retokenize.first_guess(sample.text, likeliest, vocabulary) or ()) for sample in samples]


async def _slack(harness: Harness, job: Job, scored: list[Scored]) -> float | None:
    """How far rounding, or quantisation, can put one of the engine's logprobs from the reference's."""
    case = harness.case
    logprobs_in = case.replay.logprobs_in if case.replay else "float32"
    unknown_drift = Replay(scored, (1.0,) * len(scored), by_logprobs=True, logprobs_in=logprobs_in)
    rounded = await harness.with_floor(job, case.result, unknown_drift)
    if not (rounded.floor and rounded.rounding):
        return None
    own = case.replay if case.replay and case.replay.by_logprobs and case.replay.level != "fault" else None
    return max(thresholds.NOISE * max(rounded.floor, own.drift if own else 0), *rounded.rounding)
