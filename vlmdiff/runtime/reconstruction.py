"""Completing a result: the text of its token IDs, or the blank evidence of a pasted answer."""

from vlmdiff.inputs.decoding import Decoding
from vlmdiff.runtime.backend import Vocabularies, Vocabulary
from vlmdiff.schema.answers import ANSWERS, CALLS, THINKS
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import EVIDENCE, EngineInfo, Trace
from vlmdiff.sentences import say

PASTED = "pasted"


def pasted_result(column: Column) -> Result:
    return Result(
        backend=column.name,
        status="ok",
        engine=EngineInfo(engine=PASTED),
        text=column.pasted or "",
        provenance=dict.fromkeys(EVIDENCE, "unavailable"),
        withheld=dict.fromkeys(EVIDENCE, say("A pasted answer is text only.")),
    )


def ids_in(trace: Trace) -> set[int]:
    candidates = {token for step in trace.logprobs or () for token, _ in step.top}
    return {*(trace.prompt_token_ids or ()), *(trace.token_ids or ()), *candidates}


async def with_token_text(
    result: Result, vocabularies: Vocabularies, model: str | None = None, decoding: Decoding | None = None
) -> Result:
    """Give each ID its text, and mark special and image tokens, so that a view needs only the run."""
    engine = result.engine or EngineInfo(engine="")
    has_ids = result.prompt_token_ids or result.token_ids or result.logprobs
    vocabulary = await vocabularies.get(model or engine.model, engine.revision) if has_ids else None
    if vocabulary is None:
        return result
    ids = ids_in(result)
    if _tokens_skip_what_was_parsed(result, vocabulary):
        hidden = dict.fromkeys(
            ("token_ids", "logprobs"), say("The server gives no tokens for what it parses.")
        )
        sources = result.provenance | dict.fromkeys(hidden, "unavailable")
        result = result.replace(
            token_ids=None, logprobs=None, provenance=sources, withheld=result.withheld | hidden
        )
    pieces = {token: vocabulary.piece(token) for token in ids - result.pieces.keys() if token >= 0}
    return result.replace(
        pieces=pieces | result.pieces,
        special_ids=tuple(sorted({*result.special_ids, *(ids & vocabulary.special_ids)})),
        image_token_ids=result.image_token_ids or tuple(sorted(vocabulary.image_token_ids)),
        generated=_generated(result, vocabulary, decoding) if decoding else result.generated,
    )


def _tokens_skip_what_was_parsed(result: Result, vocabulary: Vocabulary) -> bool:
    apart = [result.reasoning, *(call.name for call in result.tool_calls)]
    if not (any(apart) and result.token_ids and min(result.token_ids) >= 0):
        return False
    spelled, text, *apart = (
        "".join(t.split()) for t in (vocabulary.decode(result.token_ids, True), result.text, *apart)
    )
    return spelled in text and any(part not in spelled for part in apart)


def _generated(result: Result, vocabulary: Vocabulary, decoding: Decoding) -> str | None:
    """The text that the engine would have returned without its parsers. None if it has used none."""
    tokens = result.token_ids or ()
    counted = result.completion_token_count and 0 <= result.completion_token_count - len(tokens) <= 1
    if not (tokens and min(tokens) >= 0 and (result.seen("token_ids") or counted) and result.status == "ok"):
        return None
    if result.finish_reason != "length" and tokens[-1] in {*vocabulary.end_ids, result.stop_reason}:
        tokens = tokens[:-1]
    spelled = vocabulary.decode(tokens, decoding.skip_special_tokens)
    for stop in decoding.stop:
        spelled = spelled.partition(stop)[0]
    # Empty reasoning, and a call that could not be read, leave no other sign of a parser.
    taken_out = any(mark in spelled and mark not in result.text for mark in (THINKS, ANSWERS, CALLS))
    return spelled if result.reasoning or result.tool_calls or taken_out else None
