"""Searching stored runs: filters, pages of results, tags and notes."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import AfterValidator, AwareDatetime, Field, ValidationInfo, field_validator, model_validator

from vlmdiff.auth.viewer import Viewer
from vlmdiff.inputs.conversation import Text
from vlmdiff.schema.findings import Cause, Verdict
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value

ExportFormat = Literal["jsonl", "csv", "pairs"]
MOST_COUNTED = 1000


def _one_line(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not text:
        raise ValueError(say("must not be empty"))
    if any(unicodedata.category(character) == "Cc" for character in text):
        raise ValueError(say("must not hold control characters"))
    return text


Label = Annotated[str, Field(max_length=200), AfterValidator(_one_line)]
Tag = Annotated[str, Field(max_length=60), AfterValidator(_one_line), AfterValidator(str.lower)]
NoteText = Annotated[Text, Field(max_length=10_000)]


class RunFilter(Value):
    """Its keys are those of the History page's URL. A run must match all that are set."""

    q: Annotated[Text, Field(max_length=500)] | None = None
    verdict: Verdict | Literal["error"] | None = None
    cause: Cause | None = None
    engine: Text | None = None
    backend: Text | None = None
    """With it, `verdict` and `cause` are that column's."""
    model: Text | None = None
    person: Text | None = None
    batch: Text | None = None
    queue: Text | None = None
    tag: Tag | None = None
    since: AwareDatetime | None = Field(default=None, alias="from")
    until: AwareDatetime | None = Field(default=None, alias="to")

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if not isinstance(value, str) or value.strip()}

    @field_validator("since", "until", mode="before")
    @classmethod
    def _moment(cls, given: object, info: ValidationInfo) -> object:
        """A date stands for its whole day. With no zone, UTC is meant."""
        if not isinstance(given, str):
            return given
        if info.field_name == "until" and re.fullmatch(r"[\dW-]{8,10}", given):
            given += "T23:59:59.999999"
        try:
            moment = datetime.fromisoformat(given)
        except ValueError:
            raise ValueError(say("write a date as 2026-03-31, or a time as 2026-03-31T14:00+02:00")) from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def in_use(self) -> dict[str, str]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Note(Value):
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    author: Label
    created_at: AwareDatetime
    text: NoteText


@dataclass(frozen=True)
class ListedAnswer:
    backend: str
    status: str
    verdict: str | None
    start: str


class Excerpt(NamedTuple):
    before: str
    found: str
    after: str


@dataclass(frozen=True)
class ListedRun:
    """What a list shows of a run, read without unpacking it."""

    id: str
    created_at: datetime
    author: str
    state: str
    verdict: str
    batch_id: str | None
    question: str
    first_image: str | None
    answers: tuple[ListedAnswer, ...]
    causes: tuple[str, ...]
    tags: tuple[str, ...]
    notes: tuple[Note, ...]
    inferred: tuple[str, ...] = ()
    """Causes that it has only by its batch's diagnoses of like cases."""
    batch_name: str = ""
    case_label: Said = ""
    excerpts: tuple[Excerpt, ...] = ()
    """Where a search's words are."""


@dataclass(frozen=True)
class Listing:
    runs: tuple[ListedRun, ...]
    older: int | None
    """Pass as `before` for the next page. None on the last."""
    newer: int | None
    """Pass as `after` for the previous page. None on the first."""
    count: int | None = None
    """How many runs match a filter. Counting ends past MOST_COUNTED."""
    before: int = 0
    """Pass as `before` for this same page, whatever has been stored since."""


class History(Protocol):
    """Each method is limited to the runs that `viewer` may see, and raises NotFoundError for any other."""

    def page(
        self, viewer: Viewer, wanted: RunFilter, before: int | None = None, after: int | None = None
    ) -> Listing: ...

    def choices(self, viewer: Viewer) -> dict[str, dict[str, str]]:
        """For each filter that is picked from a list, the values in the database, with their titles."""

    def count(self, viewer: Viewer, wanted: RunFilter) -> tuple[int, int]:
        """How many runs match, and a `before` that leaves out any stored later."""

    def listed(self, viewer: Viewer, run_id: str) -> ListedRun:
        """With its tags and notes, which are the team's."""

    def tag(self, viewer: Viewer, run_id: str, tag: str, present: bool) -> ListedRun: ...

    def add_note(self, viewer: Viewer, run_id: str, text: str) -> ListedRun: ...

    def delete_note(self, viewer: Viewer, run_id: str, note_id: str) -> ListedRun: ...

    def delete(self, viewer: Viewer, run_id: str) -> None: ...

    def delete_matching(self, viewer: Viewer, wanted: RunFilter, before: int) -> int: ...

    def unsent_bytes(self, viewer: Viewer) -> int:
        """The size of the images that the viewer attached, and that none of their runs holds."""

    def delete_unsent(self, viewer: Viewer) -> None: ...


class LeftOut(Value):
    """A damaged run that an export does not hold."""

    run_id: str
    reason: Said

    def __str__(self) -> str:
        return f"Run {self.run_id} is left out of the export. {self.reason}"


class Exporter(Protocol):
    def __call__(
        self,
        kind: ExportFormat,
        wanted: RunFilter,
        *,
        semicolons: bool,
        on_left_out: Callable[[LeftOut], None],
    ) -> Iterator[bytes]: ...
