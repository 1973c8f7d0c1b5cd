"""A request as people have it at hand: JSON, a curl command or Python. It is parsed and never run."""

import json
import re
from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.inputs.pasted import curl, python
from vlmdiff.mistakes import syntax_mistake
from vlmdiff.sentences import say

_FENCED = re.compile(r"\s*```[\w-]*[ \t]*\n(.*\n)[ \t]*```\s*", re.DOTALL)
_ONLY_JSON_ESCAPE = re.compile(r"(?<!\\)\\/")
"""Python would keep this backslash."""


def load_request(source: bytes, what: str = say("The request")) -> Any:
    """The body alone. An address, a header or a key beside it is dropped here."""
    try:
        body = load_json(source, what)
    except InputError as not_json:
        try:
            text = source.decode(json.detect_encoding(source))
        except UnicodeDecodeError:
            raise not_json from None
        body = _from_code(text.replace("\r\n", "\n"), what, not_json)
    return {"messages": body} if isinstance(body, list) else body


def _from_code(text: str, what: str, not_json: InputError) -> Any:
    if not text.strip():
        raise InputError(say("{what} is empty.", what=what))
    if fenced := _FENCED.fullmatch(text):
        try:
            return load_json(text := fenced[1], what)
        except InputError as error:
            not_json = error
    meant_as_json = re.match(r'[\s\[]*(\{\s*("|$)|$)', text)
    if not meant_as_json and curl.COMMAND.search(text):
        return curl.body_of(text, what)
    try:
        if not (meant_as_json and _ONLY_JSON_ESCAPE.search(text)):
            return python.body_of(text, what)
    except SyntaxError as error:
        if not meant_as_json:
            raise InputError(
                say(
                    "{what} is not valid JSON, nor a curl command, nor valid Python: {mistake}.",
                    what=what,
                    mistake=syntax_mistake(error),
                )
            ) from None
    raise not_json
