"""Keeping keys out of pages, the database, logs and reports."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

from vlmdiff.sentences import edited

HIDDEN = "[hidden]"
_SECRET_NAME = re.compile(
    r"(^|[-_])(api[-_]?key|key|token|secret|password|authorization|credentials?)$", re.I
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def looks_like_a_key(name: str) -> bool:
    """A key such as `hf_...` is a valid name for a variable too. It has a long run of mixed characters."""
    runs = re.findall(r"[A-Za-z0-9]{20,}", name)
    mixed = any(re.search("[a-z]", run) and re.search("[A-Z0-9]", run) for run in runs)
    return mixed and name not in os.environ


def _holds_only_secrets(name: str) -> bool:
    """A header with any name can carry a key."""
    return name == "env" or name.lower().endswith("headers")


def scrub(text: str, secrets: Iterable[str | None]) -> str:
    """Hide each secret in `text`. Servers echo keys in their errors and logs."""
    for secret in secrets:
        if secret:
            text = edited(text, methodcaller("replace", secret, HIDDEN))
    return text


def secrets_of(env: Mapping[str, str], options: Mapping[str, Any]) -> list[str]:
    """The values to hide in an engine's log: inherited keys, `env` values, and keys in `options`."""
    inherited = [value for name, value in os.environ.items() if is_secret_name(name)]
    found = (*inherited, *env.values(), *_named_like_keys(options))
    return sorted({value for value in found if len(value) > 7}, key=len, reverse=True)


def _named_like_keys(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping) and _holds_only_secrets(name):
            yield from map(str, value.values())
        elif isinstance(value, Mapping):
            yield from _named_like_keys(value)
        elif is_secret_name(name):
            yield from map(str, value if isinstance(value, list) else [value])


def without_url_passwords(text: str) -> str:
    return edited(text, partial(_URL_PASSWORD.sub, HIDDEN))


def without_secrets(value: Any) -> Any:
    """A config as JSON data, with `env` values, headers and whatever is named like a key hidden."""
    if isinstance(value, dict):
        return {key: _entry(str(key), item) for key, item in value.items()}
    if isinstance(value, list):  # a command line: hide what follows a flag such as --api-key
        return [
            HIDDEN if str(before).startswith("-") and is_secret_name(str(before)) else without_secrets(item)
            for before, item in zip(["", *value], value, strict=False)
        ]
    if isinstance(value, str):
        name, equals, _ = value.partition("=")
        return f"{name}={HIDDEN}" if equals and is_secret_name(name) else _URL_PASSWORD.sub(HIDDEN, value)
    return value


def _entry(key: str, item: Any) -> Any:
    if _holds_only_secrets(key) and isinstance(item, dict):
        return dict.fromkeys(item, HIDDEN)
    return HIDDEN if is_secret_name(key) else without_secrets(item)
