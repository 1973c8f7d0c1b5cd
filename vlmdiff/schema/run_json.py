"""A run's JSON, written and read so that other threads get their turn during a long answer's logprobs."""

from typing import Any

from pydantic import TypeAdapter

from vlmdiff import long_json
from vlmdiff.schema.run import Result, Run
from vlmdiff.schema.trace import Step

_STEPS = TypeAdapter(tuple[Step, ...])
_LONG = 200_000
"""Bytes. Pydantic reads this much at once in a few milliseconds."""


def run_json(run: Run) -> bytes:
    """The same bytes as `model_dump_json` gives."""
    return _filled(run.replace(results=()), b"results", b"[%s]" % b",".join(map(result_json, run.results)))


def result_json(result: Result) -> bytes:
    if not result.logprobs:
        return result.model_dump_json().encode()
    steps = long_json.array(result.logprobs, _STEPS.dump_json)
    return _filled(result.replace(logprobs=()), b"logprobs", steps)


def _filled(emptied: Run | Result, field: bytes, array: bytes) -> bytes:
    """The field's place is found by the length of those before it, since a request can hold any key."""
    names = list(type(emptied).model_fields)
    before = emptied.model_dump_json(include=set(names[: names.index(field.decode()) + 1])).encode()
    return b"".join(
        [before.removesuffix(b"[]}"), array, emptied.model_dump_json().encode()[len(before) - 1 :]]
    )


def read_result(text: bytes) -> Result:
    if len(text) < _LONG:
        return Result.model_validate_json(text)
    fields = long_json.loads(text.decode(), logprobs=read_step)
    steps = fields.pop("logprobs", None)
    return Result.model_validate(fields).replace(logprobs=steps)


def read_step(raw: list[Any]) -> Step:
    token, logprob, top = raw
    return Step(token, logprob, tuple(map(tuple, top)))
