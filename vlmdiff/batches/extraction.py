"""Which option, which of yes and no, or which number an answer gives."""

import re
import unicodedata

IN_A_WORD = r"[^\W\u2e80-\u9fff\uac00-\ud7af]"
"""Chinese and Japanese put no spaces between words."""
_NEGATED = re.compile(r"(?i)(?:\bnot|n't|\bnever|\bno) (?:an? |the |option )?$|(?:不是|并非|没有|不|没|非)$")

_ALONE = rf"(?<!{IN_A_WORD})(?<!['-])[A-J](?!{IN_A_WORD}|['-]\w)"
_ANNOUNCES = r"(?:(?i:answers?|boxed|(?:option|choice)s? (?:is|are))|答案|选项是)"
_FILLER = r"(?:\W|(?i:is|are|option)|[是为应选项]){0,20}?"
_ANOTHER = rf"\)?(?:,? (?:or|and) |, ?(?![AI] (?!and |or )[a-z])|[/、和或])\(?{_ALONE}"
_ANNOUNCED = re.compile(rf"{_ANNOUNCES}{_FILLER}({_ALONE}(?:{_ANOTHER}){{0,9}}|\b[a-j](?=\W{{0,3}}$))")
_OPENS = re.compile(r"\W{0,4}([A-J])(?:[.):*]|、(?![A-J])|$|\n)")
_GOES_ON = re.compile(r" (?!(?:is|or|and|because|since|as)\b)[a-z]")
_REJECTED = re.compile(r"\W{0,3} (?:is|are)(?: wrong| incorrect| not\b|n't)|错误|不对|不正确")

_YES_OR_NO = re.compile(
    r"(?P<unsure>是否|是不是|有没有|对不对|不确定|无法|不能确定|\b(?:yes or no|true or false)\b"
    r"|\bno (?:idea|way to|information|access)\b)"
    r"|(?P<no>\bno\b|\bfalse\b|不是|不对|没有|并非|^否|否$|^不[,。]|^不$|^无[,。]|^无$)"
    r"|(?P<yes>\byes\b|\btrue\b|^是|是的|^有|^对(?:的|[,。]|$))|(?P<has>有)"
)

DIGITS = r"(?:(?:\d{1,3}(?:,\d{3}){1,9}|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30})"
_NUMBER = re.compile(rf"(?<![\d.a-z])(?<!\d,)(-?)[$€£¥]?({DIGITS})(?!\d)")
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_WORDS |= {
    f"{s}ty": 10 * n for n, s in enumerate(("twen", "thir", "for", "fif", "six", "seven", "eigh", "nine"), 2)
}
_WORD = rf"(?:{'|'.join(_WORDS)}|hundred|thousand|million)\b"
_SPELLED = re.compile(rf"(?<!\bthe )(?<!\bthis )(?<!\bthat )\b(?!one of\b){_WORD}(?:[- ]{_WORD}){{0,9}}")
_STEP = re.compile(r"(?im)^\W{0,4}(?:step \d+|\d{1,2}[.)](?= +\S))")
_CONCLUDES = re.compile(r"\b(?:answer|boxed|total|therefore|thus|hence|so)\b|=|答案|因此|所以|共")
_HEDGE = re.compile(r" ?(?:or|to|-|–|~|或者?|到|至) ?")


def is_negated(text: str, at: int) -> bool:
    return bool(_NEGATED.search(text, max(0, at - 14), at))


def options_in(answer: str) -> set[str]:
    """The letters last announced as the answer, else one that opens it, else all that stand alone."""
    text = unicodedata.normalize("NFKC", answer).strip()

    def letters(start: int, end: int) -> set[str]:
        found = (
            one.start() for one in re.compile(_ALONE).finditer(text, start, end + 2) if one.start() < end
        )
        return {text[at] for at in found if _is_chosen(text, at)}

    if lone := re.fullmatch(r"\W*([a-j])\W*", text):
        return {lone[1].upper()}
    for announced in reversed(list(_ANNOUNCED.finditer(text))):
        if chosen := {announced[1].upper()} if announced[1] in "abcdefghij" else letters(*announced.span(1)):
            return chosen
    opening = _OPENS.match(text)
    lists_them = len(set(re.findall(r"(?m)^\W{0,4}([A-J])[.)]", text))) > 1
    return {opening[1]} if opening and not lists_them else letters(0, len(text))


def _is_chosen(text: str, at: int) -> bool:
    """The article has a capital only where a sentence or a label ends before it."""
    before = text[max(0, at - 8) : at].rstrip(" *_\"'")
    may_be_a_word = text[at] == "I" or (text[at] == "A" and (not before or before[-1] in ".:!?)-\n"))
    is_a_word = may_be_a_word and _GOES_ON.match(text, at + 1)
    return not (is_a_word or is_negated(text, at) or _REJECTED.match(text, at + 1))


def yes_or_no_in(plain: str, has_means_yes: bool) -> set[str]:
    """Of `yes`, `no` and `unsure`. One that opens the lower-case answer decides."""
    text = plain.lstrip("*\"' ")
    said = list(_YES_OR_NO.finditer(text))

    def kind(one: re.Match[str]) -> str:
        if one[0] in ("true", "false") and is_negated(text, one.start()):
            return "yes" if one[0] == "false" else "no"
        return "yes" if one.lastgroup == "has" else str(one.lastgroup)

    counted = said[:1] if said and not said[0].start() else said
    return {kind(one) for one in counted if has_means_yes or one.lastgroup != "has"}


def number_in(answer: str, may_be_a_year: bool) -> float | None:
    """The first after the last word that concludes, else the first. None for a choice or a range."""
    text = unicodedata.normalize("NFKC", answer).casefold().replace("\u2212", "-")
    text = _STEP.sub("", text) if len(_STEP.findall(text)) > 1 else text
    found = [(one, float(one[1] + one[2].replace(",", ""))) for one in _NUMBER.finditer(text)]
    if not may_be_a_year:
        found = [(one, value) for one, value in found if not re.fullmatch(r"(19|20)\d\d", one[0])]
    found = found or [(one, _spelled(one[0])) for one in _SPELLED.finditer(text)]
    if not (found := [(one, value) for one, value in found if not is_negated(text, one.start())]):
        return None
    concluded = max((one.end() for one in _CONCLUDES.finditer(text, 0, found[-1][0].start())), default=0)
    (first, value), *later = (pair for pair in found if pair[0].start() >= concluded)
    return None if later and _HEDGE.fullmatch(text, first.end(), later[0][0].start()) else value


def _spelled(words: str) -> float:
    total = group = 0
    for word in re.split("[- ]", words):
        if word in ("thousand", "million"):
            total, group = total + (group or 1) * (1000 if word == "thousand" else 10**6), 0
        else:
            group = (group or 1) * 100 if word == "hundred" else group + _WORDS[word]
    return total + group
