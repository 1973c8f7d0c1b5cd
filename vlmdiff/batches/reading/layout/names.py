"""What a column's heading suggests. What the column holds can confirm or overrule that."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from vlmdiff.errors import InputError
from vlmdiff.sentences import say

ROLES = ("prompt", "image", "options", "expected", "system", "id", "other", "cases")
"""Those that `--map` can give. `other` is not sent, and `cases` is the key that the records are under."""
_IMAGE = "(?:image|img|picture|pic|photo|figure|fig|图片|图像)"
# Each role's names, the most specific first.
_NAMES = {
    "image": (
        r"(?:images?|img|图片|图像|画像)\d*",
        rf"{_IMAGE}s?(?:paths?|files?|(?:file)?names?|urls?|路径)|picture|photo",
        "filename|filepath|file|path",
        "video|videopath|视频|pdf|pdfpath",
        rf"(?:\w*{_IMAGE}|video)(?:ids?|index|idx|key|hash)",
    ),
    "prompt": (
        "prompts?",
        "userprompt",
        "question",
        "query",
        "instruction",
        "text",
        "提示词|问题|質問",
        "problem",
        "input|user",
    ),
    "system": ("system|systemprompt|systemmessage|系统提示词",),
    "expected": (
        "expected|expectedanswer|expectedoutput|标准答案",
        "groundtruths?|gt|(?:gt|groundtruth|gold|correct|true|reference)(?:answer|label|option|choice)s?(?:idx|index)?",
        *(
            "answers",
            "answer|答案",
            "ans|(?:final|short|multiplechoice)answer|answer(?:text|key|label|idx|index)",
        ),
        *("completion|target", "response|assistant", "output", "labels?", "caption", "solution|reference"),
    ),
    "letter": ("answer(?:option|letter|choice)",),
    "choices": ("choices|options|选项", r"\w*(?:choices|options|candidates)(?:list)?|(?:choice|option)list"),
    "hint": ("hint",),
    "id": ("index", "questionid|qid|pid|problemid|customid", "id|idx|uid|uuid|sampleid|caseid|编号|序号"),
}
_NUMBERED = re.compile(r"(.*?)([a-z]|\d{1,2})")


def plain(heading: str) -> str:
    return re.sub(r"(?<=\S{2})\s?\(.*?\)|[\W_]", "", unicodedata.normalize("NFKC", heading[:100]).casefold())


@lru_cache(maxsize=4096)
def suggested(heading: str) -> tuple[str, int] | None:
    """A role, and the rank of this name for it."""
    ranked = ((role, rank, name) for role, names in _NAMES.items() for rank, name in enumerate(names))
    return next(((role, rank) for role, rank, name in ranked if re.fullmatch(name, plain(heading))), None)


def by_name(headings: Iterable[str]) -> dict[str, list[str]]:
    """For each role, the headings that have its most specific name."""
    ranked: dict[str, dict[int, list[str]]] = {}
    for heading in headings:
        if name := suggested(heading):
            ranked.setdefault(name[0], {}).setdefault(name[1], []).append(heading)
    return {role: ranks[min(ranks)] for role, ranks in ranked.items()}


def families(headings: Iterable[str]) -> dict[str, list[str]]:
    """By their common start: headings that count up, such as A, B, C or option1, option2."""
    members: dict[str, dict[str, str]] = {}
    for heading in headings:
        if found := _NUMBERED.fullmatch(plain(heading)):
            members.setdefault(found[1], {})[found[2]] = heading
    counted = {}
    for start, ends in members.items():
        for series in ([*"abcdefghijklmnopqrstuvwxyz"], [*map(str, range(26))], [*map(str, range(1, 27))]):
            length = next((at for at, end in enumerate(series) if end not in ends), len(series))
            if length > 1 and start not in counted:
                counted[start] = [ends[end] for end in series[:length]]
    return counted


def parse_map(entries: Sequence[str]) -> dict[str, list[str]]:
    """From ROLE=COLUMN. With no column, the role has none."""
    mapped: dict[str, list[str]] = {}
    for entry in entries:
        role, equals, column = (part.strip() for part in entry.partition("="))
        role = {"answer": "expected", "question": "prompt", "index": "id", "images": "image"}.get(role, role)
        if not equals or role not in ROLES:
            raise InputError(
                say(
                    "--map takes ROLE=COLUMN, not {entry!r}. The roles are: {names}.",
                    entry=entry[:100],
                    names=", ".join(ROLES),
                )
            )
        mapped.setdefault(role, []).extend([column] if column else [])
    return mapped
