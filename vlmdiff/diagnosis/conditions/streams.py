"""An answer that is streamed, against the same answer sent whole."""

from dataclasses import replace

from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.subject import Kind, NotMadeError, Outcome, ShortAnswerError, Subject
from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say
from vlmdiff.transforms.texts import WIDE_CHARACTERS

_NEVER_SAID = "§§"
_ATTEMPTS = 2


async def check_stop_strings(subject: Subject, answer: Result) -> Outcome:
    """One stop string takes several tokens of the answer. Another only begins as the answer does."""
    text = answer.text.strip()
    words = text.split()
    if len(text) < 6:
        raise ShortAnswerError(say("Its answer is too short to take a stop string from."))
    start = text.index(words[1], len(words[0])) if len(words) > 2 else 2
    stop = text[start : start + max(4, min(16, len(text) - start - 1))].rstrip()
    stops = (text[: start - 1] + _NEVER_SAID, stop)
    return await check(subject, requests.with_decoding(subject.request, stop=stops))


async def check_characters(subject: Subject) -> Outcome:
    """The schema makes any model say them. The stop string holds the last one back until the answer ends."""
    message = Message(role="user", content=(TextPart(text=f"Repeat exactly: {WIDE_CHARACTERS}"),))
    job = replace(subject.request, conversation=Conversation(messages=(message,)))
    schema = {"type": "string", "enum": [WIDE_CHARACTERS]}
    job = requests.with_decoding(job, json_schema=schema, stop=(f'"{_NEVER_SAID}',), max_tokens=48)
    return await check(subject, job, wide=True)


async def check(subject: Subject, job: Job, wide: bool = False) -> Outcome:
    """Rounding may change a token between the two requests, and they are then sent again."""
    for _ in range(_ATTEMPTS):
        whole = await subject.cold(replace(job, streamed=False))
        streamed = await subject.cold(replace(job, streamed=True))
        if whole.streamed is not False or not streamed.streamed:
            raise NotMadeError(say("It does not answer both whole and in a stream."))
        if _parts(whole) == _parts(streamed):
            if wide and (whole.reasoning + whole.text).isascii():
                raise NotMadeError(say("Its answer had no character of several bytes."))
            return Outcome("passed")
        if fault := _fault(whole, streamed, job.decoding.stop):
            return Outcome("failed", fault)
    raise NotMadeError(say("The two answers differ, and may have had different tokens."))


def _parts(answer: Result) -> tuple[str, ...]:
    """Servers trim only a whole answer, and differ on half a character at the length limit."""
    cut = "\ufffd" if answer.finish_reason == "length" else ""
    texts = (text.rstrip(cut).strip() for text in (answer.reasoning, answer.text))
    return (*texts, *(call.name for call in answer.tool_calls))


def _fault(whole: Result, streamed: Result, stops: tuple[str, ...]) -> Kind | None:
    """None unless the model is known to have said the same both times."""
    text, sent = whole.text.strip(), streamed.text.strip()
    counted = whole.completion_token_count and whole.completion_token_count == streamed.completion_token_count
    if "\ufffd" in _parts(streamed)[1] and "\ufffd" not in text and counted:
        return "stream_breaks_characters"
    more = sent.removeprefix(text).strip() if sent.startswith(text) else ""
    same_tokens = bool(whole.token_ids) and whole.token_ids == streamed.token_ids
    if more and any(stop.strip().startswith(more) for stop in stops) and (same_tokens or counted):
        return "leaks_stop"
    return "stream_differs" if same_tokens else None
