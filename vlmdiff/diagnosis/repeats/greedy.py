"""Repeats of a greedy request: does the engine disagree with itself, and by more than rounding?"""

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence.sampler import non_greedy_choices
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.diagnosis.verdict import Repetition
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.repeats import Repeats, Sample
from vlmdiff.schema.run import Result
from vlmdiff.sentences import joined, say

_MOST_REPLAYS = 6


async def examine(harness: Harness, repeats: Repeats, texts_are_whole: bool) -> Repetition:
    case, first = harness.case, repeats.samples[0]
    decoding, varies = case.candidate.decoding, repeats.distinct > 1
    plain = not (decoding.penalised or decoding.constrained)
    unlike = [sample for sample in repeats.samples if sample.logprobs]
    if not case.result.logprobs and plain and texts_are_whole:
        unlike = list({one.text: one for one in repeats.samples if one.text != first.text}.values())
    counts = {"distinct": repeats.distinct, "answers": repeats.answers}
    disagrees = say("It disagrees with itself: it gave {distinct} different answers in {answers}.", **counts)
    if varies and plain and _draws(unlike):
        sampling = Symptom(difference("drawn_repeats", candidate=repeats.distinct), follows=("sampling",))
        return Repetition(disagrees, (sampling,))
    replays = await _replays(harness, unlike[:_MOST_REPLAYS])
    apart = max(sample.apart for sample in repeats.samples)
    if _is_unsteady(case, replays, apart):
        seen = bool(case.result.logprobs)
        symptom = Symptom(
            difference("unsteady", "" if seen else "text"),
            status="observed" if seen else "suspected",
            follows=("stale_cache", "sampling"),
        )
        in_logprobs = say("It disagrees with itself: its answer stays the same, and its logprobs do not.")
        return Repetition(disagrees if varies else in_logprobs, (symptom,))
    by_rounding = bool(replays) and all(one.by_logprobs and one.level == "noise" for one in replays)
    if varies:
        said = (
            say(
                "It disagrees with itself, as far as rounding lets it: it gave {distinct} different answers "
                "in {answers}.",
                **counts,
            )
            if by_rounding
            else joined([disagrees, say("Whether rounding alone does that is not settled.")])
        )
        return Repetition(joined([said, _of_the_reference(case)]), varies=True, unsettled=not by_rounding)
    if apart > thresholds.WITHIN_ROUNDING and not by_rounding:
        said = say(
            "It gave the same answer all {answers} times, with logprobs up to {apart:.2g} apart.",
            answers=repeats.answers,
            apart=apart,
        )
        return Repetition(said, unsettled=True)
    return Repetition(_steady(case, repeats))


def _draws(unlike: list[Sample]) -> bool:
    """Rounding changes which token is on top. It does not make an engine pass over that token."""
    return any(non_greedy_choices(sample.logprobs or (), Decoding()) for sample in unlike)


async def _replays(harness: Harness, unlike: list[Sample]) -> list[Replay]:
    case = harness.case
    if not (unlike and case.replay and harness.can("score")):
        return []
    harness.begin(say("Replaying its other answers on the reference"))
    job = await harness.job()
    return [await harness.replay(job, _as_answer(case.result, sample)) for sample in unlike]


def _as_answer(first: Result, sample: Sample) -> Result:
    return first.replace(
        text=sample.text,
        token_ids=sample.token_ids,
        logprobs=sample.logprobs,
        finish_reason=sample.finish_reason,
        completion_token_count=len(sample.logprobs or ()) or None,
    )


def _is_unsteady(case: Case, replays: list[Replay], apart: float) -> bool:
    """A fault in every answer is no disagreement with itself, unless they are far from each other too."""
    levels = {replay.level for replay in (*replays, case.replay) if replay}
    if replays and levels >= {"noise", "fault"} and case.candidate.logprobs_are_raw:
        floors = (replay.floor or 0 for replay in replays)
        return apart > max(floors) or any(one.outliers or not one.by_logprobs for one in replays)
    return apart > thresholds.BEYOND_ROUNDING and levels != {"noise"} and not case.bits


def _of_the_reference(case: Case) -> str:
    own = case.reference and case.reference.result.repeats
    return (
        say("The reference gave {distinct} different answers.", distinct=own.distinct)
        if own and own.distinct > 1
        else ""
    )


def _steady(case: Case, repeats: Repeats) -> str:
    reference = case.reference and case.reference.result
    if not (reference and reference.repeats and reference.repeats.distinct == 1 < reference.repeats.answers):
        return joined(
            [
                say("It gave the same answer all {count} times.", count=repeats.answers),
                _of_the_reference(case),
            ]
        )
    if same_answer(reference, case.result):
        return say("Both gave the same answer all {answers} times.", answers=repeats.answers)
    return say(
        "Each gave its own answer all {count} times: they disagree with each other, and not with themselves.",
        count=repeats.answers,
    )
