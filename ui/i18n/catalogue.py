"""Reads zh_CN.po, once. An entry with a context is a pattern for `translated`."""

from functools import cache
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.pofile import read_po

from ui.i18n.patterns import Patterns

PATH = Path(__file__).with_name("zh_CN.po")


@cache
def entries() -> Catalog:
    with PATH.open("rb") as file:
        return read_po(file, abort_invalid=True)


@cache
def chinese(used_in: tuple[str, ...] | None = None) -> dict[str, str]:
    """The marked strings, by their English. `used_in` keeps those whose files' paths start so."""
    return {
        str(entry.id): str(entry.string)
        for entry in entries()
        if entry.id and entry.string and not (entry.fuzzy or entry.context)
        if used_in is None or any(path.startswith(used_in) for path, _line in entry.locations)
    }


@cache
def patterns() -> Patterns:
    return Patterns(
        (str(entry.context), str(entry.id), str(entry.string))
        for entry in entries()
        if entry.context and entry.string and not entry.fuzzy
    )
