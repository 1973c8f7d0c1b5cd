"""Opening a case file as text."""

import io
import re
from itertools import chain, islice, pairwise
from typing import IO

from vlmdiff.errors import InputError
from vlmdiff.inputs.encodings import detect_encoding

UNDECODED = re.compile("[\udc80-\udcff]")
"""Matches what `open_text` gives for a byte that is not valid in the file's encoding."""
_BLOCK_BYTES, _SAMPLE_BLOCKS = 1024, 200
_LONG_ASCII = re.compile(rb"(?<=[\t-~]{16})(?:[\t-~]{2})+(?=[\t-~]{16})")  # in pairs, to keep UTF-16 aligned


def open_text(file: IO[bytes], name: str, encoding: str | None, notes: list[str]) -> IO[str]:
    if not encoding:
        encoding = detect_encoding(sample := _sample(file))
        example = re.search(r"\w{0,10}[^\0-\x7f].{0,15}", sample.decode(encoding, "replace"))
        if example and not encoding.startswith("utf"):
            notes.append(
                f"{name} is not UTF-8 and was read as {encoding}, which gives text such as "
                f"{example[0].strip()!r}. If that is wrong, name its encoding or save it as UTF-8."
            )
    file.seek(0)
    try:
        return io.TextIOWrapper(file, encoding, errors="surrogateescape")
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not a text encoding. Try utf-8, gbk or cp1252.") from None


def _sample(file: IO[bytes]) -> bytes:
    """The file without its long stretches of ASCII: megabytes of base64 may come before the first accent."""
    blocks = chain([b"\x80"], iter(lambda: file.read(_BLOCK_BYTES), b""))  # so that the first block is kept
    kept = (block for previous, block in pairwise(blocks) if not (previous + block).isascii())
    return _LONG_ASCII.sub(b"", b"".join(islice(kept, _SAMPLE_BLOCKS)))
