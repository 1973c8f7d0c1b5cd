"""`--set KEY=VALUE`: any key of the config, from the command line."""

import datetime
import json
import re
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from vlmdiff.config.file import Config, located
from vlmdiff.errors import InputError
from vlmdiff.mistakes import explain

_STEP = r""""[^"]+"|'[^']+'|[^.="'\s]+"""
_KEY = rf"(?:{_STEP})(?:\.(?:{_STEP}))*"
_PATH_KEYS = ("model", "script", "python")


class Assignment(NamedTuple):
    key: tuple[str, ...]
    value: Any
    text: str | None = None
    """As it was typed, for a key that takes only a string: `revision=1234567` is not a number."""

    @classmethod
    def of(cls, key: str, value: Any) -> Self:
        if not re.fullmatch(_KEY, key):
            raise InputError(f"{key[:100]!r} is not a config key. Write one such as backends.prod.dtype.")
        steps = tuple(step.strip("\"'") for step in re.findall(_STEP, key))
        return cls(steps, str(value) if isinstance(value, Path) else value)

    @classmethod
    def parse(cls, typed: str) -> Self:
        key, equals, text = typed.partition("=")
        if not equals:
            raise InputError(
                f"--set takes KEY=VALUE, such as backends.prod.dtype=float16, not {key[:100]!r}."
            )
        return cls.of(key.strip(), _value(key, text))._replace(text=text)

    @property
    def backend(self) -> str | None:
        return self.key[1] if self.key[0] == "backends" and len(self.key) > 1 else None

    @property
    def declares_backend(self) -> bool:
        return self.backend is not None and self.key[2:] in ((), ("engine",))


def _value(key: str, text: str) -> Any:
    """TOML or JSON, or else the text itself."""
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        document = tomllib.loads(f"value = {text}")
        if len(document) == 1 and not isinstance(document["value"], datetime.date | datetime.time):
            return document["value"]
    if not re.match(r"\s*(\[|\{(?![{%#]))", text):  # a Jinja template begins with {{, {% or {#
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(
            f"--set {key}: the value begins like a list or a table, and is neither TOML nor JSON. Put the "
            f"""whole of it in single quotes and each string in double ones: '{key}=["a", "b"]'."""
        ) from None


def assigned(config: Config, assignments: Sequence[Assignment]) -> Config:
    """They are checked together, so that their order matters only where two name one key."""
    if not assignments:
        return config
    known = dict.fromkeys([*config.backends, *(a.backend or "" for a in assignments if a.declares_backend)])
    for assignment in assignments:
        if (name := assignment.backend) is not None and name not in known:
            dotted = next((other for other in known if other.startswith(f"{name}.")), None)
            advice = (
                f"""A name with a dot needs quotes: 'backends."{dotted}".KEY=VALUE'."""
                if dotted
                else f"To add one, set backends.{name}.engine too."
            )
            raise InputError(
                f"--set {'.'.join(assignment.key)}: there is no backend named {name!r}. "
                f"There are: {', '.join(known)}. {advice}"
            )
    try:
        try:
            return _applied(config, assignments)
        except ValidationError as error:
            refused = [problem["loc"] for problem in error.errors()]
            return _applied(config, [_as_text(one, refused) for one in assignments])
    except ValidationError as error:
        raise InputError(f"--set: {explain(error.errors())}") from None


def _as_text(one: Assignment, refused: Sequence[tuple[int | str, ...]]) -> Assignment:
    scalar = one.text is not None and isinstance(one.value, int | float)
    takes_text = scalar and any(place[: len(one.key)] == one.key for place in refused)
    return one._replace(value=one.text) if takes_text else one


def _applied(config: Config, assignments: Sequence[Assignment]) -> Config:
    document = config.model_dump(exclude_unset=True)
    for one in assignments:
        table, value = document, one.value
        for depth, step in enumerate(one.key[:-1], 1):
            inner = table.get(step)
            if not isinstance(inner, dict | None):
                raise InputError(
                    f"--set {'.'.join(one.key)}: {'.'.join(one.key[:depth])} is not a table. Set it whole."
                )
            table[step] = table = dict(inner or {})  # a copy, since it may be an earlier assignment's value
        if isinstance(value, str) and one.key[-1] in _PATH_KEYS and len(one.key) == (3 if one.backend else 1):
            value = located(value, Path.cwd())
        table[one.key[-1]] = value
    return Config.model_validate(document)
