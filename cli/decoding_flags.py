"""A flag for each decoding setting. They are listed here, because the settings' module is slow to import."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from vlmdiff.errors import InputError

_PANEL = "Decoding, in place of the request's own"


def _flag(kind: Any, metavar: str | None, text: str = "") -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel=_PANEL)]


FLAGS = {
    "max_tokens": _flag(int, "N"),
    "temperature": _flag(float, "T", "0 is greedy."),
    "top_k": _flag(int, "K", "0 is off."),
    "top_p": _flag(float, "P"),
    "min_p": _flag(float, "P"),
    "repetition_penalty": _flag(float, "X"),
    "presence_penalty": _flag(float, "X"),
    "frequency_penalty": _flag(float, "X"),
    "seed": _flag(int, "N"),
    "stop": _flag(list[str], "TEXT", "Repeatable."),
    "stop_token_ids": _flag(list[str], "ID,ID", "Repeatable."),
    "skip_special_tokens": _flag(bool, None),
    "json_mode": _flag(bool, None),
    "json_schema": _flag(str, "JSON|FILE"),
    "tools": _flag(str, "JSON|FILE"),
    "tool_choice": _flag(str, "WORD|JSON", "auto, none, required, or one function."),
    "chat_template_kwargs": _flag(str, "JSON|FILE"),
    "mm_processor_kwargs": _flag(str, "JSON|FILE"),
    "logit_bias": _flag(str, "JSON|FILE"),
    "n": _flag(int, "N", "The first answer is compared."),
}
_AS_JSON = ("json_schema", "tools", "chat_template_kwargs", "mm_processor_kwargs", "logit_bias")


def with_decoding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command is given, as `decoding`, the settings that have a flag on this command line."""
    own = inspect.signature(command)

    @functools.wraps(command)
    def wrapper(*arguments: Any, **keywords: Any) -> None:
        given = signature.bind(*arguments, **keywords).arguments
        decoding = _checked({name: given[name] for name in FLAGS if given.get(name) is not None})
        command(**{name: given[name] for name in given if name in own.parameters}, decoding=decoding)

    kept = [p.replace(annotation=FLAGS.get(p.name, p.annotation)) for p in own.parameters.values()]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=flag)
        for name, flag in FLAGS.items()
        if name not in own.parameters
    ]
    signature = own.replace(parameters=[*(p for p in kept if p.name != "decoding"), *added])
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    return wrapper


def _checked(flags: dict[str, Any]) -> dict[str, Any]:
    """They are read as a request's fields are, with the same spellings and the same errors."""
    from vlmdiff.inputs.limits import Limits
    from vlmdiff.inputs.openai_format import parse_body

    if "stop_token_ids" in flags:
        flags["stop_token_ids"] = " ".join(flags["stop_token_ids"]).replace(",", " ").split()
    flags |= {name: _json(name, flags[name]) for name in _AS_JSON if name in flags}
    if flags.get("tool_choice", "").lstrip().startswith("{"):
        flags["tool_choice"] = _json("tool_choice", flags["tool_choice"])
    if "json_mode" in flags:  # a request's schema would win over the flag
        flags.setdefault("json_schema", None)
    decoding = parse_body({"messages": [{"role": "user", "content": ""}], **flags}, Limits()).decoding
    return {name: getattr(decoding, name) for name in flags}


def _json(name: str, text: str) -> Any:
    from vlmdiff.inputs.openai_format import load_json

    flag = f"--{name.replace('_', '-')}"
    if text.lstrip().startswith(("{", "[")):
        return load_json(text, flag)
    try:
        return load_json(Path(text).read_bytes(), text)
    except OSError as error:
        raise InputError(f"{flag} takes JSON or a file, and cannot read {text}: {error.strerror}.") from None
