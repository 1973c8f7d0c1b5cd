"""A text column that keeps a sentence's message, so that a page can translate it later."""

import json
from contextlib import suppress

import sqlalchemy as sa

from vlmdiff.sentences import Sentence, from_stored, to_stored

_MARK = "\x1e"
"""Before JSON. Text that starts with it is stored as JSON too, and any other text as it is."""


class SentenceText(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and (isinstance(value, Sentence) or value.startswith(_MARK)):
            return _MARK + json.dumps(to_stored(value))
        return value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and value.startswith(_MARK):
            with suppress(ValueError):  # an earlier release stored such text as it was
                return from_stored(json.loads(value[1:]))
        return value
