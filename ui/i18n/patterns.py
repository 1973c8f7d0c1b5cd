"""Translates English that is already written, by matching it against the catalogue's patterns.

A pattern is a phrase with holes, under a context. `{did:action}` must match a pattern of the context
`action`. The kinds of hole that are not contexts:

- `{who}` takes a name, a number, a quotation or a list of them as it is, or else a pattern of `name`.
- `{low:number}` takes a number, and `{said:text}` anything, as it is.
- `{error:prose}` takes anything, and translates it if it can.

A text is translated whole or not at all, so that no sentence loses the one that qualifies it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from string import Formatter
from typing import NamedTuple

LONGEST, MOST_STEPS = 4000, 20_000
"""Past either, a text stays English. Together they bound the time, whatever the input."""

# It also matches a quotation that is never closed, so that no character is read twice.
_QUOTATION = re.compile(
    r"""(?<!\w)(['"])(?:\\.?|(?!\1)[^\\])*+(?P<closed>\1)?|“[^”]*+(?P<curly>”)?""", re.DOTALL
)
_MASK = "\0"
_AS_IT_IS = {
    "name": re.compile(r"\S++(?:(?:(?<=,) |(?<=\0:) | [=×…<] )\S++)*+(?<!\.)"),
    "number": re.compile(r"[-+]?\d[-+\d.,e%]*"),
    "text": re.compile(r".+", re.DOTALL),
}
_CHINESE = "[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]"
_NEEDLESS_SPACE = re.compile(f"{_CHINESE} {_CHINESE}")


class Pattern(NamedTuple):
    literals: tuple[str, ...]
    """One more than the holes."""
    holes: tuple[tuple[str, str], ...]
    """Name and kind."""
    translation: str

    @classmethod
    def of(cls, english: str, translation: str) -> "Pattern":
        literals, holes = [""], []
        for literal, name, kind, _ in Formatter().parse(english):
            literals[-1] += literal
            if name is not None:
                holes.append((name, kind or "name"))
                literals.append("")
        return cls(tuple(literals), tuple(holes), translation)

    def filled(self, values: dict[str, str]) -> str:
        """The space beside a hole is for a Latin value, and goes where both its neighbours are Chinese."""
        written = ""
        for literal, name, _, _ in Formatter().parse(self.translation):
            value = values[name] if name else ""
            if _NEEDLESS_SPACE.match(written[-1:] + literal + value[:1]) and literal[:1] == " ":
                literal = literal[1:]
            if _NEEDLESS_SPACE.fullmatch(literal[-2:] + value[:1]):
                literal = literal[:-1]
            written += literal + value
        return written


class Patterns:
    def __init__(self, entries: Iterable[tuple[str, str, str]]) -> None:
        """Each entry is a context, the English and its translation."""
        self.by_context: dict[str, list[Pattern]] = defaultdict(list)
        for context, english, translation in entries:
            self.by_context[context].append(Pattern.of(english, translation))
        for patterns in self.by_context.values():  # the most specific first
            patterns.sort(key=lambda pattern: -sum(map(len, pattern.literals)))

    def translate(self, text: str) -> str | None:
        if len(text) > LONGEST:
            return None
        try:
            reading = _Reading(self, text)
            return reading.phrase("term", 0, len(text)) or reading.sentences(0, len(text))
        except (_OutOfStepsError, RecursionError):
            return None


def _masked(quotation: re.Match[str]) -> str:
    return _MASK * len(quotation[0]) if quotation["closed"] or quotation["curly"] else quotation[0]


class _OutOfStepsError(Exception):
    pass


class _Reading:
    def __init__(self, patterns: Patterns, text: str) -> None:
        self._patterns, self._text, self._steps = patterns, text, 0
        self._masked = _QUOTATION.sub(_masked, text)
        self._possible: dict[str, list[Pattern]] = {}
        self._known: dict[tuple[str, int, int], str | None] = {}

    def sentences(self, start: int, stop: int) -> str | None:
        said = []
        while start < stop:
            # The whole rest comes first, since what a server said can be several sentences.
            for end in (stop, self._masked.find(". ", start, stop) + 1):
                if end and (sentence := self._sentence(start, end)):
                    break
            else:
                return None
            said.append(sentence)
            start = end
            while self._text.startswith(" ", start):
                start += 1
        return "".join(said)

    def _sentence(self, start: int, stop: int) -> str | None:
        if whole := self.phrase("sentence", start, stop):
            return whole
        bare = self._masked[stop - 1] == "." and self.phrase("sentence", start, stop - 1)
        return f"{bare}。" if bare else None

    def phrase(self, kind: str, start: int, stop: int) -> str | None:
        key = kind, start, stop
        if key not in self._known:
            self._known[key] = None  # for a pattern that begins with its own context
            self._known[key] = self._read(kind, start, stop)
        return self._known[key]

    def _read(self, kind: str, start: int, stop: int) -> str | None:
        text = self._text
        if kind in _AS_IT_IS and _AS_IT_IS[kind].fullmatch(self._masked, start, stop):
            return text[start:stop]
        if kind == "prose":
            return self.sentences(start, stop) or text[start:stop]
        if kind not in self._possible:
            patterns = self._patterns.by_context.get(kind, ())
            self._possible[kind] = [one for one in patterns if all(map(text.__contains__, one.literals))]
        for pattern in self._possible[kind]:
            first, last = pattern.literals[0], pattern.literals[-1]
            if text.startswith(first, start, stop) and text.endswith(last, start, stop):
                values = self._values(pattern, 0, start + len(first), stop)
                if values is not None:
                    return pattern.filled(values)
        return None

    def _values(self, pattern: Pattern, index: int, start: int, stop: int) -> dict[str, str] | None:
        """Of the holes from `index` on."""
        if index == len(pattern.holes):
            return {} if start == stop else None
        (name, kind), literal = pattern.holes[index], pattern.literals[index + 1]
        for end in self._ends(literal, start, stop, last=index + 1 == len(pattern.holes)):
            if value := self.phrase(kind, start, end):
                rest = self._values(pattern, index + 1, end + len(literal), stop)
                if rest is not None:
                    return {name: value} | rest
        return None

    def _ends(self, literal: str, start: int, stop: int, last: bool) -> Iterator[int]:
        """Where a hole can end, given what follows it. A hole never cuts a quotation."""
        end = stop - len(literal) if last else self._text.find(literal, start + 1, stop)
        while end > start:
            self._steps += 1
            if self._steps > MOST_STEPS:
                raise _OutOfStepsError
            if _MASK * 2 not in (self._masked[start - 1 : start + 1], self._masked[end - 1 : end + 1]):
                yield end
            end = self._text.find(literal, end + 1, stop)
