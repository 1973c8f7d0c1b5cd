"""Whether an answer is the expected one. The expected answer chooses the rule."""

import re
import unicodedata
from enum import IntEnum
from typing import Literal

from rapidfuzz.distance import Levenshtein

from vlmdiff.batches.extraction import DIGITS, IN_A_WORD, is_negated, number_in, options_in, yes_or_no_in
from vlmdiff.diff.boxes import Box, find_boxes

Rule = Literal["option", "yes or no", "number", "box", "words"]

_OPTION = re.compile(r"\(?[A-J][.)]?|[A-J](?:[,;、] ?[A-J])+")
_YES, _NO = ("yes", "true", "是", "是的", "对", "有"), ("no", "false", "否", "不是", "不对", "没有")
_NUMBER = re.compile(f"-?{DIGITS}")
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
    accepted: tuple[str, ...] = (expected, *also_accepted)
    if _plain(answer) in map(_plain, accepted):
        return Match.EXACT
    if rule_for(expected) == "option" and options_in(answer):  # its letter decides, whatever else it mentions
        accepted = tuple(one for one in accepted if rule_for(one) == "option")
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
    return options_in(answer) == set(re.findall("[A-J]", unicodedata.normalize("NFKC", expected)))


def _same_yes_or_no(answer: str, expected: str) -> bool:
    wanted = _plain(expected)
    return yes_or_no_in(_plain(answer), wanted == "有") == {"yes" if wanted in _YES else "no"}


def _same_number(answer: str, expected: str) -> bool:
    wanted = _plain(expected).removesuffix("%")
    value = float(wanted.replace(",", ""))
    given = number_in(answer, may_be_a_year=1900 <= value < 2100)
    return given is not None and abs(given - value) <= RELATIVE_TOLERANCE * abs(value) * ("." in wanted)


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
    # "red" is not in "bored", nor "5" in "2.5" or "-5".
    before = rf"(?<!{IN_A_WORD})" * bool(re.match(IN_A_WORD, expected))
    before += r"(?<!\d[.,])(?<!-)" * expected[:1].isdigit()
    after = rf"(?!{IN_A_WORD})" * bool(re.match(IN_A_WORD, expected[-1:]))
    after += r"(?![.,]\d)" * expected[-1:].isdigit()
    places = re.finditer(before + re.escape(expected) + after, answer) if expected else ()
    return any(not is_negated(answer, place.start()) for place in places)


_RULES = {
    "option": _same_option,
    "yes or no": _same_yes_or_no,
    "number": _same_number,
    "box": _same_boxes,
    "words": _has_the_words,
}
