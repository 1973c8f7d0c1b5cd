"""Whether a parser's reasoning, answer and tool calls are what the model generated. Whitespace is ignored.

In the format that `taken_apart` reads, each part must be equal. In any other, each must be found in what
was generated, and only markers and their labels may be left over.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from vlmdiff.inputs.conversation import ToolCall
from vlmdiff.schema.answers import ANSWERS, CALLS, MARKERS, THINKS, taken_apart
from vlmdiff.schema.trace import Trace

_BREAK = "\0"
_LABEL = re.compile(r"[a-z_]{2,12}(\n|$)")
"""After a special token, a format may name the channel, such as `thought` or `final`."""
_TAG = re.compile(r"</?[\w:|▁｜-]{1,40}(=[^<>\n]{1,80})?>")
_SCAFFOLDING = re.compile(
    r"name|arguments|parameters|functions?|type|id|json|tool|(tool_)?calls?|to|commentary|assistant|\d+"
)


class Damage(NamedTuple):
    kind: str
    words: list[str]
    sure: bool = True
    """False when a format that is not known here could explain it."""


def damage(generated: str, specials: Sequence[str], returned: Trace, forced: bool) -> Damage | None:
    """`generated` has its special tokens. `forced` is whether the request named the function to call."""
    raw = taken_apart(Trace(text=generated if ANSWERS in generated else generated.replace(THINKS, "")))
    rest = f"{raw.reasoning} {raw.text}"
    others = MARKERS.search(rest) or any(special in rest for special in set(specials) - {THINKS, ANSWERS})
    if (ANSWERS in generated or raw.calls) and not others and (raw.calls or not returned.tool_calls):
        return _in_the_known_format(generated, returned)
    return _in_any_format(generated, specials, returned, forced)


def _in_the_known_format(generated: str, returned: Trace) -> Damage | None:
    ended = ANSWERS in generated
    expected = taken_apart(Trace(text=generated if ended else generated.replace(THINKS, "")))
    left = taken_apart(Trace(text=returned.text))  # what a server with only one of the parsers leaves
    reasoning, calls = returned.reasoning + left.reasoning, (*left.calls, *taken_apart(returned).calls)
    if list(map(_unquoted, calls)) != list(map(_unquoted, expected.calls)):
        return Damage("parser_other_calls", [], sure=CALLS not in reasoning)
    whole, given = f"{expected.reasoning} {expected.text}", f"{reasoning} {left.text}"
    if not ended or _squeezed(whole) != _squeezed(given):
        swapped = _squeezed(whole) == _squeezed(f"{left.text} {reasoning}") != _squeezed(given)
        return Damage("parser_moved_text", []) if swapped else _changed(whole, given, bool(calls))
    return None if _squeezed(expected.text) == _squeezed(left.text) else Damage("parser_moved_text", [])


def _changed(expected: str, given: str, beside_calls: bool) -> Damage | None:
    if not _is_within(_squeezed(given), _squeezed(expected)):
        return Damage("parser_added_text", _more(given, expected))
    if _squeezed(given) == _squeezed(expected):
        return None
    letters = [re.sub(r"\W", "", text) for text in (expected, given)]
    if beside_calls and letters[0] == letters[1]:
        return None
    only_tags = _squeezed(_TAG.sub("", expected)) == _squeezed(_TAG.sub("", given))
    return Damage("parser_lost_text", _more(expected, given), sure=not only_tags)


def _in_any_format(generated: str, specials: Sequence[str], returned: Trace, forced: bool) -> Damage | None:
    def unmarked(text: str, mark: str) -> str:
        for special in specials:
            text = text.replace(special, mark)
        return MARKERS.sub(mark, text)

    marked = unmarked(generated.replace(_BREAK, ""), _BREAK)
    whole, parts = (
        marked.replace(_BREAK, " "),
        [unmarked(p, " ") for p in (returned.reasoning, returned.text)],
    )
    given = _squeezed("".join(parts))
    in_order = all(_is_within(_squeezed(part), _squeezed(whole)) for part in parts)
    if not in_order or Counter(given) - Counter(_squeezed(whole)):
        return Damage("parser_added_text", _more(" ".join(parts), whole))
    stretches = [stretch for stretch in marked.split(_BREAK) if stretch.strip()]
    left = [stretch for stretch in stretches if _squeezed(stretch) not in given]
    if returned.tool_calls:
        return _in_calls(whole, " ".join(parts), left, returned.tool_calls, forced)
    # The last stretch is an answer, however short.
    bare = (s if s is stretches[-1] else _LABEL.sub("", s, 1) if _LABEL.match(s) else s for s in left)
    if lost := " ".join(stretch for stretch in bare if _squeezed(stretch) not in given):
        return _changed(whole, " ".join(parts), False) if lost == whole else _lost(lost, " ".join(parts))
    return None


def _lost(lost: str, given: str) -> Damage:
    words = _more(_TAG.sub(" ", lost), given)
    return Damage("parser_lost_text", words or _more(lost, given), sure=len(words) > 1 or not given.strip())


def _in_calls(
    whole: str, given: str, left: list[str], calls: Sequence[ToolCall], forced: bool
) -> Damage | None:
    names = Counter(call.name for call in calls)
    if not forced and any(whole.count(name) < count for name, count in names.items()):
        return Damage("parser_other_calls", [])
    atoms, at, text = [atom for call in calls for atom in _atoms(call.arguments)], 0, _squeezed(whole)
    for forms in atoms:
        found = [(place, len(form)) for form in map(_squeezed, forms) if (place := text.find(form, at)) >= 0]
        if not found:
            return Damage("parser_other_calls", [], sure=False)
        at = sum(min(found))
    known = " ".join([given, *(f"{c.name} {c.id}" for c in calls), *(f for forms in atoms for f in forms)])
    unlabelled = (_LABEL.sub("", stretch, 1) if _LABEL.match(stretch) else stretch for stretch in left)
    words = _more(_TAG.sub(" ", " ".join(unlabelled)), known)
    lost = [word for word in words if not (_SCAFFOLDING.fullmatch(word) or word in _squeezed(given))]
    return Damage("parser_lost_text", lost, sure=False) if lost else None


def _atoms(arguments: str) -> Iterator[list[str]]:
    """Each key and value in order, in the ways that a model may have written it."""
    try:
        waiting = [json.loads(arguments, parse_float=str, parse_int=str)]
    except (ValueError, RecursionError):  # cut short, or left as it was written
        yield [arguments]
        return
    while waiting:
        match waiting.pop():
            case dict() as table:
                waiting += reversed([one for pair in table.items() for one in pair])
            case list() as items:
                waiting += reversed(items)
            case str() as text:
                escaped = (json.dumps(text, ensure_ascii=plain)[1:-1] for plain in (True, False))
                yield [text, text.removesuffix(".0"), *escaped]
            case other:
                yield [str(other), json.dumps(other)]


def _unquoted(call: str) -> str:
    """A parser may reorder the keys, and change a value's type to the one in the tool's schema."""
    name, _, arguments = call.removesuffix(")").partition("(")
    for _ in range(2):  # a model may write them as a string of JSON
        with suppress(ValueError, RecursionError):
            loaded = json.loads(arguments, parse_float=lambda number: repr(float(number)))
            arguments = loaded if isinstance(loaded, str) else json.dumps(loaded, sort_keys=True)
    return re.sub(r'["\s]|\.0\b', "", f"{name}({arguments})")


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _is_within(part: str, whole: str) -> bool:
    letters = iter(whole)
    return all(letter in letters for letter in part)


def _more(text: str, other: str) -> list[str]:
    """The words that `other` has fewer of."""
    counted = (Counter(re.findall(r"\w+", one)) for one in (text, other))
    return list((next(counted) - next(counted)).elements())
