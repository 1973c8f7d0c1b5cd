"""A request alone, against the same beside requests of other sizes and images."""

import asyncio
import math
from dataclasses import replace

from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import Gap, gap
from vlmdiff.diagnosis.conditions.subject import NotMadeError, Outcome, Subject, steps_of
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say

MOST_AT_ONCE = 64
_JUDGED = 12
"""How many answers under load are compared."""
_ALONE = 2
"""How many are asked for alone before the load, and again after it if it showed something."""
_OTHER_SIZES = ((168, 280), (336, 224), (112, 112), (448, 336))
_OTHER_WORDS = (0, 25, 8)


def most_requests(at_once: int) -> int:
    return _rounds(at_once) * at_once + 2 * _ALONE


def _rounds(at_once: int) -> int:
    return max(2, math.ceil(_JUDGED / math.ceil(at_once / 2)))


async def check(subject: Subject, at_once: int) -> Outcome:
    """Half of each round is the subject's request. A server that says it is busy gets half as many next."""
    alone = [steps_of(await subject.fresh()) for _ in range(_ALONE)]

    def from_the_nearest(answer: Result) -> Gap:
        gaps = (gap(one, steps_of(answer)) for one in alone)
        return min(gaps, key=lambda one: one.mean / one.limit(subject.spread))

    gaps: list[Gap] = []
    for _ in range(_rounds(at_once)):
        answers = await _together(subject, at_once)
        gaps += map(from_the_nearest, answers[::2])
        if any(answer.was_busy for answer in answers) and (at_once := at_once // 2) < 2:
            break
    outcome = replace(subject.judged(gaps, "under_load"), at_once=max(at_once, 2))
    if outcome.status == "passed" and at_once < 2:
        raise NotMadeError(say("The server said that it was busy, so the load was stopped."))
    if outcome.fault:
        again = [from_the_nearest(await subject.fresh()) for _ in range(_ALONE)]
        if any(one.exceeds(subject.spread) for one in again):
            return replace(outcome, status="unsure", fault=None)
    return outcome


async def _together(subject: Subject, count: int) -> list[Result]:
    """All are made first, so that they are sent in the same moment."""
    others = [await asyncio.to_thread(other, number) for number in range(count // 2)]
    jobs = [await subject.nudged(others[place // 2] if place % 2 else None) for place in range(count)]
    tasks = [asyncio.create_task(subject.cold(job)) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def other(number: int) -> Job:
    """A request to share a batch with. This blocks on image work."""
    words, size = _OTHER_WORDS[number % len(_OTHER_WORDS)], _OTHER_SIZES[number % len(_OTHER_SIZES)]
    return requests.own(words, seed=number + 1, size=size)
