"""The accept file: TOML, with the differences in words first, and then one line for each case."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

import tomlkit
from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from vlmdiff.batches.accepting.fingerprint import unpacked
from vlmdiff.batches.results import CaseFinding
from vlmdiff.control_characters import spelled_out
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.mistakes import syntax_mistake
from vlmdiff.schema.findings import Cause, Status
from vlmdiff.values import Value

VERSION = 1
_HEADING = """\
# Differences that `vlmdiff check --accept` lets pass, for as long as each stays as it is now.
# A case is accepted whole, with any difference in it that no finding names.
# To stop accepting one, delete its [[difference]]. Say why it is accepted in its `note`.
"""
_ABOUT_THE_CASES = """
# How each case was answered: digests and logprobs, with no prompt, image or answer.
# A check holds the server to these, so that a second fault cannot hide behind an accepted one.
"""


def _is_packed(text: str) -> str:
    unpacked(text)
    return text


Packed = Annotated[str, AfterValidator(_is_packed)]


class AcceptedDifference(Value):
    id: int
    backend: str
    cause: Cause | None = None
    """None for drift that no finding explains."""
    status: Status | None = None
    summary: str
    cases: int = 0
    note: str = ""

    @property
    def key(self) -> str:
        """As a finding's, which leaves out the numbers that vary by case."""
        if self.cause is None:
            return ""
        return CaseFinding(cause=self.cause, status="observed", summary=self.summary, fix="").key


class AcceptedCase(Value):
    label: str
    differences: tuple[int, ...] = Field(min_length=1)
    floor: PositiveFloat
    inputs: dict[str, str]
    outputs: tuple[str, ...] = ()
    """The kinds of difference in its decoding and its text."""
    text: str
    logprobs: Packed
    reference: Packed
    """The start of the reference's logprobs. Another model's would make it another difference."""


class Accepted(Value):
    version: int = Field(default=VERSION, ge=1, le=VERSION)
    reference: str = ""
    difference: tuple[AcceptedDifference, ...] = ()
    cases: dict[str, dict[str, AcceptedCase]] = {}
    """By backend, and then by `case_key`."""

    @model_validator(mode="after")
    def _each_id_once(self) -> Self:
        if len({one.id for one in self.difference}) < len(self.difference):
            raise ValueError("two differences have the same id")
        return self

    def case(self, backend: str, key: str, is_alone: bool) -> AcceptedCase | None:
        """A backend that is checked alone may have had another name, if the file has only one."""
        renamed = next(iter(self.cases.values())) if is_alone and len(self.cases) == 1 else {}
        return self.cases.get(backend, renamed).get(key)

    def differences_of(self, case: AcceptedCase) -> list[AcceptedDifference]:
        """Empty once any of them has been deleted."""
        found = [one for one in self.difference if one.id in case.differences]
        return found if len(found) == len(set(case.differences)) else []

    def as_toml(self) -> Iterator[str]:
        yield _HEADING + tomlkit.dumps({"version": self.version, "reference": spelled_out(self.reference)})
        for one in self.difference:
            fields = one.replace(summary=spelled_out(one.summary)).model_dump(exclude_none=True)
            yield f"\n[[difference]]\n{tomlkit.dumps(fields)}"
        yield _ABOUT_THE_CASES * bool(self.cases)
        for backend, cases in self.cases.items():
            yield f"\n[cases.{_value(backend)}]\n"
            yield from (
                f"{key} = {_value(one.model_dump(exclude_defaults=True))}\n" for key, one in cases.items()
            )


def _value(value: object) -> str:
    """On one line. tomlkit takes seconds over a thousand tables."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name} = {_value(one)}' for name, one in value.items())}}}"
    return json.dumps(spelled_out(value) if isinstance(value, str) else value, ensure_ascii=False)


def read_accepted(path: Path, limits: Limits) -> Accepted:
    try:
        limits.enforce("case_megabytes", path.stat().st_size / 1e6, path.name, "MB")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
        if re.search("^<{7} ", text, re.MULTILINE):
            raise InputError(f"{path.name} has a merge conflict. Resolve it, or keep either side.")
        table = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read the accept file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not an accept file, or was not saved as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        why = syntax_mistake(error)
        raise InputError(f"{path.name} is not an accept file, or has a mistake in its TOML: {why}.") from None
    if "version" not in table:
        raise InputError(f"{path.name} is not an accept file: it gives no version.")
    if isinstance(table["version"], int) and table["version"] > VERSION:
        raise InputError(
            f"{path.name} has version {table['version']!r:.20} of the format, and this vlmdiff reads up to "
            f"{VERSION}. Upgrade vlmdiff."
        )
    return Accepted.parse(table, path.name)
