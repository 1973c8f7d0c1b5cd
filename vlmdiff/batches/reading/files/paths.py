"""Image paths as they are written on any system."""

import re
import unicodedata
from urllib.parse import unquote

from vlmdiff.errors import InputError
from vlmdiff.sentences import say

_DRIVE = re.compile(r"^/?[A-Za-z]:(?=/)")


class MissingImageError(InputError):
    pass


def _slashed(written: str) -> str:
    path = written.strip().strip('"').replace("\\", "/")  # Explorer's "Copy as path" adds the quotes
    return unquote(path[7:]) if path.lower().startswith("file://") else path


def is_absolute(written: str) -> bool:
    path = _slashed(written)
    return path.startswith("/") or bool(_DRIVE.match(path))


def path_parts(written: str) -> tuple[str, ...]:
    path = _slashed(written)
    if re.match(r"[A-Za-z][A-Za-z0-9+]+://", path):
        raise InputError(
            say(
                "{written!r} is a URL. vlmdiff fetches nothing: supply the file itself.",
                written=written[:200],
            )
        )
    if "\0" in path:
        raise InputError(say("{written!r} is not a file's name.", written=written[:200]))
    return tuple(step for step in _DRIVE.sub("", path).split("/") if step not in ("", "."))


def folded(name: str) -> str:
    """For comparing names: Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def natural_order(name: str) -> list[str]:
    """2.png before 10.png."""
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), folded(name)), name]
