"""The one set of decoding settings that every engine is given."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from vlmdiff.inputs.conversation import Text
from vlmdiff.inputs.options import check_processor_options, check_template_options
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

TOP_LOGPROBS = 5
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
EXTRAS = ("tools", "tool_choice", "chat_template_kwargs", "mm_processor_kwargs", "logit_bias", "n")
"""Fields of a request that are sent only when they are used."""
MOST_ANSWERS = 16
_LONGEST_EXTRA, _DEEPEST = 500_000, 50


def _as_json(value: dict[str, Any]) -> dict[str, Any]:
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError):
        raise ValueError(say("must be plain JSON")) from None
    if size > _LONGEST_EXTRA:
        raise ValueError(
            say("has {size:,} bytes; the limit is {longest_extra:,}", size=size, longest_extra=_LONGEST_EXTRA)
        )
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        inner = (one.values() if isinstance(one, dict) else one for one in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list | tuple)]
    if level:
        raise ValueError(say("is nested more than {deepest} levels deep", deepest=_DEEPEST))
    return value


def _names_a_function(tool: dict[str, Any]) -> dict[str, Any]:
    match tool:
        case {"type": "function", "function": {"name": str()}}:
            return tool
    raise ValueError(say('must look like {"type": "function", "function": {"name": ...}}'))


Json = Annotated[dict[str, Any], AfterValidator(_as_json)]
Tool = Annotated[Json, AfterValidator(_names_a_function)]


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
    tools: tuple[Tool, ...] = when_used((), max_length=512)
    tool_choice: Literal["auto", "none", "required"] | Tool = when_used("auto")
    chat_template_kwargs: Annotated[Json, AfterValidator(check_template_options)] = when_used({})
    mm_processor_kwargs: Annotated[Json, AfterValidator(check_processor_options)] = when_used({})
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = when_used({}, max_length=1024)
    n: int = when_used(1, ge=1, le=MOST_ANSWERS)
    """The first answer is the one that is compared."""

    @field_validator("seed", mode="before")
    @classmethod
    def _any_seed(cls, seed: object) -> object:
        """-1 leaves the choice to the engine, and a run must be repeatable."""
        return 0 if seed in (-1, "-1") else seed

    @field_validator("tool_choice", mode="before")
    @classmethod
    def _a_known_choice(cls, choice: object) -> object:
        if isinstance(choice, dict):
            return _names_a_function(choice)
        if choice not in ("auto", "none", "required"):
            raise ValueError(say("must be auto, none, required, or an object that names a function"))
        return choice

    @field_validator("json_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            import jsonschema  # slow to import, and rarely needed

            try:
                jsonschema.Draft202012Validator.check_schema(schema)
            except jsonschema.SchemaError as error:
                raise ValueError(
                    say("is not a valid JSON Schema: see {where}", where=error.json_path[:200])
                ) from None
        return schema

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1

    @property
    def extras(self) -> dict[str, Any]:
        """Those in use, as JSON."""
        return self.model_dump(mode="json", include=set(EXTRAS))

    def without(self, *settings: str) -> "Decoding":
        return self.replace(**defaults(*settings))

    @property
    def forces_a_call(self) -> bool:
        return bool(self.tools) and self.tool_choice not in ("auto", "none")

    @property
    def constrained(self) -> bool:
        return self.json_mode or self.json_schema is not None or self.forces_a_call

    @property
    def penalised(self) -> bool:
        """Whether something changes the logits before the likeliest token is taken."""
        penalties = (self.repetition_penalty, self.presence_penalty, self.frequency_penalty)
        return penalties != (1, 0, 0) or bool(self.logit_bias)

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
        asked = self.model_dump(mode="json", exclude=set(EXTRAS))
        used = asked | {
            name: value for name, value in resolved.items() if name in asked and value is not None
        }
        greedy = used["temperature"] == 0 or used["top_k"] == 1
        ignored = {"seed", "stop_token_ids"}  # a seed never carries across engines
        if self.greedy and greedy:
            ignored |= {"temperature", "top_k", "top_p", "min_p"}
        if self.json_schema is not None and used["json_schema"] is not None:
            ignored.add("json_mode")
        if self.forces_a_call:  # by a grammar that the engine makes from the tools
            ignored |= {"json_mode", "json_schema"}
        found = {
            name: used[name] for name in asked if name not in ignored and _differ(asked[name], used[name])
        }
        if not set(self.stop_token_ids) <= set(used["stop_token_ids"]):  # engines add the model's own
            found["stop_token_ids"] = used["stop_token_ids"]
        return found


def defaults(*settings: str) -> dict[str, Any]:
    return {name: Decoding.model_fields[name].get_default() for name in settings}


def _differ(asked: Any, used: Any) -> bool:
    if isinstance(asked, float) and isinstance(used, int | float):
        return not math.isclose(asked, used, abs_tol=1e-6)
    return bool(set(asked) != set(used) if isinstance(asked, list) else asked != used)


SETTINGS = tuple(name for name in Decoding.model_fields if name not in EXTRAS)
"""Those that are sent with every request."""


class Support(Value):
    """What an engine did with one setting or override."""

    how: Literal["applied", "emulated", "different", "unsupported", "unknown"] = "applied"
    """`unknown` is for an app's own request, which a server got as it came."""
    note: Said = ""
