"""Recording an answer in the engine, and having the reference judge each block of it."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, cast

from vlmdiff.diagnosis import proof
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay import drift, half_precision
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.runtime.inside import Bisecting, Forced, Measured
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_EAGER_PAIRS = 2


@dataclass(frozen=True)
class Bisected:
    trial: Trial
    """The recorded answer, replayed as any other."""
    measured: Measured
    scored: dict[str, Sequence[Scored]]
    precision: Precision
    masked: bool

    @property
    def given(self) -> list[dict[int, float]]:
        return [
            drift.reported(step)
            for step in drift.usable_steps(self.trial.answer)[: len(self.scored["exact"])]
        ]

    def replay(self, name: str | None, up_to_the_head: bool = False) -> Replay:
        """A pass, or the plain replay, against the engine. `up_to_the_head` leaves the engine's head out:
        its logprobs are then those that the reference's head makes of the engine's last layer.
        """
        plain, given = self.trial.replay, self.given
        scored = plain.scored if name is None else self.scored[name]
        if up_to_the_head:
            pairs = zip(given, self.scored["exact"], strict=True)
            given = [
                {token: one.candidates.get(token, value) for token, value in top.items()}
                for top, one in pairs
            ]
        steps = drift.usable_steps(self.trial.answer)
        reversals = () if up_to_the_head else drift.reversals(steps, scored, self.masked)
        return Replay(scored, drift.distances(given, scored, self.masked), True, reversals, plain.rounding)

    @property
    def head(self) -> Replay:
        """The engine's logprobs against the reference's for the same last layer, with the head's floor."""
        exact, rounded = self.scored["exact"], self.scored.get("rounded")
        tops = [dict(one.step.top) for one in exact]
        if rounded and self.trial.replay.logprobs_in == self.precision:
            rounded = half_precision.rounded(rounded, self.precision)
        rounding = drift.distances(tops, rounded) if rounded else (0.0,) * len(exact)
        return replace(self.replay("exact"), rounding=rounding)


async def _ask(trials: Trials, request: Job, recording: IO[bytes] | None = None) -> Trial:
    """Past the engine's caches, where it has any, so that every block runs."""
    candidate = trials.case.candidate
    cached = bool(candidate.configured and candidate.configured.backend.capabilities.bypass_caches)
    changes = [Overrides(bypass_caches=("prefix", "image"))] * cached
    answer = await trials.harness.ask(candidate, *changes, request=request, recording=recording)
    return await trials.run(request, (), answer)


async def run(trials: Trials) -> Bisected | Symptom | None:
    """A symptom if recording made the fault vanish, and None if it is not known why it did."""
    # On an 8B model, each image token takes about 1.5 MB of a recording.
    request = (await Search(trials, await trials.run(trials.request, ())).smallest()).request
    trials.harness.begin(say("Recording each block of its model"))
    with tempfile.TemporaryFile(prefix="vlmdiff-") as recording:
        trial = await _ask(trials, request, recording)
        if trial.clean:
            recording.seek(0)
            made_eager = json.loads(recording.readline() or "{}").get("recorded", {}).get("made_eager")
            return await _only_compiled(trials, request) if made_eager else None
        return await _compare(trials, trial, recording)


async def whatever_the_drift(trials: Trials) -> Bisected:
    with tempfile.TemporaryFile(prefix="vlmdiff-") as recording:
        return await _compare(trials, await _ask(trials, trials.request, recording), recording)


async def _compare(trials: Trials, trial: Trial, recording: IO[bytes]) -> Bisected:
    harness, job, ids = trials.harness, trial.inputs.job, trial.inputs.ids
    harness.begin(say("Giving each block of the reference the engine's input"))
    if not trial.replay.by_logprobs:
        raise EngineError(say("It gave no logprobs, so nothing could be proven."))
    steps = drift.usable_steps(trial.answer)[: len(trial.replay.scored)]
    fillers, precision = set(harness.reference.result.image_token_ids), harness.precision(job, trial.answer)
    forced = Forced(
        [step.id for step in steps],
        [tuple(drift.reported(step)) for step in steps],
        precision,
        len(ids),
        [at for at, token in enumerate(ids) if token in fillers],
    )
    found = await harness.call(lambda own: cast(Bisecting, own.backend).bisect(job, forced, recording))
    return Bisected(trial, *found, precision, harness.may_be_masked(job, trial.answer))


async def _only_compiled(trials: Trials, request: Job) -> Symptom | None:
    for _ in range(_EAGER_PAIRS):
        usual = await _ask(trials, request)
        with tempfile.TemporaryFile(prefix="vlmdiff-") as recording:
            eager = await _ask(trials, request, recording)
        if not (usual.faulty and eager.clean and eager.accounts_for(usual)):
            return None
    description = say(
        "Asked {count} more times as usual, and in eager mode: only eager mode is at the floor.",
        count=_EAGER_PAIRS,
    )
    symptom = Symptom(difference("only_compiled"))
    symptom.experiments = (
        trials.harness.record("repair", description, usual.replay, eager.replay, explains=True),
    )
    proof.by_drift(symptom, eager.replay, usual.replay, same_answer=False)
    return symptom
