"""Names in a sentence."""

from collections.abc import Sequence


def listed(items: Sequence[str], last_word: str = "and") -> str:
    return f" {last_word} ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
