"""Trying faults on the reference. Every search for a fault, in any stage, is this one.

An engine works by a row of choices. The reference changes one choice at a time, and keeps each change that
brings it closer to the engine's answer. What it ends with counts only if other requests confirm it.
"""

from collections.abc import Collection, Iterable, Sequence

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments.confirmation import Found, confirm
from vlmdiff.diagnosis.experiments.trials import Trial, Trials, excess
from vlmdiff.diagnosis.explain.sentences import action
from vlmdiff.diagnosis.faults.fault import Fault, Faults
from vlmdiff.diagnosis.kinds import CAUSES
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say

Choice = Sequence[Faults]
"""Its options exclude each other. An option is one fault, or several that come together."""

_SWEEPS = 2
"""A choice that made no difference beside a larger fault can show once that fault is imitated."""
_MOST_FINALISTS = 6


def singly(*families: Iterable[Fault]) -> Choice:
    return [(fault,) for family in families for fault in family]


async def descend(
    trials: Trials, before: Trial, choices: Sequence[Choice], *, partial: bool = False, counted: bool = False
) -> list[Found]:
    """The faults that bring the drift of `before` to the floor. With `partial`, they need only lower it.

    Among many options some always come a little closer, so `partial` is for those that were likely
    beforehand, and for a quantised engine, whose floor is out of reach. With `counted`, only options that
    give the engine's count of prompt tokens are tried.
    """
    refuted: set[Faults] = set()
    found: list[Found] = []
    while True:
        best, tried = await _climb_down(trials, before, choices, refuted, partial, counted)
        if refuted and not _is_decisive(best, before, partial):
            break  # what fits far worse than a refuted option is not the cause either
        simplest = await _without_idle_faults(trials, before, best)
        found = await confirm(trials, before, _finalists([simplest, *tried], before), partial)
        if found or not _is_decisive(best, before, partial):
            break
        refuted.add(best.faults)  # the options after it were never tried
    if tried and not found:
        trials.harness.record(
            "imitate",
            (
                say(
                    "Tried {count} faults on the reference: none brings it closer on every request."
                    if partial
                    else "Tried {count} faults on the reference: none reaches the floor.",
                    count=len(tried),
                )
            ),
        )
    return found


async def _climb_down(
    trials: Trials,
    before: Trial,
    choices: Sequence[Choice],
    refuted: Collection[Faults],
    partial: bool,
    counted: bool,
) -> tuple[Trial, list[Trial]]:
    """The closest imitation, and all that were tried."""
    chosen: dict[int, Faults] = {}
    best, tried = before, dict[frozenset[Fault], Trial | None]()
    for number, options in list(enumerate(choices)) * _SWEEPS:
        others = [fault for other, faults in chosen.items() if other != number for fault in faults]
        for option in options:
            together = frozenset((*others, *option))
            if _is_decisive(best, before, partial) or together in tried:
                continue
            trial = tried[together] = await imitate(trials, before, *others, *option, counted=counted)
            if trial and trial.faults in refuted:
                tried[together] = None
            elif trial and _is_a_gain(trial, best):
                best, chosen[number] = trial, option
    return best, list(filter(None, tried.values()))


async def imitate(trials: Trials, before: Trial, *more: Fault, counted: bool = False) -> Trial | None:
    """The answer of `before`, replayed with more faults. None if those cannot be the cause."""
    if not all(_is_open(trials, fault) for fault in more):
        return None
    faults = (*before.faults, *more)
    allowed = {0, trials.usage_offset} if counted else {0, trials.usage_offset, before.excess}
    try:
        inputs = await trials.inputs(before.request, faults, before.answer)
        if inputs.key == before.inputs.key or excess(before.answer, inputs) not in allowed:
            return None
        trials.harness.begin(
            say("Trying: it {difference}", difference=action(faults[-1].difference, say("the reference")))
        )
        replay = await trials.score(inputs, before.answer, floor=False)
    except EngineError:  # the template, the processor or the model refuses such an input
        return None
    return Trial(before.request, faults, before.answer, inputs, replay)


def _is_open(trials: Trials, fault: Fault) -> bool:
    """Nothing is guessed about an input that the engine showed."""
    d, case = fault.difference, trials.case
    of_video = CAUSES[d.kind] == "video"
    if trials.harness.golden:
        return False
    if not trials.harness.can("transplant" if fault.rewrite or fault.resizing or of_video else "prepare"):
        return False
    if of_video:
        return not case.result.frames
    if d.stage in ("image_loading", "resize") or d.kind == "other_image_order":
        return case.once(pixels_differ) is None
    return d.stage == "model" or trials.prompt_hidden


def _is_decisive(best: Trial, before: Trial, partial: bool) -> bool:
    """Whether the other options can be left untried. That is worth the risk only where each try is costly."""
    costly = partial or best.inputs.pixels != before.inputs.pixels
    if best is before or best.excess or not (costly and best.replay.by_logprobs):
        return False
    fell_far = best.replay.drift * thresholds.DECISIVE_FALL < before.replay.drift
    floors = thresholds.NOISE if fell_far else thresholds.FAR_BELOW_THE_FLOOR
    return best.replay.drift <= floors * (before.replay.unquantised.floor or 0)


def _is_a_gain(trial: Trial, best: Trial) -> bool:
    if bool(trial.excess) != bool(best.excess):
        return not trial.excess and trial.replay.drift < best.replay.drift
    return trial.replay.drift < thresholds.GAIN * best.replay.drift


async def _without_idle_faults(trials: Trials, before: Trial, best: Trial) -> Trial:
    for fault in best.faults[len(before.faults) :]:
        rest = [other for other in best.faults[len(before.faults) :] if other is not fault]
        fewer = await imitate(trials, before, *rest) if rest else None
        if fewer and not _is_a_gain(best, fewer):
            best = fewer
    return best


def _finalists(tried: list[Trial], before: Trial) -> list[Trial]:
    """The first of `tried`, and those that fit about as well. One request can favour a fault by luck."""
    best, floor = tried[0], before.replay.unquantised.floor or 0
    near = max(thresholds.RUNNER_UP * best.replay.drift, thresholds.NOISE * floor)
    close = {
        frozenset(trial.faults): trial
        for trial in tried
        if _is_a_gain(trial, before) and len(trial.faults) <= len(best.faults)
        if trial.replay.drift <= near or not trial.replay.by_logprobs
    }
    simplest = sorted(close.values(), key=lambda t: (t.faults != best.faults, len(t.faults), t.replay.rank))
    return sorted(simplest[:_MOST_FINALISTS], key=lambda trial: trial.replay.rank)
