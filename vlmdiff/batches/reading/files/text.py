"""Opening a text file whose encoding nobody states."""

import codecs
import io
import re
from itertools import islice
from typing import IO

from charset_normalizer import from_bytes

from vlmdiff.errors import InputError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What Windows saves in. A few words often fit several equally well: the earlier one then wins.
_LEGACY = {
    "gb18030": "GBK",
    "cp1252": "Windows-1252",
    "cp932": "Shift JIS",
    "big5": "Big5",
    "cp949": "EUC-KR",
    "cp1251": "Windows-1251",
    "utf_16_le": "UTF-16",
    "utf_16_be": "UTF-16",
}
_PIECE, _PIECES = 1 << 16, 200
UNDECODED = re.compile("[\udc80-\udcff]")
"""What stands for a byte that is not valid in the file's encoding."""


def open_text(file: IO[bytes], name: str, encoding: str | None, notes: list[str]) -> IO[str]:
    encoding = encoding or _encoding(file, name, notes)
    file.seek(0)
    try:
        return io.TextIOWrapper(file, encoding, errors="surrogateescape")
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not a text encoding. Try utf-8, gbk or cp1252.") from None


def _encoding(file: IO[bytes], name: str, notes: list[str]) -> str:
    head = file.read(_PIECE)
    if marked := next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None):
        return marked
    file.seek(0)
    if head.count(0) < len(head) / 20:
        lines = iter(lambda: file.readline(_PIECE), b"")
        telling = list(islice((line for line in lines if not line.isascii()), _PIECES))
        if sum(map(_is_utf8, telling)) >= len(telling) / 2:  # one damaged line is only a bad row
            return "utf-8"
        head = b"".join(telling)
    guess = likeliest_encoding(head)
    if guess is None:
        raise InputError(f"{name} is not text in an encoding that vlmdiff knows. Save it as UTF-8.")
    if sample := re.search(r"\w{0,10}[^\0-\x7f].{0,15}", head.decode(guess, "replace")):
        notes.append(
            f"{name} is not UTF-8 and was read as {_LEGACY[guess]}, which gives text such as "
            f"{sample[0].strip()!r}. If that is wrong, name its encoding or save it as UTF-8."
        )
    return guess


def _is_utf8(piece: bytes) -> bool:
    whole = piece if len(piece) < _PIECE else piece[:-4]
    return not UNDECODED.search(codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(whole))


def likeliest_encoding(data: bytes) -> str | None:
    order = list(_LEGACY)
    fits = [
        (match.chaos, order.index(name))
        for name in order
        for match in from_bytes(data, cp_isolation=[name], preemptive_behaviour=False, enable_fallback=False)
    ]
    return order[min(fits)[1]] if fits else None
