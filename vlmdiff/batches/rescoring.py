"""Scoring a stored batch again, and settling the replies that the rules leave unread.

No engine is asked for its answer again. What a person has settled is changed only by a person.
"""

import asyncio
from collections.abc import Iterator
from typing import Literal, NamedTuple

from vlmdiff.batches.extraction.text import without_reasoning, words
from vlmdiff.batches.scores import Scored, question_of, scored
from vlmdiff.batches.scoring import CUT_OFF, Match, Question, score
from vlmdiff.batches.store import BatchStore, StoredCase
from vlmdiff.errors import BusyError, InputError, NotFoundError, VlmdiffError
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.answers import taken_apart
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say

Settlement = Literal["right", "wrong", "unsettled"]
_LONGEST_QUOTED, _EXTRACTOR_TOKENS = 6000, 1024
_EXTRACTOR_PROMPT = """Below are a question and someone's reply to it. Do not answer the question yourself.
Write the final answer that the reply gives, and nothing else: {form}.
If the reply gives no final answer, or more than one, write UNREAD.

<question>
{question}
</question>

<reply>
{reply}
</reply>"""
_FORMS = {
    "option": "the option's letter",
    "yes or no": "yes or no",
    "number": "the number, in digits",
    "box": "each box as [x1, y1, x2, y2]",
    "words": "a word or a short phrase from the reply",
}


class Scoring(NamedTuple):
    tolerance: float | None = None
    """How far a number may be off, as a share of the expected one."""
    extractor: str | None = None
    """The backend that extracts the answers of unread replies."""

    @classmethod
    def of(cls, tolerance: str | None, extractor: str | None) -> "Scoring":
        return cls(_as_share(tolerance) if tolerance and tolerance.strip() else None, extractor or None)

    async def apply(self, store: BatchStore, batch_id: str, pool: BackendPool | None) -> None:
        extractor = pool.get(self.extractor) if pool and self.extractor else None
        batch = await asyncio.to_thread(store.get, batch_id)
        if batch.under_way and batch.attended:
            raise BusyError(say("The batch is still running. Score it again once it has ended."))
        await asyncio.to_thread(_score_again, store, batch.id, self.tolerance)
        if extractor:
            await _extract_unread(store, batch.id, extractor)


def _score_again(store: BatchStore, batch_id: str, tolerance: float | None) -> None:
    """With today's rules. Where they leave a reply unread, what a model extracted still stands."""
    for case in _cases(store, batch_id, only_unread=False):
        scores = {}
        for earlier in case.results:
            now = scored(case.run, case.run.result(earlier.backend), tolerance)
            if (
                earlier.scorer == "model"
                and now.match is Match.UNREAD
                and (question := question_of(case.run))
            ):
                now = _as_extracted(now, earlier.read or "", question, earlier.scorer_name or "")
            scores[earlier.backend] = now
        store.set_scores(batch_id, case.case, scores, by_a_person=False)


def settle(store: BatchStore, batch_id: str, index: int, backend: str, to: Settlement, person: str) -> None:
    """The same reply from another backend gets the same score."""
    case = next((one for one in store.stored_cases(batch_id, index - 1, 1) if one.case == index), None)
    own = next((one for one in case.results if one.backend == backend), None) if case else None
    if case is None or own is None or own.match is None:
        raise NotFoundError(say("That case has no scored reply from that backend."))
    scores = {}
    for result in case.results:
        if result is own or (result.answer, result.match) == (own.answer, own.match):
            now = scored(case.run, case.run.result(result.backend), result.tolerance)
            if to != "unsettled":
                match = max(now.match or Match.WRONG, Match.CONTAINS) if to == "right" else Match.WRONG
                now = now.replace(match=match, scorer="person", scorer_name=person)
            scores[result.backend] = now
    store.set_scores(batch_id, index, scores, by_a_person=True)


async def _extract_unread(store: BatchStore, batch_id: str, extractor: ConfiguredBackend) -> None:
    """The model is shown neither the image nor the expected answer. The rules compare what it extracts."""
    cases = _cases(store, batch_id, only_unread=True)
    taking = asyncio.Lock()

    async def work() -> None:
        while True:
            async with taking:
                case = await asyncio.to_thread(next, cases, None)
            if case is None:
                return
            scores = await _extracted(case, extractor)
            await asyncio.to_thread(store.set_scores, batch_id, case.case, scores, False)

    workers = (work() for _ in range(extractor.backend.concurrency))
    for ending in await asyncio.gather(*workers, return_exceptions=True):
        if ending:
            raise ending


async def _extracted(case: StoredCase, extractor: ConfiguredBackend) -> dict[str, Scored]:
    question, scores, answers = question_of(case.run), {}, dict[str, str]()
    for result in case.results:
        if question and result.match is Match.UNREAD and result.read != CUT_OFF:
            own = case.run.result(result.backend)
            reply = without_reasoning(taken_apart(own).said) or ""
            if reply not in answers:
                answers[reply] = await _ask(extractor, question, reply, _FORMS[result.rule or "words"])
            # Words that are not in the reply are the model's own answer.
            if result.rule == "words" and not set(words(answers[reply])) <= set(words(reply)):
                continue
            by_rules = scored(case.run, own, result.tolerance)
            scores[result.backend] = _as_extracted(by_rules, answers[reply], question, extractor.name)
    return scores


async def _ask(extractor: ConfiguredBackend, question: Question, reply: str, form: str) -> str:
    quoted = {"question": question.prompt[-_LONGEST_QUOTED:], "reply": reply[-_LONGEST_QUOTED:]}
    asked = Message(role="user", content=_EXTRACTOR_PROMPT.format(form=form, **quoted))
    generation = Generation(extractor.name, extractor)
    job = Job(Conversation(messages=(asked,)), Decoding(max_tokens=_EXTRACTOR_TOKENS), {})
    await generation.produce(job, Priority.BATCH)
    if generation.error and not generation.refused:
        raise VlmdiffError(
            say("{name} could not extract answers: {error}", name=extractor.name, error=generation.error)
        )
    result = generation.result()
    is_whole = result.status == "ok" and result.finish_reason != "length"
    return (without_reasoning(taken_apart(result).text) or "") if is_whole else ""


def _as_extracted(by_rules: Scored, extracted: str, question: Question, model: str) -> Scored:
    """A model that rambles, or says UNREAD, leaves the reply unread."""
    if not extracted or "UNREAD" in extracted.upper() or len(extracted.split()) > 12:
        return by_rules
    found = score(extracted, question, by_rules.tolerance or 0)
    if found.match is Match.UNREAD:
        return by_rules
    match = min(found.match, Match.CONTAINS)
    return by_rules.replace(match=match, read=found.read, scorer="model", scorer_name=model)


def _cases(store: BatchStore, batch_id: str, only_unread: bool) -> Iterator[StoredCase]:
    last = -1
    while cases := store.stored_cases(batch_id, last, 16, only_unread):
        yield from cases
        last = cases[-1].case


def _as_share(written: str) -> float:
    try:
        share = float(written.strip().removesuffix("%")) / (100 if "%" in written else 1)
    except ValueError:
        share = -1
    if not 0 <= share < 1:
        raise InputError(
            say(
                "The number tolerance must be a share below 100%, such as 5% or 0.05, not {written!r}.",
                written=written,
            )
        )
    return share
