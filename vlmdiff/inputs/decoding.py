"""The one set of decoding settings that every engine is given."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from vlmdiff.inputs.conversation import Text
from vlmdiff.values import Value

TOP_LOGPROBS = 5
TokenId = Annotated[int, Field(ge=0, lt=2**31)]


class Decoding(Value):
    temperature: float = Field(default=0, ge=0, le=2)
    top_k: int = Field(default=0, ge=0, lt=2**31)
    """0 is off."""
    top_p: float = Field(default=1, gt=0, le=1)
    min_p: float = Field(default=0, ge=0, le=1)
    repetition_penalty: float = Field(default=1, gt=0)
    presence_penalty: float = Field(default=0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0, ge=-2, le=2)
    seed: int = Field(default=0, ge=0, lt=2**53)
    max_tokens: int = Field(default=256, ge=1, lt=2**31)
    stop: tuple[Annotated[Text, Field(min_length=1)], ...] = ()
    stop_token_ids: tuple[TokenId, ...] = ()
    skip_special_tokens: bool = True
    json_mode: bool = False
    json_schema: dict[str, Any] | None = None
    """Constrains the answer whether or not `json_mode` is set."""

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            import jsonschema  # slow to import, and rarely needed

            try:
                jsonschema.Draft202012Validator.check_schema(schema)
            except jsonschema.SchemaError as error:
                raise ValueError(f"not a valid JSON Schema: {error.message}") from None
        return schema

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    @property
    def constrained(self) -> bool:
        return self.json_mode or self.json_schema is not None

    @property
    def penalised(self) -> bool:
        return (self.repetition_penalty, self.presence_penalty, self.frequency_penalty) != (1, 0, 0)

    def is_neutral(self, setting: str) -> bool:
        """Whether an engine that ignored `setting` would decode the same."""
        if setting in ("top_p", "min_p", "seed") and self.greedy:
            return True
        if setting == "top_k" and self.temperature == 0:
            return True
        if setting in ("temperature", "max_tokens", "seed"):
            return False
        return bool(getattr(self, setting) == Decoding.model_fields[setting].default)

    def departures(self, resolved: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that an engine resolved to another value than asked, where that can matter."""
        asked = self.model_dump(mode="json")
        used = asked | {
            name: value for name, value in resolved.items() if name in asked and value is not None
        }
        greedy = used["temperature"] == 0 or used["top_k"] == 1
        ignored = {"seed", "stop_token_ids"}  # a seed never carries across engines
        if self.greedy and greedy:
            ignored |= {"temperature", "top_k", "top_p", "min_p"}
        if self.json_schema is not None and used["json_schema"] is not None:
            ignored.add("json_mode")
        found = {
            name: used[name] for name in asked if name not in ignored and _differ(asked[name], used[name])
        }
        if not set(self.stop_token_ids) <= set(used["stop_token_ids"]):  # engines add the model's own
            found["stop_token_ids"] = used["stop_token_ids"]
        return found


def _differ(asked: Any, used: Any) -> bool:
    if isinstance(asked, float) and isinstance(used, int | float):
        return not math.isclose(asked, used, abs_tol=1e-6)
    return bool(set(asked) != set(used) if isinstance(asked, list) else asked != used)


SETTINGS = tuple(Decoding.model_fields)


class Support(Value):
    """What an engine did with one setting or override."""

    how: Literal["applied", "emulated", "different", "unsupported"] = "applied"
    note: str = ""
