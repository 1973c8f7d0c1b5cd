"""The filter in a request's query."""

from fastapi import Request

from vlmdiff.runs.history import RunFilter
from vlmdiff.sentences import say


def filter_of(request: Request, *others: str) -> RunFilter:
    """Any other key is refused: a misspelt filter must not widen an export or a deletion."""
    return RunFilter.parse(
        {k: v for k, v in request.query_params.items() if k not in others}, say("The filter")
    )
