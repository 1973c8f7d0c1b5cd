"""Known faults of other engines, which the model takes on for the length of one replay.

A mechanism is asked for as `name:argument:...`. The app chooses the arguments, and knows what each means.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ....workers.server import Refused
from . import adapters, attention, image_features, layers, positions, weights
from .imitation import Imitation, Mechanism
from .parts import Parts

_ALL: dict[str, Mechanism] = {
    name: mechanism
    for module in (adapters, attention, image_features, layers, positions, weights)
    for name, mechanism in vars(module).items()
    if isinstance(mechanism, Mechanism)
}


def offered(parts: Parts) -> list[str]:
    return [name for name in _ALL if _applies(name, parts)]


def _applies(name: str, parts: Parts) -> bool:
    try:
        return bool(_ALL[name].applies(parts))
    except Exception:  # a model's own code may lack any method, and must still answer
        return False


@contextmanager
def imitating(parts: Parts, asked: Sequence[str]) -> Iterator[Imitation]:
    """The model is as it was afterwards, whatever happens meanwhile."""
    with Imitation(parts) as imitation:
        for name, *arguments in (one.split(":") for one in asked):
            if not _applies(name, parts):
                raise Refused(
                    f"The mechanism {name} does not apply to this model. /info lists those that do."
                )
            try:
                _ALL[name].install(imitation, *arguments)
            except (TypeError, ValueError, LookupError):
                raise Refused(f"The mechanism {name} cannot take the arguments {arguments}.") from None
        yield imitation
