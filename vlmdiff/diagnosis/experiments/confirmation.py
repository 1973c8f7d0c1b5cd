"""Testing the closest imitations on other requests, and naming the faults of the one that holds."""

import asyncio
import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments.repairs import Repair
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.explain.sentences import action
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.kinds import CAUSES
from vlmdiff.diagnosis.replay.drift import Replay, pooled
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say

_Requests = tuple[Callable[[Job], Job], ...]
_TURNED: _Requests = tuple(
    functools.partial(requests.turned, step=step) for step in ("mirror", "flip", "rotate:180")
)
_DETAILED: _Requests = (*_TURNED, requests.finely_detailed)
"""A resize shows in fine detail, which the user's own picture has and a generated one lacks."""
_GENERATED: _Requests = (*(functools.partial(requests.second, seed=seed) for seed in (11, 22)), _TURNED[0])
"""Two changes of colour or place can look alike on the user's own picture."""
_SHOWN_BY_DETAIL = ("resize_filter", "no_antialiasing", "own_filter", "image_fit")


@dataclass(eq=False)
class Found:
    """A cause, and how to remove it: by imitating it on the reference, or by repairing the request."""

    symptom: Symptom
    removal: Fault | Repair
    provable: bool = True
    """False if no other request showed it, or if a fault of another cause fits as well."""
    confirmed_on: tuple[Job, ...] = ()
    alone: bool = True
    """It brought the drift to the floor by itself."""
    faint: bool = False
    """The request's own drift was too small to halve, so it was found on another like it."""


@dataclass
class _Tested:
    own: Trial
    others: list[Trial] = field(default_factory=list)
    """The other requests that were sent, without the imitation."""
    confirming: list[tuple[Trial, Trial]] = field(default_factory=list)
    """Those that showed the fault: without the imitation, and with it."""

    def replays(self) -> tuple[Replay, Replay]:
        without, imitated = zip(*self.confirming, strict=True)
        return _as_one(without), _as_one(imitated)


def _as_one(trials: Sequence[Trial]) -> Replay:
    return pooled([trial.replay for trial in trials]) if trials[1:] else trials[0].replay


async def confirm(trials: Trials, before: Trial, finalists: list[Trial], partial: bool) -> list[Found]:
    first = await _first_that_holds(trials, before, finalists, partial)
    if first is None:
        return []
    ranks = await _ranks(trials, finalists, first.others) if finalists[1:] else [(finalists[0], 0.0)]
    # Drift that no imitation removes is in every rank, and brings their ratios closer to 1.
    as_well = 1 / thresholds.CLOSER if partial else thresholds.AS_WELL
    least = min((rank for _, rank in ranks), default=0)
    ranks.sort(key=lambda one: (one[1] > as_well * least, len(one[0].faults), one[1]))
    best = await _first_that_holds(trials, before, [trial for trial, _ in ranks], partial) or first
    own_rank = next((rank for trial, rank in ranks if trial.faults == best.own.faults), least)
    rivals = []
    for trial, rank in ranks:
        if before.replay.by_logprobs:
            fits = rank <= as_well * own_rank
        else:  # many faults can make one text possible, so each that holds is a rival
            fits = await _test(trials, before, trial) is not None
        if fits and trial.faults != best.own.faults:
            rivals.append(trial)
    return _found(trials, before, best, rivals, partial)


async def _first_that_holds(
    trials: Trials, before: Trial, finalists: Iterable[Trial], partial: bool
) -> _Tested | None:
    """The first that another request confirms, or else the first that none refutes."""
    unrefuted = None
    for finalist in finalists:
        tested = await _test(trials, before, finalist, partial)
        if tested and (tested.confirming or not trials.case.can_ask):
            return tested
        unrefuted = unrefuted or tested
    return unrefuted


async def _test(trials: Trials, before: Trial, finalist: Trial, partial: bool = False) -> _Tested | None:
    """None if it is refuted. Trials keeps every answer and replay, so a second test costs no call."""
    if not partial:
        halved = finalist.replay.drift * thresholds.FALL_TO_THE_FLOOR <= before.replay.drift
        if not (halved or before.excess):  # no floor could make it count, so none is measured
            return None
        finalist = replace(finalist, replay=await trials.score(finalist.inputs, finalist.answer))
        if not finalist.accounts_for(before):
            return None
    tested, enough = (
        _Tested(finalist),
        thresholds.CONFIRMATIONS_WHEN_QUANTISED if partial and before.replay.costs else 1,
    )
    by_detail = any(one.difference.kind in _SHOWN_BY_DETAIL for one in finalist.faults[len(before.faults) :])
    for make in (_DETAILED if by_detail else _GENERATED) if trials.case.can_ask else ():
        with trials.harness.attempt("imitate", say("Testing that on a second request")):
            other = await trials.run(await asyncio.to_thread(make, before.request), before.faults)
            tested.others.append(other)
            holds = await (_comes_closer if partial else _reaches_the_floor)(trials, finalist, other)
            if holds is False:
                return None
            if holds:
                tested.confirming.append((other, await trials.beside(other, finalist.faults)))
        if len(tested.confirming) == enough:
            break
    if not partial:
        return tested
    without, imitated = tested.replays() if tested.confirming else (before.replay, before.replay)
    return tested if imitated.drift <= thresholds.CLOSER * without.drift else None


async def _reaches_the_floor(trials: Trials, finalist: Trial, other: Trial) -> bool | None:
    """None if `other` does not show the fault."""
    again = await trials.run(other.request, finalist.faults)
    if again.faulty or again.excess not in (finalist.excess, 0):
        return False
    return again.accounts_for(other) or bool(again.clean and other.excess and not again.excess) or None


async def _comes_closer(trials: Trials, finalist: Trial, other: Trial) -> bool | None:
    """None if `other` does not show the fault."""
    if not (other.replay.by_logprobs and other.replay.floor) or other.replay.unquantised.level == "noise":
        return None
    again = await trials.beside(other, finalist.faults)
    return again.replay.drift < other.replay.drift and abs(again.excess) <= abs(other.excess)


async def _ranks(trials: Trials, finalists: list[Trial], others: list[Trial]) -> list[tuple[Trial, float]]:
    """Over all the requests. Of finalists that give the same inputs on each, the first stands for all."""
    ranks: dict[object, tuple[Trial, float]] = {}
    for finalist in finalists:
        with suppress(EngineError):  # the reference refuses another request with these faults
            each = [finalist, *[await trials.beside(other, finalist.faults) for other in others]]
            inputs = tuple(trial.inputs.key for trial in each)
            ranks.setdefault(inputs, (finalist, sum(trial.replay.rank for trial in each)))
    return list(ranks.values())


def _found(trials: Trials, before: Trial, best: _Tested, rivals: list[Trial], partial: bool) -> list[Found]:
    faults, harness = best.own.faults[len(before.faults) :], trials.harness
    supposed = say(
        "{who} {did}", who=harness.case.who, did=action(faults[0].difference, say("the reference"))
    )
    said = say("Replayed the answer as if {supposed}.", supposed=supposed)
    if faults[1:]:
        said = say("Replayed the answer with {count} changes together.", count=len(faults))
    experiments: tuple[int, ...] = (
        harness.record("imitate", said, before.replay, best.own.replay, explains=True),
    )
    if best.confirming:
        said = say("Sent another request, and replayed in the same way.")
        if (count := len(best.confirming)) > 1:
            said = say("Sent {count} other requests, and replayed in the same way.", count=count)
        experiments += (harness.record("imitate", said, *best.replays(), explains=True),)
    sent = tuple(other.request for other, _ in best.confirming)
    found = [
        Found(fault.symptom(experiments), fault, bool(sent), sent, alone=not (partial or faults[1:]))
        for fault in faults
    ]
    for cause, fault in zip(found, faults, strict=True):
        _admit_rivals(trials, cause, fault, best.own, rivals)
    return found


def _admit_rivals(trials: Trials, cause: Found, fault: Fault, best: Trial, rivals: list[Trial]) -> None:
    """A fault goes unnamed if something else in its place fits as well."""
    named, symptom = [_words(one) for one in best.faults], cause.symptom
    lacking = (rival for rival in rivals if _words(fault) not in map(_words, rival.faults))
    instead = tuple(one.difference for rival in lacking for one in rival.faults if _words(one) not in named)
    symptom.details = instead
    if instead and trials.case.can_ask:
        symptom.difference, symptom.details = fault.unnamed, (fault.difference, *instead)
        cause.provable &= all(CAUSES[one.kind] == symptom.cause for one in instead)
        if trials.case.bits:  # no single answer could show that its repair works
            symptom.repair = None


def _words(fault: Fault) -> str:
    """Faults that differ in less than their words tell, such as an overview's filter, are no rivals."""
    return action(fault.difference, "")
