"""The one place where the encoding of a file or a name is detected."""

from collections.abc import Iterable

import chardet

UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
WINDOWS = ("gb18030", "big5", "cp932", "cp949", "cp1251", "cp1252")


def detect_encoding(data: bytes, candidates: Iterable[str] = UNICODE + WINDOWS) -> str:
    """The candidates are few, because a case file may have only a word or two to tell them apart."""
    found = chardet.detect(data, include_encodings=candidates, no_match_encoding="utf-8", compat_names=False)
    return found["encoding"] or "utf-8"  # chardet names none for ASCII that has a control character
