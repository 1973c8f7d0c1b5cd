"""Where a search's words are in a run."""

import re
from collections.abc import Sequence

from storage.search.terms import folded, pieces_of
from vlmdiff.runs.history import Excerpt, ListedRun
from vlmdiff.runs.whereabouts import Whereabouts
from vlmdiff.writing_systems import UNSPACED

_AROUND, _MOST = 50, 3
_LETTER = rf"[^\W_{UNSPACED}]"


def patterns_of(query: str) -> list[re.Pattern[str]]:
    def pattern(piece: str, open_ended: bool) -> re.Pattern[str]:
        before = rf"(?<!{_LETTER})" * bool(re.match(_LETTER, piece))
        after = rf"{_LETTER}*" if open_ended else rf"(?!{_LETTER})" * bool(re.match(_LETTER, piece[-1]))
        return re.compile(before + re.escape(piece) + after, re.IGNORECASE)

    return [pattern(*piece) for piece in pieces_of(query)][:_MOST]


def excerpts_of(
    run: ListedRun, indexed: str, patterns: Sequence[re.Pattern[str]], team: bool
) -> tuple[Excerpt, ...]:
    """From the texts as they were written where the list has them, and else from the index's folded ones."""
    added = [*run.tags, *(note.text for note in run.notes)]
    hidden = set() if team else set(map(folded, added))
    written = [run.question, *(answer.start for answer in run.answers), *(added if team else ())]
    written.append(run.batch_name)
    lines = [line for line in indexed.split("\n") if line not in hidden]
    texts = [*written, *(lines if team else map(Whereabouts().hide, lines))]  # An old index has addresses.
    found = (next(filter(None, map(pattern.search, texts)), None) for pattern in patterns)
    return tuple(dict.fromkeys(map(_excerpt, filter(None, found))))


def _excerpt(match: re.Match[str]) -> Excerpt:
    text, start, end = match.string, max(match.start() - _AROUND, 0), match.end() + _AROUND
    before, after = "…" * (start > 0) + text[start : match.start()], text[match.end() : end]
    return Excerpt(before, match[0][:500], after + "…" * (end < len(text)))
