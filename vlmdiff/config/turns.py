"""One `[[turns]]` table of the config."""

from pydantic import PositiveInt

from vlmdiff.values import Value


class TurnGroup(Value):
    """Launched backends that do not all fit in memory together."""

    backends: tuple[str, ...]
    at_once: PositiveInt = 1
