"""What `compare` and its child process say to each other, one line of JSON at a time."""

import json
import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from vlmdiff.errors import InputError
from vlmdiff.values import Value


class Call(Value):
    body: dict[str, Any]
    model: str | None
    servers: list[str]
    config: str | None
    set: dict[str, Any]
    backends: list[str] | None
    pasted: str | None
    diagnose: bool
    trust_remote_code: bool
    folder: str
    environment: dict[str, str]

    @classmethod
    def here(cls, arguments: Mapping[str, Any]) -> Self:
        """With the caller's working folder and variables as they are now."""
        try:
            plain = json.loads(json.dumps(arguments, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The arguments of compare must be plain data: {error}.") from None
        return cls.parse(plain | {"folder": os.getcwd(), "environment": dict(os.environ)}, "compare")


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):  # such as a message that OpenAI's client returned
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"one holds a {type(value).__name__}")


class Reply(Value):
    """Progress, any number of times, and then a run or an error."""

    progress: str | None = None
    run: str = ""
    text: str = ""
    html: str = ""
    error: tuple[str, str] | None = None
    """The name of a class in `vlmdiff.errors`, and its message."""


def line_of(message: Value) -> bytes:
    """`json` can write the undecodable bytes that a path or a variable may hold."""
    return json.dumps(message.model_dump()).encode() + b"\n"
