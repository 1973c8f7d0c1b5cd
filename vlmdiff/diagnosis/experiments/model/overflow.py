"""Logprobs that are not numbers: does the reference overflow too, when it computes in float16?"""

import asyncio

from vlmdiff.diagnosis import proof, requests
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.schema.steps import Precision, Step
from vlmdiff.schema.trace import LOWEST_LOGPROB
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

_SEEDS = (11, 22)


def _is_broken(step: Step) -> bool:
    return bool(step.top) and step.top[0][1] <= LOWEST_LOGPROB


def first_broken(answer: Result) -> int | None:
    return next((at for at, step in enumerate(answer.logprobs or ()) if _is_broken(step)), None)


async def examine(harness: Harness, symptom: Symptom) -> None:
    """`symptom` is of the kind `not_numbers`."""
    case, first = harness.case, first_broken(harness.case.result)
    dtype = case.result.engine and case.result.engine.dtype
    if first is None or not harness.can("score") or dtype in ("float32", "bfloat16"):
        return
    with harness.attempt("imitate", say("Replaying the answer in float16")):
        if await _breaks_at(harness, harness.request, case.result, "float32"):
            return  # no range is too small here
        # Of the usual dtypes, only float16 cannot hold what float32 does.
        symptom.where = "precision" if dtype == "float16" else None
        index, same = await _imitated(harness, harness.request, case.result, say("the answer"))
        symptom.experiments += (index,)
        if not same:
            return
        symptom.where = "precision"
        short = Overrides(decoding={"max_tokens": min(harness.request.decoding.max_tokens, 2 * first + 8)})
        for seed in _SEEDS if case.can_ask else ():
            request = await asyncio.to_thread(requests.second, harness.request.with_overrides(short), seed)
            answer = await harness.ask(case.candidate, request=request)
            if first_broken(answer) is not None:
                index, same = await _imitated(
                    harness, request, answer, say("a second, different request's answer")
                )
                if proof.by_outcome(symptom, index, same):
                    symptom.difference = difference("mechanism", "float16_overflow", None, "precision", [])
                return


async def _imitated(harness: Harness, request: Job, answer: Result, what: Sentence) -> tuple[int, bool]:
    """The experiment, and whether the reference breaks where the answer does."""
    same = await _breaks_at(harness, request, answer, "float16")
    description = say(
        "Replayed {what} in float16: the reference breaks at the same token."
        if same
        else "Replayed {what} in float16: the reference does not break at that token.",
        what=what,
    )
    return harness.record("imitate", description, explains=same), same


async def _breaks_at(harness: Harness, request: Job, answer: Result, precision: Precision) -> bool:
    """Whether the reference's logprobs stop being numbers where the answer's do.

    Two passes, since a masked NaN still spoils the earlier positions of its own pass.
    """
    job, first = harness.with_inputs_of(await harness.job(request=request), answer), first_broken(answer) or 0
    tokens = [max(step.id, 0) for step in (answer.logprobs or ())[: first + 1]]

    async def broken(count: int) -> bool:
        return _is_broken((await harness.forced(job, tokens[:count], precision))[-1].step)

    return await broken(first + 1) and not (first and await broken(first))
