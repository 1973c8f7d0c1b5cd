"""One line on the output tokens that are too far off to be rounding."""

from vlmdiff.schema.run import Result
from vlmdiff.sentences import joined, say

_MOST_NAMED = 8


def describe_outliers(result: Result) -> str:
    """It follows the verdict's reason, which counts them. A token is quoted if the result holds its text."""
    outliers = result.drift.outliers if result.drift else ()
    if not outliers:
        return ""
    tokens = tuple(step.id for step in result.logprobs or ()) or result.token_ids or ()

    def named(at: int) -> str:
        piece = result.pieces.get(tokens[at]) if at < len(tokens) else None
        return f"{at + 1} ({piece!r})" if piece else str(at + 1)

    places = joined(map(named, outliers[:_MOST_NAMED]), ", ")
    if (more := len(outliers) - _MOST_NAMED) > 0:
        return say("The outliers are tokens {places} and {more:,} more.", places=places, more=more)
    return say(
        "The outliers are tokens {places}." if outliers[1:] else "The outlier is token {places}.",
        places=places,
    )
