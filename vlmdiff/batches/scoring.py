"""Whether an answer is the expected one. The expected answer chooses the rule."""

import re
import unicodedata
from enum import IntEnum
from typing import Literal

from rapidfuzz.distance import Levenshtein

from vlmdiff.diff.boxes import Box, find_boxes

Rule = Literal["option", "yes or no", "number", "box", "words"]

_CJK = "\u2e80-\u9fff\uac00-\ud7af"
_IN_A_WORD = rf"[^\W{_CJK}]"
_OPTION = re.compile(r"\(?([A-J])[.)]?")
_ALONE = rf"(?<!{_IN_A_WORD})(?<!['-])([A-J])(?!{_IN_A_WORD}|['-]\w)"
_ANNOUNCED = re.compile(rf"(?:(?i:answer|boxed)|答案)(?:\W|(?i:is|option)|[是为应选项]){{0,20}}?{_ALONE}")
_OPENS = re.compile(r"\W{0,4}([A-J])(?:[.):、*]|$|\n)")
_A_WORD = re.compile(r"[AI] (?!(?:is|or|and)\b)[a-z]")
"""The article and the pronoun, which are not letters."""
_YES, _NO = ("yes", "true", "是", "是的", "对", "有"), ("no", "false", "否", "不是", "不对", "没有")
_SAYS_YES_OR_NO = re.compile(
    r"(?P<unsure>是否|是不是|有没有|对不对|不确定|无法|不能确定|\byes or no\b|\bno (?:idea|way to)\b)"
    r"|(?P<no>\bno\b|\bfalse\b|\bnot true\b|不是|不对|没有|并非|^否|否$|^不[,。]|^不$|^无[,。]|^无$)"
    r"|(?P<yes>\byes\b|\btrue\b|^是|是的|^有|^对(?:的|[,。]|$))|(?P<has>有)"
)
_NEGATED = re.compile(r"(?i)(?:\bnot|n't|\bnever|\bno) (?:an? |the )?$|(?:不是|并非|没有|不|没|非)$")
_NUMBER = re.compile(r"(?<![\d.,])-?(?:\d{1,3}(?:,\d{3})+|\d{1,30})(?:\.\d{1,30})?(?!\d)")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()  # noqa: SIM905
RELATIVE_TOLERANCE = 0.05
"""ChartQA's. It would credit 2020 for 2019, so a whole number gets none."""
LEAST_OVERLAP = 0.5
ANLS_THRESHOLD = 0.5


class Match(IntEnum):
    WRONG = 0
    CONTAINS = 1
    """Credited by its rule, although it is not the expected text."""
    EXACT = 2


def rule_for(expected: str) -> Rule:
    plain = _plain(expected)
    if _OPTION.fullmatch(unicodedata.normalize("NFKC", expected).strip()):
        return "option"
    if plain in (*_YES, *_NO):
        return "yes or no"
    if _NUMBER.fullmatch(plain.removesuffix("%")) and not re.match(r"0\d", plain):
        return "number"
    return "box" if find_boxes(expected) else "words"


def match(answer: str, expected: str, *also_accepted: str) -> Match:
    """Case, spacing, character width and a closing full stop do not count."""
    accepted = (expected, *also_accepted)
    if _plain(answer) in map(_plain, accepted):
        return Match.EXACT
    credited = (_RULES[rule_for(one)](answer, one) for one in accepted)
    return Match.CONTAINS if any(credited) else Match.WRONG


def rule_used(answer: str, expected: str, *also_accepted: str) -> Rule:
    """That of the accepted answer which was credited, or else of the first."""
    return rule_for(next((one for one in (expected, *also_accepted) if match(answer, one)), expected))


def anls(answer: str, *accepted: str) -> float:
    """Normalised Levenshtein similarity to the nearest accepted answer, as ST-VQA and DocVQA define it."""
    said, *wanted = (" ".join(text.lower().split()) for text in (answer, *accepted))
    distance = min(Levenshtein.normalized_distance(said, one, score_cutoff=ANLS_THRESHOLD) for one in wanted)
    return 1 - distance if distance < ANLS_THRESHOLD else 0


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".!。 ")


def _same_option(answer: str, expected: str) -> bool:
    """The last letter that is announced as the answer, else one that opens it, else the only one in it."""
    text = unicodedata.normalize("NFKC", answer).strip()

    def letters(pattern: re.Pattern[str] | str) -> list[str]:
        found = (one for one in re.finditer(pattern, text) if not _A_WORD.match(text, one.start(1)))
        return [one[1] for one in found if not _is_negated(text, one.start(1))]

    opening = _OPENS.match(text)
    lists_them = len(set(re.findall(r"(?m)^\W{0,4}([A-J])[.)]", text))) > 1
    chosen = letters(_ANNOUNCED)[-1:] or ([opening[1]] if opening and not lists_them else letters(_ALONE))
    if lone := re.fullmatch(r"\W*([a-j])\W*", text):
        chosen = [lone[1].upper()]
    return set(chosen) == set(re.findall("[A-J]", unicodedata.normalize("NFKC", expected)))


def _same_yes_or_no(answer: str, expected: str) -> bool:
    """One that opens the answer decides. Otherwise all that it says must agree."""
    said, wanted = list(_SAYS_YES_OR_NO.finditer(_plain(answer).lstrip("*\"' "))), _plain(expected)
    kinds = {one.lastgroup for one in (said[:1] if said and not said[0].start() else said)}
    kinds = {"yes" if kind == "has" else kind for kind in kinds if kind != "has" or wanted == "有"}
    return kinds == {"yes" if wanted in _YES else "no"}


def _same_number(answer: str, expected: str) -> bool:
    text, wanted = _plain(answer), _plain(expected).removesuffix("%")
    value = float(wanted.replace(",", ""))
    tolerance = RELATIVE_TOLERANCE * abs(value) * ("." in wanted)
    numbers = {float(one.replace(",", "")) for one in _NUMBER.findall(text)}
    numbers = numbers or {
        _NUMBER_WORDS.index(word) for word in re.findall(r"\w+", text) if word in _NUMBER_WORDS
    }
    close = len(numbers) == 1 and abs(next(iter(numbers)) - value) <= tolerance
    return close or _has_the_words(answer, expected)


def overlap(one: Box, other: Box) -> float:
    """Intersection over union."""
    width = max(0, min(one.right, other.right) - max(one.left, other.left))
    height = max(0, min(one.bottom, other.bottom) - max(one.top, other.top))
    areas = sum((box.right - box.left) * (box.bottom - box.top) for box in (one, other))
    return width * height / (areas - width * height)


def _same_boxes(answer: str, expected: str) -> bool:
    given, wanted = find_boxes(answer), find_boxes(expected)
    if len(given) != len(wanted):
        return False
    for box in wanted:
        nearest = max(given, key=lambda one: overlap(one, box))
        if overlap(nearest, box) < LEAST_OVERLAP:
            return False
        given.remove(nearest)
    return True


def _has_the_words(answer: str, expected: str) -> bool:
    answer, expected = _plain(answer), _plain(expected)
    # "red" is not in "bored", nor "5" in "2.5" or "-5". Chinese and Japanese put no spaces between words.
    before = rf"(?<!{_IN_A_WORD})" * bool(re.match(_IN_A_WORD, expected))
    before += r"(?<!\d[.,])(?<!-)" * expected[:1].isdigit()
    after = rf"(?!{_IN_A_WORD})" * bool(re.match(_IN_A_WORD, expected[-1:]))
    after += r"(?![.,]\d)" * expected[-1:].isdigit()
    places = re.finditer(before + re.escape(expected) + after, answer) if expected else ()
    return any(not _is_negated(answer, place.start()) for place in places)


def _is_negated(text: str, at: int) -> bool:
    return bool(_NEGATED.search(text, max(0, at - 12), at))


_RULES = {
    "option": _same_option,
    "yes or no": _same_yes_or_no,
    "number": _same_number,
    "box": _same_boxes,
    "words": _has_the_words,
}
