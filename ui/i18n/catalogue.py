"""Reads zh_CN.po, once."""

from functools import cache
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.pofile import read_po

PATH = Path(__file__).with_name("zh_CN.po")


@cache
def entries() -> Catalog:
    with PATH.open("rb") as file:
        return read_po(file, abort_invalid=True)


@cache
def chinese(used_in: tuple[str, ...] | None = None) -> dict[str, str]:
    """The translations, by their English. `used_in` keeps those whose files' paths start so."""
    return {
        str(entry.id): str(entry.string)
        for entry in entries()
        if entry.id and entry.string and not entry.fuzzy
        if used_in is None or any(path.startswith(used_in) for path, _line in entry.locations)
    }
