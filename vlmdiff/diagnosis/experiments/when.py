"""Under which condition a fault shows: the controls of conditions/, sent for one column's request."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import ColumnEvidence, Symptom
from vlmdiff.diagnosis.conditions import (
    caches,
    lengths,
    load,
    prefill,
    repeats,
    requests,
    restart,
    streams,
    words,
)
from vlmdiff.diagnosis.conditions.gaps import gap
from vlmdiff.diagnosis.conditions.subject import Ask, NotMadeError, Outcome, Subject, steps_of
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.differences.template import prompt_counts
from vlmdiff.diagnosis.experiments.harness import BudgetSpentError, Harness
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.runtime.deadlines import off_the_clock
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say

_REPEATS, _AT_ONCE, _PLACES = 8, 8, 3
_LEFT_TO_THE_MODEL = ("other_logprobs", "wrong_token")
_LIKE_A_STREAM = ("leaked_stop", "broken_characters")


async def ask_again(trials: Trials) -> Symptom | None:
    """If the engine disagrees with itself, the condition. An engine that agrees is sent three requests."""
    with trials.harness.attempt("control", say("Comparing the engine with itself")), suppress(NotMadeError):
        subject, first = _subject(trials.harness, trials.request), steps_of(trials.case.result)
        changed = gap(first, steps_of(await subject.ask(subject.request))).exceeds(subject.spread)
        pair = await _cold_then_warm(subject)
        if not (changed or pair):
            return None
        varies = await repeats.steadiness(subject, subject.request, _REPEATS, past_caches=False)
        if varies.fault:
            return await _found(trials.harness, subject, varies)
        if pair and trials.harness.golden:  # it cannot replay a new request
            if (shared := await caches.check_shared_prefix(subject)).fault:
                return await _found(trials.harness, subject, shared)
        elif pair and (warm := await _warm_cache(trials, subject, pair)):
            return warm
        # A batch sends many requests at once, so load is nothing new to this engine.
        batched = changed and trials.case.run.origin.batch_id
        if batched and (under_load := await load.check(subject, _AT_ONCE)).fault:
            return await _found(trials.harness, subject, under_load)
    return None


async def _cold_then_warm(subject: Subject) -> tuple[Job, Result, Result] | None:
    """A request that no cache holds, and its first two answers, if they differ."""
    job = await subject.nudged()
    cold, warm = await subject.ask(job), await subject.ask(job)
    # The replays will decide, so a gap under the limit of a self-check is worth following.
    moved = gap(steps_of(cold), steps_of(warm)).mean > thresholds.MARGIN * subject.spread
    return (job, cold, warm) if moved else None


async def _warm_cache(trials: Trials, subject: Subject, pair: tuple[Job, Result, Result]) -> Symptom | None:
    """Proven if, for two requests, the first answer is at the floor and the second is not."""
    second, judged = await _cold_then_warm(subject), list[Sequence[Trial]]()
    for job, *answers in (pair, second) if second else ():
        cold, warm = [await trials.run(job, (), answer) for answer in answers]
        if not proof.drift_returns(cold.replay, warm.replay, same_answer=False):
            return None
        judged.append((cold, warm))
    if not judged:
        return None
    said = say(
        "Sent two new requests twice each: drift is at the floor in each first answer, and not in the second."
    )
    index = trials.harness.record("control", said, warm.replay, cold.replay, explains=True)
    symptom = Symptom(difference("warm_prefix"), experiments=(index,))
    proof.by_drift(symptom, removed=cold.replay, in_place=warm.replay, same_answer=False)
    return symptom


async def similar_images(trials: Trials) -> list[Symptom]:
    """A golden file cannot replay new pictures, so the engine's answers about them are held to each other."""
    if prompt_counts(trials.case):  # an image that is lost or resized would make look-alikes agree as well
        return []
    with trials.harness.attempt("control", say("Sending two images with one text")), suppress(NotMadeError):
        if (await caches.check_similar_images(_subject(trials.harness, trials.request))).fault:
            said = say(
                "Sent look-alike images with one text: it answers them alike, and otherwise when cold."
            )
            found, index = difference("stale_cache", "unproven"), trials.harness.record("control", said)
            return [Symptom(found, status="suspected", decisive=False, experiments=(index,))]
    return []


async def place(harness: Harness, symptoms: list[Symptom]) -> bool:
    """After the search. Returns whether a fault that was left to the model needs decoding or a length."""
    for symptom in symptoms:
        if symptom.difference.kind in _LIKE_A_STREAM:
            await _only_in_a_stream(harness, symptom)
    vague = next(
        (s for s in symptoms if s.difference.kind in _LEFT_TO_THE_MODEL and s.status != "proven"), None
    )
    if vague is None:
        return False
    with harness.attempt("control", say("Comparing decoding with prefilling")), suppress(NotMadeError):
        subject = _subject(harness, requests.plainly_decoded(harness.request))
        if (outcome := await _decoding_or_length(harness, subject)).fault:
            found = await _found(harness, subject, outcome)
            if vague.difference.kind == "wrong_token" and outcome.fault == "while_decoding":
                # Which token is wrong says more than that the prefill gets it right.
                vague.when, vague.experiments = ("decode",), vague.experiments + found.experiments
                return True
            found.where, found.experiments = vague.where, vague.experiments + found.experiments
            # The suspects beside it were other readings of the same drift.
            symptoms[:] = [
                *(s for s in symptoms if s is not vague and not s.difference.kind.startswith("hidden_")),
                found,
            ]
            return True
    return False


async def _decoding_or_length(harness: Harness, subject: Subject) -> Outcome:
    """A fault of length must show on another prompt as long as this one, and not on a short one."""
    drift = harness.case.replay.by_token if harness.case.replay else ()
    outcome = await prefill.check(subject, _PLACES, sorted(range(len(drift)), key=lambda at: -drift[at]))
    if outcome.fault:
        with suppress(NotMadeError):
            short = await subject.fresh(own := await subject.own())
            if not (await prefill.compared(subject, own, short, prefill.PLACES)).gap.exceeds(subject.spread):
                longest = harness.case.result.prompt_token_count or 0
                long = await lengths.check(subject, short, longest)
                if long.fault == "past_a_length" and long.tokens and long.tokens[0] < longest:
                    return long
    return outcome


async def _only_in_a_stream(harness: Harness, symptom: Symptom) -> None:
    """Only text that is made token by token goes wrong in these ways. A server is also asked for it whole."""
    configured = harness.case.candidate.configured
    if configured and not configured.backend.is_server:
        symptom.when = ("stream",)
        return
    with harness.attempt("control", say("Asking for a streamed and a whole answer")), suppress(NotMadeError):
        if fault := (await streams.check(_subject(harness, harness.request), harness.request)).fault:
            said = say("Asked again with no stream: the text is right.")
            symptom.difference, symptom.when = difference(fault), ("stream",)
            proof.by_outcome(symptom, harness.record("control", said, explains=True), True)


async def _found(harness: Harness, subject: Subject, outcome: Outcome) -> Symptom:
    """A wrong answer now and then may have had other inputs, unless those were seen."""
    assert outcome.fault and outcome.gap
    gaps = {"gap": f"{outcome.gap.mean:.3f}", "limit": f"{outcome.gap.limit(outcome.spread):.3f}"}
    said = say("Its own answers differ by up to {gap} in logprob, and the limit is {limit}.", **gaps)
    if rate := words.rate(outcome):
        interval = {"low": f"{rate.low:.0%}", "high": f"{rate.high:.0%}"}
        said = say("{gaps} The 95% interval of the rate is {low} to {high}.", gaps=said, **interval)
    sure = outcome.fault not in ("varies", "under_load") or model.inputs_agree(harness.case)
    symptom = Symptom(
        difference(outcome.fault, candidate=words.figures(outcome)),
        status="observed" if sure else "suspected",
        experiments=(harness.record("control", said, explains=True),),
    )
    await _restart(harness, subject, outcome, symptom)
    return symptom


async def try_without_caches(harness: Harness, symptom: Symptom) -> None:
    """For a stale cache. A restart empties any cache, so only a check that fills it anew can show a cure."""
    if not (harness.restarts and symptom.cause == "stale_cache"):
        return
    with harness.attempt("control", say("Comparing the engine with itself")), suppress(NotMadeError):
        subject = _subject(harness, requests.plainly_decoded(harness.request))
        for check in (caches.check_shared_prefix, caches.check_similar_images):
            if (outcome := await check(subject)).fault:
                await _restart(harness, subject, outcome, symptom)
                return


async def _restart(harness: Harness, subject: Subject, outcome: Outcome, symptom: Symptom) -> None:
    candidate = harness.case.candidate
    if not (harness.restarts and candidate.configured):
        return

    def asking(restarted: ConfiguredBackend) -> Ask:
        return partial(_ask, harness, replace(candidate, configured=restarted))

    harness.begin(say("Trying the fix"))
    # Neither a slow start nor the end of the budget may cost the finding that has been made.
    with off_the_clock(), suppress(BudgetSpentError):
        symptom.restart = await restart.tried(
            harness.restarts, candidate.configured, subject, outcome, asking
        )
    if symptom.restart in ("cured", "stays"):
        symptom.fix_checked = symptom.restart == "cured"
        said = say(
            "Restarted the engine with the fix: it agrees with itself."
            if symptom.fix_checked
            else "Restarted the engine with the fix: it still disagrees with itself.",
        )
        symptom.experiments += (harness.record("repair", said, explains=symptom.fix_checked),)


async def _ask(harness: Harness, column: ColumnEvidence, job: Job) -> Result:
    return await harness.ask(column, request=replace(job, bare=True))


def _subject(harness: Harness, request: Job) -> Subject:
    case = harness.case
    if not (case.can_ask and case.candidate.configured):
        raise NotMadeError

    spread = (case.replay and case.replay.floor) or thresholds.LOWEST_FLOOR
    is_server = case.candidate.configured.backend.is_server
    return Subject(
        partial(_ask, harness, case.candidate), replace(request, streamed=False), spread, is_server
    )
