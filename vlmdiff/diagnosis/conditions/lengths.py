"""Decoding against prefilling over a range of prompt lengths, narrowed to where they part."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.conditions import prefill
from vlmdiff.diagnosis.conditions.gaps import Gap
from vlmdiff.diagnosis.conditions.subject import NotMadeError, Outcome, Subject, Trial
from vlmdiff.errors import RefusedError
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say

LENGTHS = (300, 900, 3000, 9000)
"""In tokens. They lie past the usual sizes of a chunk or a window: 128, 512, 2,048 and 8,192."""
_FIRST_WORDS = 50
_HALVINGS, _TRIES_TO_FIT = 4, 2
_LONG_ENOUGH_TO_CACHE = 4000
"""In tokens. The check of a shared prefix uses the longest prompt under this."""


async def check(subject: Subject, short: Result, enough: int = LENGTHS[-1]) -> Outcome:
    """`short` is the answer to the own request with no filler, at which decoding and prefilling agree.

    No prompt follows one of `enough` tokens.
    """
    if not (base := short.prompt_token_count):
        raise NotMadeError(prefill.NO_COUNT)
    right, words, gaps = (0, base), _FIRST_WORDS, list[Gap]()
    per_word, refusals = 0.0, 0
    while words:
        job = await subject.own(words)
        try:
            answer = await subject.fresh(job)
        except RefusedError:  # its context ends before this, so a prompt halfway there is tried
            refusals += 1
            words = (right[0] + words) // 2 if gaps and refusals <= _TRIES_TO_FIT else 0
            continue
        tokens = answer.prompt_token_count or 0
        if not (answer.logprobs and tokens):
            break
        if tokens - base < thresholds.CUT_BELOW * per_word * words:
            return Outcome("failed", "cuts_long_prompts", tokens=(tokens, round(base + per_word * words)))
        if tokens < _LONG_ENOUGH_TO_CACHE:
            subject.filler_words = words
        per_word = per_word or (tokens - base) / words
        with suppress(NotMadeError):  # a longer prompt may yet be compared, or be cut
            outcome = await subject.tried(partial(_trial, subject, job, [answer]), "past_a_length")
            if outcome.fault:
                return replace(outcome, tokens=await _narrowed(subject, outcome, right, (words, tokens)))
            if outcome.status != "passed" or outcome.gap is None:
                return outcome
            right, gaps = (words, tokens), [*gaps, outcome.gap]
        longer = (length for length in LENGTHS if length > 1.5 * tokens and per_word > 0 and tokens < enough)
        words = next((round((length - base) / per_word) for length in longer if not refusals), 0)
    if not gaps:
        raise NotMadeError(say("No longer prompt could be compared."))
    return replace(subject.judged(gaps, "past_a_length"), tokens=(right[1], right[1]))


async def _trial(subject: Subject, job: Job, unused: list[Result]) -> Trial:
    return await prefill.compared(subject, job, unused.pop() if unused else await subject.fresh(job))


async def _narrowed(
    subject: Subject, found: Outcome, right: tuple[int, int], wrong: tuple[int, int]
) -> tuple[int, int]:
    """Each end is a number of words and its number of tokens. What was found stands if this ends early."""
    with suppress(NotMadeError):
        for _ in range(_HALVINGS):
            words = (right[0] + wrong[0]) // 2
            job = await subject.own(words)
            answer = await subject.fresh(job)
            middle = words, answer.prompt_token_count or 0
            if (await prefill.compared(subject, job, answer)).gap.exceeds(found.spread):
                wrong = middle
            else:
                right = middle
    return right[1], wrong[1]
