"""Completing a result: the text of its token IDs, or the blank evidence of a pasted answer."""

from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import EVIDENCE, EngineInfo, Trace

PASTED = "pasted"


def pasted_result(column: Column) -> Result:
    return Result(
        backend=column.name,
        status="ok",
        engine=EngineInfo(engine=PASTED),
        text=column.pasted or "",
        provenance=dict.fromkeys(EVIDENCE, "unavailable"),
        withheld=dict.fromkeys(EVIDENCE, "A pasted answer is text only."),
    )


def ids_in(trace: Trace) -> set[int]:
    candidates = {token for step in trace.logprobs or () for token, _ in step.top}
    return {*(trace.prompt_token_ids or ()), *(trace.token_ids or ()), *candidates}


async def with_token_text(result: Result, vocabularies: Vocabularies, model: str | None = None) -> Result:
    """Give each ID its text, and mark special and image tokens, so that a view needs only the run."""
    engine = result.engine or EngineInfo(engine="")
    ids = ids_in(result)
    vocabulary = await vocabularies.get(model or engine.model, engine.revision) if ids else None
    if vocabulary is None:
        return result
    pieces = {token: vocabulary.piece(token) for token in ids - result.pieces.keys() if token >= 0}
    return result.replace(
        pieces=pieces | result.pieces,
        special_ids=tuple(sorted({*result.special_ids, *(ids & vocabulary.special_ids)})),
        image_token_ids=result.image_token_ids or tuple(sorted(vocabulary.image_token_ids)),
    )
