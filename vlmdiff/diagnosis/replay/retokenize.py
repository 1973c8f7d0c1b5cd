"""Finding the tokens behind an answer that came as text alone."""

from collections.abc import Sequence

from vlmdiff.diagnosis.replay.drift import margins
from vlmdiff.runtime.backend import Scored, Vocabulary

_CLEAR_MARGIN = 0.5


def first_guess(text: str, reference: Sequence[int], vocabulary: Vocabulary) -> list[int] | None:
    """The reference's own tokens for as long as they spell the text, and then the tokenizer's."""
    text = text.replace("\r\n", "\n").strip()

    def spelled(count: int) -> str | None:
        forms = (vocabulary.decode(reference[:count], skip).lstrip() for skip in (False, True))
        return next((form for form in forms if text.startswith(form)), None)

    count = 0
    while (
        count < len(reference)
        and reference[count] not in vocabulary.end_ids
        and spelled(count + 1) is not None
    ):
        count += 1
    tokens = [*reference[:count], *vocabulary.encode(text[len(spelled(count) or "") :])]
    if not _spells(tokens, text, vocabulary):
        tokens = vocabulary.encode(text)
    return tokens if tokens and _spells(tokens, text, vocabulary) else None


def _spells(tokens: Sequence[int], text: str, vocabulary: Vocabulary) -> bool:
    return any(vocabulary.decode(tokens, skip).strip() == text for skip in (False, True))


def better_guess(tokens: list[int], scored: Sequence[Scored], vocabulary: Vocabulary) -> list[int] | None:
    """Where the model first prefers another token that spells the same text, take that one.

    It may be a special token or leading whitespace, which a page does not show, or another split.
    """
    at = next((at for at, margin in enumerate(margins(scored)) if margin > _CLEAR_MARGIN), None)
    if at is None:
        return None
    wanted, rest = scored[at].step.top[0][0], vocabulary.decode(tokens[at:], False)
    piece = vocabulary.piece(wanted)
    if wanted in vocabulary.special_ids:
        return None if wanted in vocabulary.end_ids else [*tokens[:at], wanted, *tokens[at:]]
    if at == 0:
        piece, rest = piece.lstrip(), rest.lstrip()
    if at == len(tokens) - 1 and piece.startswith(rest):  # the text was cut inside a token
        return [*tokens[:at], wanted]
    if not rest.startswith(piece):
        return None
    return [*tokens[:at], wanted, *vocabulary.encode(rest[len(piece) :])]
