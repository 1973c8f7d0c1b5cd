"""The decoding settings as the fields of a form, and a sentence for each that is wrong."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ui.i18n import _, translated
from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.samples import MOST_SAMPLES, checked_samples
from vlmdiff.mistakes import rule_of
from vlmdiff.sentences import say

_OBJECTS = ("json_schema", "chat_template_kwargs", "mm_processor_kwargs", "logit_bias")
JSON_FIELDS = (*_OBJECTS, "tools")
NAMES = (*Decoding.model_fields, "samples")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_SIGNS = {escape: sign for sign, escape in _ESCAPES.items()}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_WRITERS: dict[str, Callable[[Any], str]] = {
    "stop": lambda stops: "\n".join(stop.translate(str.maketrans(_ESCAPES)) for stop in stops),
    "stop_token_ids": lambda ids: ", ".join(map(str, ids)),
    "tool_choice": lambda choice: choice if isinstance(choice, str) else _json(choice),
    **dict.fromkeys(JSON_FIELDS, lambda value: _json(value) if value else ""),
    "json_schema": lambda schema: "" if schema is None else _json(schema),
}
_READERS: dict[str, Callable[[str], Any]] = {
    "stop": lambda text: [
        re.sub(r"\\[\\nrt]", lambda found: _SIGNS[found[0]], line) for line in text.split("\n") if line
    ],
    "stop_token_ids": lambda text: re.findall(r"[^\s,;，\[\]]+", text),
    "tool_choice": lambda text: json.loads(text) if text.lstrip().startswith("{") else text.strip(),
    **dict.fromkeys(JSON_FIELDS, json.loads),
}


def as_fields(decoding: Decoding, samples: int = 1) -> dict[str, Any]:
    values = dict(decoding) | {"samples": samples}
    return {name: _WRITERS[name](value) if name in _WRITERS else value for name, value in values.items()}


def problems(fields: Mapping[str, Any]) -> dict[str, str]:
    return _parse(fields)[1]


def read(fields: Mapping[str, Any]) -> tuple[Decoding, int]:
    decoding, wrong = _parse(fields)
    for name, sentence in wrong.items():
        raise InputError(_("Correct {name} in the settings. {sentence}", name=name, sentence=sentence))
    return decoding, checked_samples(fields["samples"])


def _parse(fields: Mapping[str, Any]) -> tuple[Decoding, dict[str, str]]:
    given, wrong, decoding = {}, {}, Decoding()
    for name in Decoding.model_fields:
        value = fields[name]
        try:
            if name not in _READERS:
                given[name] = value
            elif str(value or "") if name == "stop" else str(value or "").strip():
                given[name] = _READERS[name](str(value))
        except json.JSONDecodeError as error:
            where = {"line": error.lineno, "column": error.colno}
            wrong[name] = _("This is not JSON: see line {line}, column {column}.", **where)
        except (ValueError, RecursionError):
            wrong[name] = _("This JSON is too large to read.")
    try:
        decoding = Decoding.model_validate(given)
    except ValidationError as error:
        for problem in error.errors():
            wrong.setdefault(str(problem["loc"][0]), _sentence(problem))
    try:
        checked_samples(fields["samples"])
    except InputError:
        wrong["samples"] = _("Enter a whole number from {low} to {high}.", low=1, high=MOST_SAMPLES)
    return decoding, wrong


def _sentence(problem: ErrorDetails) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "value_error":
        return translated(say("{who} {did}.", who=name, did=rule_of(problem)))
    hints = {
        "stop_token_ids": _("Enter token IDs, with commas between them."),
        "tools": _("Enter a JSON list of tools, as in an OpenAI request."),
        "logit_bias": _("Enter a JSON object that gives token IDs a bias from -100 to 100."),
        **dict.fromkeys(_OBJECTS[:3], _("Enter a JSON object.")),
    }
    return hints.get(name) or _range(name)


def _range(name: str) -> str:
    field = Decoding.model_fields[name]
    bounds = {
        key: getattr(one, key) for one in field.metadata for key in ("ge", "gt", "le") if hasattr(one, key)
    }
    low, high = bounds.get("ge"), bounds.get("le")
    if field.annotation is int and high is None:
        largest = next(one.lt for one in field.metadata if hasattr(one, "lt")) - 1
        return _("Enter a whole number from {low} to {high}.", low=low, high=f"{largest:,}")
    if field.annotation is int:
        return _("Enter a whole number from {low} to {high}.", low=low, high=high)
    if low is not None:
        return _("Enter a number from {low} to {high}.", low=low, high=high)
    if high is not None:
        return _("Enter a number above 0, up to {high}.", high=high)
    return _("Enter a number above 0.") if bounds else _("This value cannot be used.")
