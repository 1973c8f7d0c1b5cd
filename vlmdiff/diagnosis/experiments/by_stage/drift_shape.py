"""Where a fault in the model is, once no mechanism fits, if the shape of its drift tells that place apart.

When it starts tells nothing: positions, masks, the cache or any kernel can be wrong in decoding alone.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean, median

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.experiments import controls
from vlmdiff.diagnosis.experiments.descent import imitate
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.replay.drift import Replay, reported, usable_steps
from vlmdiff.schema.findings import Where
from vlmdiff.sentences import say

_SEEDS = (11, 22)
_MOST_COMPARED = 5


async def place(search: Search, tried: Sequence[Trial]) -> Where | None:
    """`tried` are the replays under each mechanism."""
    before, text = search.before, search.text
    if not before.faulty:
        return None
    if before.replay.only_outliers:
        return "head" if _leaves_no_trace(before.replay) and _moves_few_logits(before) else None
    if text is None or not (text.faulty or text.clean):
        return None
    ground = text if text.faulty else before
    tried = [one for one in tried if one.answer is ground.answer]
    if not tried:  # faint drift was searched on another request, and has no shape to speak of
        return None
    more = [await search.send(controls.like_it(seed), ground) for seed in _SEEDS]
    grounds = [trial for trial in (ground, *more) if trial and trial.replay.by_logprobs]
    if len(grounds) <= len(_SEEDS):
        return None
    likeness = await _likeness(search, grounds, tried)
    nearest, *others = sorted(likeness, key=likeness.__getitem__, reverse=True)
    if likeness[nearest] < max(
        [thresholds.ALIKE, *(likeness[other] + thresholds.MORE_ALIKE for other in others)]
    ):
        return None
    if text.clean and nearest in ("head", "language"):  # text alone would have shown it
        return None
    if nearest == "head" and not _in_proportion(grounds):
        return None
    said = say(
        "Over {count} requests, the drift has the shape of a known fault in `{where}`.",
        count=len(grounds),
        where=nearest,
    )
    search.experiments += (search.harness.record("imitate", said),)
    return nearest


async def _likeness(search: Search, grounds: Sequence[Trial], tried: Sequence[Trial]) -> dict[Where, float]:
    """For each place, that of its most alike mechanism, over all of `grounds`. `tried` are on the first."""
    own, departures = [_logprobs(ground, ground) for ground in grounds], list(map(_departure, grounds))
    whole = [value for departure in departures for value in departure]
    # A factor on the logits moves each logprob in proportion to itself.
    likeness: dict[Where, float] = {"head": _cosine(whole, [value for one in own for value in one])}
    best: dict[Where, Trial] = {}
    for trial in sorted(tried, key=lambda one: -_cosine(departures[0], _effect(grounds[0], one))):
        best.setdefault(trial.faults[-1].difference.reference, trial)
    for where, trial in list(best.items())[:_MOST_COMPARED]:
        effect = _effect(grounds[0], trial)
        for ground in grounds[1:]:
            again = await imitate(search.trials, ground, trial.faults[-1])
            effect += _effect(ground, again or ground)
        likeness[where] = max(likeness.get(where, 0), _cosine(whole, effect))
    return likeness


def _given(trial: Trial) -> list[dict[int, float]]:
    return [reported(step) for step in usable_steps(trial.answer)[: len(trial.replay.scored)]]


def _logprobs(ground: Trial, trial: Trial) -> list[float]:
    """The reference's in `trial`, for each token that the engine listed."""
    pairs = zip(_given(ground), trial.replay.scored, strict=True)
    return [one.candidates.get(token, value) for top, one in pairs for token, value in top.items()]


def _from_the_reference(ground: Trial, logprobs: Sequence[float]) -> list[float]:
    return [value - own for value, own in zip(logprobs, _logprobs(ground, ground), strict=True)]


def _departure(ground: Trial) -> list[float]:
    return _from_the_reference(ground, [value for top in _given(ground) for value in top.values()])


def _effect(ground: Trial, trial: Trial) -> list[float]:
    return _from_the_reference(ground, _logprobs(ground, trial))


def _cosine(one: Sequence[float], other: Sequence[float]) -> float:
    """Without its sign: a constant that is too high looks like one that is too low."""
    lengths = math.hypot(*one) * math.hypot(*other)
    return abs(sum(a * b for a, b in zip(one, other, strict=True))) / lengths if lengths else 0.0


def _in_proportion(grounds: Sequence[Trial]) -> bool:
    """A fault that wrecks the answer also looks like a factor on the logits, but keeps no margins."""

    def margins(tops: Iterable[Sequence[float]]) -> list[float]:
        return [value - fmean(top) for top in tops for value in top]

    steps = [step for ground in grounds for step in zip(_given(ground), ground.replay.scored, strict=True)]
    given = margins(list(top.values()) for top, _ in steps)
    own = margins([one.candidates.get(token, value) for token, value in top.items()] for top, one in steps)
    return _cosine(given, own) >= thresholds.ALIKE


def _leaves_no_trace(replay: Replay) -> bool:
    """Later tokens read what the layers made of a wrong step, so they stay right only if most layers were."""
    after = replay.by_token[replay.outliers[-1] + 1 :][: thresholds.LATER_TOKENS]
    return len(after) == thresholds.LATER_TOKENS and fmean(after) <= thresholds.NO_TRACE * (replay.floor or 0)


def _moves_few_logits(trial: Trial) -> bool:
    """At each wrong step, other tokens keep their margins. A wrong hidden state would move them all."""
    replay, given = trial.replay, _given(trial)

    def at(step: int) -> bool:
        own = replay.scored[step].candidates
        shifts = [value - own[token] for token, value in given[step].items() if token in own]
        usual = median(shifts) if shifts else 0
        return (
            sum(abs(shift - usual) <= thresholds.MARGIN * (replay.floor or 0) for shift in shifts)
            >= thresholds.UNMOVED_LOGITS
        )

    return all(map(at, replay.outliers))
