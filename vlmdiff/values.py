"""The pydantic base class of every value that passes between packages."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from vlmdiff.errors import InputError, explain
from vlmdiff.sentences import Sentence, from_stored, to_stored

STORED = {"sentences": True}
"""The context of a dump that is read back later. Any other dump has plain English."""


def _read(value: Any, as_text: ValidatorFunctionWrapHandler) -> Any:
    return from_stored(value) if isinstance(value, Sentence | dict) else as_text(value)


def _dumped(text: str, info: SerializationInfo) -> Any:
    return to_stored(text) if info.context == STORED else text


Said = Annotated[str, WrapValidator(_read), PlainSerializer(_dumped)]
"""A field that a page translates. A field of `str` would keep only a sentence's English."""


def when_used(default: Any, **rules: Any) -> Any:
    """For a field that dumps leave out while it has its default, since few values need it."""
    return Field(default=default, exclude_if=lambda value: value == default, **rules)


class Value(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, data: object, what: str) -> Self:
        """Validate outside input; `what` names it in the error."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{what}: {explain(error)}") from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields replaced. The new values are not validated."""
        return self.model_copy(update=changes)
