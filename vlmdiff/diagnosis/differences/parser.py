"""The engine's reasoning or tool-call parser returned other words than the model generated."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence import sampler
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.inputs.conversation import ToolCall
from vlmdiff.schema.answers import ANSWERS, taken_apart
from vlmdiff.schema.run import Result

_MARKUP = re.compile(
    r"<[^<>\n]{1,80}>|◁[^▷]{1,20}▷|\[/?[A-Z_ ]{3,30}\]|Here(?: is|'s) my (?:thought process|response):"
)
_SCAFFOLDING = frozenset(
    """name arguments parameters function functions type id json tool call tool_call tool_calls to none null
    analysis commentary final assistant""".split()  # noqa: SIM905
)
"""The words of the formats themselves, which a parser is meant to take out."""
_RESPELLED = 3
"""Words that writing a call's arguments as JSON can change, such as a number's."""


def observe(case: Case) -> Iterator[Symptom]:
    returned, vocabulary = case.candidate.returned, case.candidate.vocabulary
    if returned is None or returned.generated is None or vocabulary is None:
        return
    specials = [vocabulary.piece(token) for token in set(returned.token_ids or ()) & vocabulary.special_ids]
    parts = f"{returned.reasoning} {returned.text}"
    ends = {vocabulary.piece(token) for token in sampler.end_ids(case)}
    if any(one in returned.text and one not in returned.generated for one in set(specials) - ends):
        yield Symptom(difference("kept_specials"))
    # Special tokens may be all that parts two words.
    spelled = returned.generated if _cut(case) else vocabulary.decode(returned.token_ids or (), False)
    for special in specials:
        spelled, parts = spelled.replace(special, " "), parts.replace(special, " ")
    given = _words(parts) + sum(map(_of_call, returned.tool_calls), Counter())
    lost = _own(_words(_MARKUP.sub(" ", spelled)) - given)
    if _cut(case):
        joined = "".join(parts.lower().split())
        lost = [word for word in lost if word not in joined]
    if lost:
        raw = taken_apart(case.result)
        beside_calls = raw.calls and _words(f"{raw.reasoning} {raw.text}").keys() & set(lost)
        respelled = len(lost) <= _RESPELLED * bool(returned.tool_calls) and not beside_calls
        yield _symptom("parser_lost_text", lost, sure=not (respelled or _cut_in_a_call(case, returned)))
    elif added := _own(_words(_MARKUP.sub(" ", parts)) - _words(spelled)):
        yield _symptom("parser_added_text", added, sure=not _cut(case))


def all_reasoning(case: Case) -> bool:
    """The answer ended by itself, and the parser left nothing of it but reasoning."""
    returned = case.candidate.returned
    if returned is None or returned.text.strip() or returned.tool_calls or returned.finish_reason != "stop":
        return False
    return not _cut(case) and bool(returned.reasoning.strip()) and ANSWERS not in returned.whole_text


def _cut(case: Case) -> bool:
    """A stop string is cut from the text and stays in the tokens."""
    return bool(case.candidate.decoding.stop or case.candidate.decoding.stop_token_ids)


def _cut_in_a_call(case: Case, returned: Result) -> bool:
    """No parser can read half a call."""
    return bool(case.candidate.decoding.tools) and (returned.finish_reason == "length" or _cut(case))


def _symptom(kind: str, words: list[str], sure: bool) -> Symptom:
    found, shown = difference(kind, candidate=len(words)), difference("words", candidate=words[:12])
    return Symptom(found, (shown,), "observed" if sure else "suspected", decisive=sure)


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def _own(words: Counter[str]) -> list[str]:
    return [word for word in words.elements() if word not in _SCAFFOLDING]


def _of_call(call: ToolCall) -> Counter[str]:
    """The model may have written the arguments with escapes or without."""
    readings = [call.arguments]
    with suppress(ValueError, RecursionError):
        loaded = json.loads(call.arguments)
        plain = json.dumps(loaded, ensure_ascii=False)
        readings += [json.dumps(loaded), plain, re.sub(r"\\.", " ", plain)]
    words = Counter[str]()
    for reading in readings:
        words |= _words(reading)
    return words + _words(f"{call.name} {call.id}")
