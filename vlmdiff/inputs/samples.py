"""How many times a request is sent to each engine."""

from typing import Annotated

from pydantic import BeforeValidator

from vlmdiff.errors import InputError
from vlmdiff.sentences import say

MOST_SAMPLES = 100


def _in_range(given: object) -> int:
    text = str(given).strip()
    if not (text.isascii() and text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MOST_SAMPLES):
        raise ValueError(say("must be a whole number from 1 to {most}", most=MOST_SAMPLES))
    return int(text)


Samples = Annotated[int, BeforeValidator(_in_range)]


def checked_samples(given: object, name: str = "samples") -> int:
    try:
        return _in_range(given)
    except ValueError as error:
        raise InputError(say("{who} {did}.", who=name, did=error)) from None
