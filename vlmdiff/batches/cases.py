"""One case of a batch, or the reason why a row gave none."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import Field

from vlmdiff.inputs.conversation import Conversation, Text
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs
from vlmdiff.values import Said, Value, when_used

_IMAGE_NAMES = {"messages": {"__all__": {"content": {"__all__": {"name"}}}}}


class Case(Value):
    label: Said
    """Where it came from: a line, a row, an image's name or a probe's."""
    conversation: Conversation
    decoding: Decoding = Decoding()
    expected: Text | None = None
    also_accepted: tuple[Text, ...] = when_used(())
    columns: dict[str, str] = when_used({})
    """The short cells of its row that are not sent, such as its category."""
    notes: tuple[Said, ...] = ()
    alone: bool = False
    """Sent after every earlier case has ended, and before any later one begins."""
    must_show_faults: bool = when_used(False)

    def key(self) -> str:
        """Pairs this case across batches: a digest of its conversation, without the images' names."""
        document = self.conversation.model_dump_json(exclude=_IMAGE_NAMES)
        return hashlib.sha256(document.encode()).hexdigest()[:32]

    def blob_names(self) -> set[str]:
        return self.conversation.blob_names()


class LoadedCase(NamedTuple):
    case: Case
    blobs: Blobs


class BadRow(NamedTuple):
    label: str
    problem: str


class MissingImage(BadRow):
    __slots__ = ()


class ReadingOptions(Value):
    prompt: Text | None = None
    """For a folder of images, and for rows that have none."""
    system: Text | None = None
    """For cases that have no system message."""
    max_tokens: int | None = Field(default=None, ge=1, lt=2**31)
    temperature: float | None = Field(default=None, ge=0, le=2)
    encoding: str | None = None
    map: tuple[Text, ...] = ()
    """Which column is which, each as ROLE=COLUMN."""
    decoding: dict[str, Any] = {}
    """Checked settings that replace each case's own."""

    def applied_to(self, decoding: Decoding) -> Decoding:
        named = self.model_dump(include={"max_tokens", "temperature"}, exclude_none=True)
        return decoding.replace(**self.decoding | named)


@dataclass(frozen=True)
class Source:
    name: str
    entries: Iterator[LoadedCase | BadRow]
    """Raises InputError when the whole of it is unusable."""
    notes: list[str] = field(default_factory=list)
    """What was assumed or left out. It is complete once `entries` is exhausted."""
    columns: dict[str, str] = field(default_factory=dict)
    """The role that each column of a cases file was given, once the first entry has been read."""
