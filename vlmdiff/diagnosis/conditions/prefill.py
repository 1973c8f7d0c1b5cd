"""Logprobs while decoding, against those with the same tokens sent as part of the prompt."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import Gap, Steps, gap, pooled
from vlmdiff.diagnosis.conditions.subject import (
    NotMadeError,
    Outcome,
    ShortAnswerError,
    Subject,
    Trial,
    steps_of,
)
from vlmdiff.errors import RefusedError
from vlmdiff.inputs.conversation import Message, TextPart
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say

PLACES = 8
"""At how many places in an answer the two are compared. Each takes a request for one token."""
_SPECIAL = re.compile(r"<[^<>\s]+>")
"""How a special token looks. An answer's text leaves those out."""
_NO_PREFILL = say("The server did not take the start of its own answer as the same tokens of a prompt.")
_NO_TOKENS = say("Its answer is too short, or its tokens do not spell it.")
NO_COUNT = say("The server does not count its prompts' tokens.")


async def check(subject: Subject, places: int = PLACES, likeliest: Sequence[int] = ()) -> Outcome:
    async def trial() -> Trial:
        return await compared(subject, subject.request, await subject.fresh(), places, likeliest)

    return await subject.tried(trial, "while_decoding")


async def compared(
    subject: Subject, job: Job, answer: Result, places: int = 2, likeliest: Sequence[int] = ()
) -> Trial:
    """Each prefilled request has a new nudge, or a prefix cache would hand it what decoding computed.

    The places are the first of `likeliest`, or else are spread over the answer.
    """
    if not (answer.prompt_token_count or answer.seen("prompt_token_ids")):
        raise NotMadeError(NO_COUNT)
    starts = starts_of(answer)
    if not (counts := list(starts)):
        raise ShortAnswerError(_NO_TOKENS)
    gaps: dict[int, Gap] = {}
    evenly = [counts[len(counts) * (2 * place + 1) // (2 * places)] for place in range(places)]
    chosen = dict.fromkeys(count for count in (*likeliest, *evenly) if count in starts)
    for place, count in enumerate(list(chosen)[:places]):
        if found := await _prefilled(subject, job, answer, count, starts[count]):
            gaps[count] = found
        if not gaps and place:
            break
    if not gaps:
        raise NotMadeError(_NO_PREFILL)
    return Trial(pooled([one.mean for one in gaps.values()]), steps_of(answer), list(gaps))


def starts_of(answer: Result) -> dict[int, str]:
    """The text of the answer's first tokens, by their number. A template may trim a last space."""
    starts, spelled, shown = {}, "", ""
    for count, step in enumerate(steps_of(answer)[:-1], 1):
        piece = answer.pieces.get(step.id, "\0")
        if answer.text.lstrip().startswith((shown + piece).lstrip()):
            shown += piece
        elif not _SPECIAL.fullmatch(piece):
            break
        spelled += piece
        if piece[-1:].strip():
            starts[count] = spelled
    return starts


async def _prefilled(subject: Subject, job: Job, answer: Result, count: int, text: str) -> Gap | None:
    """None if the server read other tokens. Some templates write a space of their own before an answer."""
    decoded, fitting = steps_of(answer)[count:], dict[bool, Steps]()
    undecided = subject.strips_start is None and text != text.lstrip()
    for strips in (False, True) if undecided else (bool(subject.strips_start),):
        asked = begun(job, answer, text.lstrip() if strips else text, subject.is_server)
        try:
            rest = await subject.fresh(requests.with_decoding(asked, max_tokens=1))
        except RefusedError:
            raise NotMadeError(_NO_PREFILL) from None
        if _read_the_same(answer, rest, count) and rest.logprobs:
            fitting[strips] = rest.logprobs
            if rest.seen("prompt_token_ids") or not gap(decoded, rest.logprobs).exceeds(subject.spread):
                fitting = {strips: rest.logprobs}
                break
    # If both spellings give one answer, the template trims the space, and may have left another token.
    if not fitting or (len(fitting) == 2 and not gap(fitting[False], fitting[True]).exceeds(subject.spread)):
        return None
    strips = min(fitting)
    subject.strips_start = strips if undecided else subject.strips_start
    return gap(decoded, fitting[strips])


def begun(job: Job, answer: Result, start: str, is_server: bool) -> Job:
    """A library cannot continue a message. Its template becomes one string: its prompt, and the start."""
    if not is_server and answer.seen("prompt") and answer.prompt:
        return replace(
            job, chat_template=f"{{{{ {json.dumps(answer.prompt + start, ensure_ascii=False)} }}}}"
        )
    message = Message(role="assistant", content=(TextPart(text=start),))
    return replace(requests.followed_by(job, message), continued=True)


def _read_the_same(answer: Result, rest: Result, count: int) -> bool:
    if answer.seen("prompt_token_ids") and rest.seen("prompt_token_ids") and answer.seen("token_ids"):
        return rest.prompt_token_ids == (*(answer.prompt_token_ids or ()), *(answer.token_ids or ())[:count])
    return (
        bool(answer.prompt_token_count)
        and rest.prompt_token_count == (answer.prompt_token_count or 0) + count
    )
