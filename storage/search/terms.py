"""Text and filters as index terms. This is done here so that both databases find the same runs."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from vlmdiff.writing_systems import UNSPACED

_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_PIECES = re.compile(rf"([{UNSPACED}]+)|([^\W_{UNSPACED}]+|[{_EMOJI}])")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\ufe0f]")
_QUERY = re.compile(r'["“”„]([^"“”]+)["“”]|(\S+)')
_LONGEST = 40


def folded(text: str) -> str:
    """Without case, accents, width or repeated spaces."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return " ".join(unicodedata.normalize("NFC", bare).replace("\0", " ").replace("’", "'").split())


def terms_of(text: str) -> set[str]:
    """Each word of folded text. Where there are no spaces, each character and each pair of neighbours."""
    terms: set[str] = set()
    for unspaced, word in set(_PIECES.findall(text)):
        terms.update(unspaced, _pairs(unspaced), [word[:_LONGEST]])
    return terms - {""}


def _pairs(unspaced: str) -> list[str]:
    return [unspaced[i : i + 2] for i in range(len(unspaced) - 1)]


def facet(*parts: str) -> str:
    """The term for a filter's value. No text gives it, since § is never part of a word."""
    return "§" + hashlib.blake2b("\0".join(parts).encode(), digest_size=6).hexdigest()


@dataclass(frozen=True)
class Search:
    terms: frozenset[str]
    prefixes: frozenset[str]
    literals: frozenset[str]
    """What the text must hold as typed, where having its terms is not enough."""

    def matches(self, text: str) -> bool:
        """What the index would say of this folded text."""
        terms = terms_of(text)
        return (
            self.terms <= terms
            and all(any(term.startswith(start) for term in terms) for start in self.prefixes)
            and all(literal in text for literal in self.literals)
        )


def pieces_of(query: str) -> Iterator[tuple[str, bool]]:
    """Words, "a phrase" and `begin*`, folded, each with whether it is only a beginning."""
    for phrase, loose in _QUERY.findall(folded(query)):
        if piece := phrase.strip() or loose.strip('"“”,.;:!?。、') or loose:
            open_ended = not phrase and piece.endswith("*") and piece[-2:-1].isalnum()
            yield piece[:-1] if open_ended else piece, open_ended


def parse_search(query: str) -> Search:
    """There are no operators but those of `pieces_of`: every other character is text."""
    terms: set[str] = set()
    prefixes, literals = set(), set()
    for piece, open_ended in pieces_of(query):
        found = [term for u, word in _PIECES.findall(piece) for term in _pairs(u) or [u or word[:_LONGEST]]]
        if found != [piece]:
            literals.add(piece)
        if open_ended and found:
            prefixes.add(found.pop())
        terms.update(found)
    return Search(frozenset(terms), frozenset(prefixes), frozenset(literals))
