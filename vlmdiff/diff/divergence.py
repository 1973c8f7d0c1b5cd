"""One line on whether and where the answers diverge."""

from vlmdiff.diff.alignment import first_difference, same_model
from vlmdiff.schema.answers import same_answer, taken_apart
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import joined, say


def divergent_token(reference: Result, result: Result) -> int | None:
    """The first output position where the two differ, when both have IDs of one vocabulary."""
    if not (reference.token_ids and result.token_ids and same_model(reference, result)):
        return None
    if (max(reference.token_ids) < 0) != (max(result.token_ids) < 0):
        return None  # one knows its tokens only by their text
    at = first_difference(reference.token_ids, result.token_ids)
    # Some servers leave out the token that stopped the answer.
    only_the_end = at == min(len(reference.token_ids), len(result.token_ids))
    return None if only_the_end and same_answer(reference, result) else at


def describe_divergence(run: Run) -> str:
    answered = [result for result in run.results if result.has_answer]
    bare = next((result.backend for result in run.results if result.inputs_only), None)
    if run.checks:
        return say(
            "{who} was compared with itself, in {n:,} requests.", who=run.reference, n=run.diagnosis.calls
        )
    if len(answered) == 1 and bare:
        return say("{bare} has no weights, so only the inputs are compared.", bare=bare)
    if len(answered) < 2:
        return (
            say("There is no second answer to compare with.")
            if answered
            else say("No engine finished an answer.")
        )
    reference = next((result for result in answered if result.backend == run.reference), answered[0])
    pasted = {column.name for column in run.request.columns if column.backend is None}
    parts = [line for one in answered if (line := _where(reference, one, one.backend in pasted))]
    parsers = (f.backend for f in run.findings for one in f.differences if one.kind.startswith("parser_"))
    if not parts and (name := next(parsers, None)):
        return say(
            "The same text was generated, and the parser of {name} returned something else.", name=name
        )
    if parts:
        return joined(parts)
    return (
        say("Both answers are the same.")
        if len(answered) == 2
        else say("All {answered} answers are the same.", answered=len(answered))
    )


def _where(reference: Result, result: Result, pasted: bool) -> str | None:
    names = {"who": result.backend, "other": reference.backend}
    if (at := divergent_token(reference, result)) is not None:
        return say(
            "{who} diverges from {other} at token {at}: {actual} against {expected}.",
            at=at + 1,
            actual=_token(result, at),
            expected=_token(reference, at),
            **names,
        )
    texts = [one.whole_text for one in (result, reference)]
    if any(one.parsed and one.generated is None for one in (result, reference)):
        texts = [f"{one.reasoning}\n{one.said}".strip() for one in map(taken_apart, (result, reference))]
    if pasted:  # a page may have added or trimmed the space around it
        texts = [text.strip() for text in texts]
    if (at := first_difference(texts[1], texts[0])) is not None:
        actual, expected = (_quoted(text[at : at + 12]) for text in texts)
        return say(
            "{who} diverges from {other} at character {at}: {actual} against {expected}.",
            at=at + 1,
            actual=actual,
            expected=expected,
            **names,
        )
    return None


def _token(result: Result, at: int) -> str:
    tokens = (result.token_ids or ())[at : at + 1]
    return _quoted("".join(result.pieces.get(token) or f"ID {token}" for token in tokens))


def _quoted(text: str) -> str:
    return repr(text) if text else say("the end")
