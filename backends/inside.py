"""Taking in what an engine sends of the inside of its model."""

from typing import IO, TypeVar

from pydantic import ValidationError

from vlmdiff.errors import EngineError
from vlmdiff.mistakes import explain
from vlmdiff.sentences import say
from vlmdiff.values import Value

Inside = TypeVar("Inside", bound=Value)


def read_inside(kind: type[Inside], data: object) -> Inside:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise EngineError(
            say("What the engine says of its model cannot be read: {error}.", error=explain(error.errors()))
        ) from None


def keep_recorded(file: IO[bytes], data: bytes) -> None:
    try:
        file.write(data)
        file.flush()
    except OSError as error:
        raise EngineError(
            say(
                "The recording cannot be kept: {strerror}. Set TMPDIR to a larger disk.",
                strerror=error.strerror,
            )
        ) from None
