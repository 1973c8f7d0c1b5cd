"""Opening a case file as text."""

import io
import json
import re
from itertools import islice
from typing import IO

import chardet

from vlmdiff.errors import InputError
from vlmdiff.sentences import say

UNDECODED = re.compile("[\udc80-\udcff]")
"""Matches what `open_text` gives for a byte that is not valid in the file's encoding."""
NOT_IN_THE_ENCODING = say(
    "It has a byte that is not valid in the file's encoding, which is UTF-8 unless a note names another. "
    "Correct it, or name the encoding, such as cp1252 or gbk."
)
_CODE_PAGES = ("gb18030", "big5", "cp932", "cp949", "cp1251", "cp1252")
_WORDS_BEYOND_ASCII = re.compile(r"[ -/:-~]{0,16}(?:[^\0-\x7f][ -~]{0,16})+")
_ONE_BROKEN_CHARACTER = re.compile(
    "[^\udc80-\udcff]*+(?:[\udcc2-\udcf4][\udc80-\udcbf]*)?(?s:.)?[\udc80-\udcbf]*[^\udc80-\udcff]*"
)
_ONE_WESTERN_CHARACTER = re.compile("[\0-\x7f]*[\udc92\udcdf-\udcfc][\0-\x7f]*")
"""One accented letter or apostrophe of cp1252 in a file that is otherwise ASCII."""


def open_text(file: IO[bytes], name: str, encoding: str | None, notes: list[str]) -> IO[str]:
    chosen = encoding or json.detect_encoding(file.read(4))  # It knows the byte-order marks and UTF-16.
    if not encoding and chosen == "utf-8":
        file.seek(0)
        chosen, example = utf8_or_code_page(file)
        if chosen != "utf-8":
            notes.append(
                say(
                    "{name} is not UTF-8 and was read as {chosen}, which gives text such as {example!r}. If "
                    "that is wrong, name its encoding or save it as UTF-8.",
                    name=name,
                    chosen=chosen,
                    example=example,
                )
            )
    file.seek(0)
    try:
        return io.TextIOWrapper(file, chosen, errors="surrogateescape")
    except (LookupError, ValueError):
        raise InputError(
            say("{encoding!r} is not a text encoding. Try utf-8, gbk or cp1252.", encoding=encoding)
        ) from None


def utf8_or_code_page(file: IO[bytes]) -> tuple[str, str]:
    """The encoding, and a few words as it gives them.

    chardet is given the words that are not ASCII, each once. It scores ASCII too, so it takes a whole GBK
    file for cp1252 if English, base64 or a repeated row outweighs the Chinese.
    """
    text = io.TextIOWrapper(file, "utf-8", errors="surrogateescape")
    lines = (line for line in iter(lambda: text.readline(1 << 16), "") if not line.isascii())
    words = [f"{word}\n" for line in islice(lines, 500) for word in _WORDS_BEYOND_ASCII.findall(line)]
    text.detach()
    if _is_utf8("".join(words)):
        return "utf-8", ""
    data = "".join(dict.fromkeys(words)).encode(errors="surrogateescape")
    found = chardet.detect(
        data, include_encodings=_CODE_PAGES, no_match_encoding="cp1252", compat_names=False
    )
    encoding = found["encoding"] or "utf-8"
    example = re.search(r"\w{0,10}[^\0-\x7f].{0,15}", data.decode(encoding, "replace"))
    return encoding, example[0].strip() if example else ""


def _is_utf8(words: str) -> bool:
    """Damaged or not. chardet rules UTF-8 out at one bad byte, and would garble the whole file."""
    bad = len(UNDECODED.findall(words))
    good = sum(not character.isascii() for character in words) - bad
    one_bad_byte = _ONE_BROKEN_CHARACTER.fullmatch(words) and not _ONE_WESTERN_CHARACTER.fullmatch(words)
    return good >= bad or bool(one_bad_byte)
