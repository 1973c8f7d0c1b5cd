"""The pydantic base class of every value that passes between packages."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from vlmdiff.errors import InputError
from vlmdiff.mistakes import explain
from vlmdiff.sentences import Sentence, from_stored, say, to_stored

STORED = {"stored": True}
"""The context of a dump that is read back later. Any other dump has plain English."""


def _read(value: Any, as_text: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if isinstance(value, Sentence | dict):
        return from_stored(value)
    text = as_text(value)
    return info.context["sentences"].get(text, text) if info.context else text


def _dumped(text: str, info: SerializationInfo) -> Any:
    if info.context == STORED:
        return to_stored(text)
    if info.context and isinstance(text, Sentence):
        info.context["sentences"][text] = text
    return text


Said = Annotated[str, WrapValidator(_read), PlainSerializer(_dumped)]
"""A field that a page translates. A field of `str` would keep only a sentence's English.

With the context `{"sentences": found}`, a dump adds each sentence to `found` under its English, and
validation takes it from there.
"""


def when_used(default: Any, **rules: Any) -> Any:
    """For a field that dumps leave out while it has its default, since few values need it."""
    return Field(default=default, exclude_if=lambda value: value == default, **rules)


class Value(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, data: object, what: str, context: object = None) -> Self:
        """Validate outside input; `what` names it in the error."""
        try:
            return cls.model_validate(data, context=context)
        except ValidationError as error:
            raise InputError(say("{who}: {what}", who=what, what=explain(error.errors()))) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields replaced. The new values are not validated."""
        return self.model_copy(update=changes)
