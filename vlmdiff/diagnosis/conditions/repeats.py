"""A request against its repeats, which also measures the server's harmless spread."""

from collections.abc import Sequence
from statistics import median

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.conditions.gaps import Gap, Steps, between_all, gap
from vlmdiff.diagnosis.conditions.subject import NotMadeError, Outcome, Subject, steps_of
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import LOWEST_LOGPROB
from vlmdiff.sentences import say

NUDGES, REPEATS, REPEATS_FOR_A_RATE = 5, 6, 16
_NOT_NUMBERS = say("Its logprobs are not numbers, as after an overflow in float16.")


async def check(subject: Subject) -> Outcome:
    """Sets the subject's spread."""
    jobs = [await subject.nudged() for _ in range(NUDGES)]
    nudged = [steps_of(await subject.cold(job)) for job in jobs]
    if all(any(step.top and step.top[0][1] <= LOWEST_LOGPROB for step in steps) for steps in nudged):
        raise NotMadeError(_NOT_NUMBERS)
    apart = sorted(one.mean for one in between_all(nudged))
    subject.spread = median(apart)
    if _has_two_kinds(apart):
        subject.spread = apart[0]
    # The first answer to this image is left out, so that all the others meet the same caches.
    outcome = await steadiness(subject, jobs[0], REPEATS)
    if not outcome.fault:
        subject.spread = median(apart)
    return outcome


async def steadiness(subject: Subject, job: Job, times: int, past_caches: bool = True) -> Outcome:
    """If any answer is past the limit, more are asked for."""
    ask, repeats = subject.cold if past_caches else subject.ask, list[Steps]()
    for count in (times, REPEATS_FOR_A_RATE):
        repeats += [steps_of(await ask(job)) for _ in range(count - len(repeats))]
        outcome = subject.judged(_from_the_usual(repeats, subject.spread), "varies")
        if not outcome.wrong:
            break
    return outcome


def _from_the_usual(answers: Sequence[Steps], spread: float) -> list[Gap]:
    """Each answer's gap from the one that most others agree with."""
    rows = ([gap(usual, answer) for answer in answers] for usual in answers)
    return min(rows, key=lambda row: (sum(one.exceeds(spread) for one in row), sum(one.mean for one in row)))


def _has_two_kinds(apart: Sequence[float]) -> bool:
    """Wrong answers would widen the spread, and so hide themselves. Rounding gives gaps of one size."""
    return median(apart) > thresholds.TWO_KINDS_OF_GAP * apart[0]
