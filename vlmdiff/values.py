"""The pydantic base class of every value that passes between packages."""

from typing import Any, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from vlmdiff.errors import InputError, explain


def released_as(key: str, name: str) -> Any:
    """For a renamed field of a `Renamed` value. It is read under either name, and dumped under `key`."""
    return Field(validation_alias=AliasChoices(name, key), serialization_alias=key)


def when_used(default: Any, **rules: Any) -> Any:
    """For a field that dumps leave out while it has its default, so that most JSON stays as released."""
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


class Renamed(Value):
    """Its dumps keep the keys that were released."""

    model_config = ConfigDict(serialize_by_alias=True)
