"""A change to a server, as data. diagnosis/explain turns it into sentences."""

from typing import Literal

from vlmdiff.values import Said, Value, when_used


class Remedy(Value):
    """A fix that changes the server. One that changes the request is a Finding's `repair`."""

    note: Said = when_used("")
    """What to know first, in whole sentences."""
    program: str = when_used("")
    """The program whose flags `add` and `remove` are."""
    file: str = when_used("")
    """In place of `program`: the file whose lines they are."""
    add: tuple[str, ...] = when_used(())
    """Each with its value, as it is typed. It takes the place of any other value."""
    remove: tuple[str, ...] = when_used(())
    """Each by its name. The server may have only some of them."""
    template: str = when_used("")
    """The text of the file that `add` calls FILE."""
    unquantised: Literal["weights", "projector"] | None = when_used(None)
    """The part to serve from a 16-bit file."""
    release: str = when_used("")
    """A release of the engine that is known not to have the difference."""
    no_setting: bool = when_used(False)
    """It is the engine's own behaviour."""
