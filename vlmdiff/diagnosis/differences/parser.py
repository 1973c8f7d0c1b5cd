"""The engine's reasoning or tool-call parser returned something else than the model generated."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence import parsing, sampler
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.answers import ANSWERS


def observe(case: Case) -> Iterator[Symptom]:
    returned, vocabulary, asked = case.candidate.returned, case.candidate.vocabulary, case.candidate.decoding
    if returned is None or returned.generated is None or vocabulary is None:
        return
    tokens, ends = returned.token_ids or (), sampler.end_ids(case)
    specials = {token: vocabulary.piece(token) for token in set(tokens) & vocabulary.special_ids}
    kept = (piece for token, piece in specials.items() if token not in ends and piece in returned.text)
    if any(piece not in returned.generated for piece in kept):
        yield Symptom(difference("kept_specials"))
    ended = returned.finish_reason != "length" and tokens[-1] in {*ends, returned.stop_reason}
    spelled = vocabulary.decode(tokens[:-1] if ended else tokens, False)
    for stop in asked.stop:
        spelled = spelled.partition(stop)[0]
    found = parsing.damage(spelled, list(specials.values()), returned, isinstance(asked.tool_choice, dict))
    if found:
        # No parser can read half a call, or half a marker.
        sure = found.sure and not (_cut(case) and (asked.tools or len(found.words) < 2))
        words = (difference("words", candidate=found.words[:12]),) * bool(found.words)
        yield Symptom(difference(found.kind), words, "observed" if sure else "suspected", decisive=sure)


def all_reasoning(case: Case) -> bool:
    """The answer ended by itself, and the parser left nothing of it but reasoning."""
    returned = case.candidate.returned
    if returned is None or returned.text.strip() or returned.tool_calls or _cut(case):
        return False
    return bool(returned.reasoning.strip()) and ANSWERS not in returned.whole_text


def _cut(case: Case) -> bool:
    ended = (case.result.token_ids or ())[-1:]
    asked, own = case.candidate.decoding, case.candidate.vocabulary
    by_itself = own is not None and not own.end_ids.isdisjoint(ended)
    return case.result.finish_reason == "length" or bool(
        (asked.stop or asked.stop_token_ids) and not by_itself
    )
