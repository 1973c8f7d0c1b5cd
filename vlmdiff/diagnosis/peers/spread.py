"""Noise or fault, by what a harmless change to the images does on these very engines."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, ColumnEvidence
from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import between_all
from vlmdiff.diagnosis.conditions.subject import NotMadeError, steps_of
from vlmdiff.diagnosis.distance import Distance, Pairing, between, pooled
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say


def at_first_sight(case: Case) -> Pairing | None:
    """With no spread, a small gap is noise and nothing is a fault. None if logprobs cannot be compared."""
    reference, candidate = case.reference, case.candidate
    if not (reference and reference.logprobs_are_raw and candidate.logprobs_are_raw):
        return None
    if not candidate.decoding.greedy or not (distance := between(reference.result, candidate.result)):
        return None
    return Pairing(distance, "noise" if distance.level(thresholds.LEAST_SPREAD) == "noise" else "unsure")


async def measured(harness: Harness, pairing: Pairing) -> Pairing:
    """Each engine that can still be asked gets two nudged requests, and more if those leave a doubt."""
    case = harness.case
    columns = [column for column in (harness.reference, case.candidate) if column.configured]
    if pairing.level == "noise" or not columns:
        return pairing
    harness.begin(say("Measuring what a harmless change does"))
    request = harness.request if case.has_images else await asyncio.to_thread(requests.own)
    request = requests.with_decoding(request, max_tokens=_enough(request, pairing.distance))
    rounds: list[Sequence[Result]] = []
    try:
        for count in (2, 3):
            while len(rounds) < count:
                job = await asyncio.to_thread(requests.nudged, request, len(rounds))
                rounds.append(await ask_each(harness, columns, job))
            pairing = _judged(case, pairing.distance, rounds)
            if pairing.level == "noise":
                break
    except NotMadeError:  # an answer had no logprobs
        return pairing
    said = say(
        "Sent {count} nudged copies of the image: a harmless change moves logprobs by {spread}.",
        count=len(rounds),
        spread=f"{pairing.spread:.2g}",
    )
    harness.record("control", said)
    if pairing.level == "fault" and await _agree_now(harness, columns, pairing):
        return replace(pairing, level="unsure", repeatable=False)
    return pairing


def _enough(request: Job, distance: Distance) -> int:
    """Tokens. Fewer than this say too little of the spread, and more only cost time."""
    return min(request.decoding.max_tokens, max(distance.gap.tokens, requests.ANSWER_TOKENS))


async def ask_each(harness: Harness, columns: Sequence[ColumnEvidence], job: Job) -> list[Result]:
    bare = replace(job, bare=True, streamed=False)
    return [await harness.ask(column, request=bare) for column in columns]


def _judged(case: Case, distance: Distance, rounds: Sequence[Sequence[Result]]) -> Pairing:
    """The copies are further draws of the same comparison, so they are judged together with it."""
    spread = max(_spread(answers, distance.gap.tokens) for answers in zip(*rounds, strict=True))
    pairing = Pairing(distance, distance.level(spread, case.bits), spread)
    copies = [found for answers in rounds if answers[1:] and (found := between(*answers))]
    if copies and case.has_images:
        pairing = replace(pairing, nudged=pooled(copies).level(spread, case.bits))
        if pairing.level != "fault":
            pairing = replace(pairing, level=pooled([distance, *copies]).level(spread, case.bits))
    doubted = pairing.level == "noise" and (pairing.too_blunt or distance.at_no_near_tie)
    return replace(pairing, level="unsure") if doubted else pairing


def _spread(answers: Sequence[Result], tokens: int) -> float:
    """Of one engine. The first `tokens`, on which the two were compared, may move more than the rest."""
    steps = [steps_of(answer) for answer in answers]
    medians = (median(one.mean for one in between_all(steps, places)) for places in ((), range(tokens)))
    return max(thresholds.LEAST_SPREAD, *medians)


async def _agree_now(harness: Harness, columns: Sequence[ColumnEvidence], pairing: Pairing) -> bool:
    """Where the copies do not show the difference too, it may have been one bad answer."""
    if pairing.nudged == "fault":
        return False
    case = harness.case
    again = dict(
        zip((c.name for c in columns), await ask_each(harness, columns, harness.request), strict=True)
    )
    distance = between(*(again.get(c.name, c.result) for c in (harness.reference, case.candidate)))
    return distance is None or distance.level(pairing.spread or 0, case.bits) != "fault"
