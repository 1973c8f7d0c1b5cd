"""Converts the page's draft to a request, and back. A draft names backends and cannot set overrides."""

import threading
from typing import Annotated, Any

from cachetools import LRUCache
from pydantic import Field

from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import InputError, NotFoundError
from vlmdiff.inputs.conversation import Conversation, Message, Part, Text, TextPart
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs, ImagePart
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import MediaPart, read_media
from vlmdiff.inputs.samples import Samples
from vlmdiff.runs.reruns import carried_over
from vlmdiff.runs.store import Store
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.request import PASTED_COLUMN, Column, Request
from vlmdiff.schema.run import Run
from vlmdiff.values import Value, when_used


class Draft(Value):
    messages: tuple[Message, ...]
    decoding: Decoding = Decoding()
    engines: tuple[str, ...] | None = None
    pasted: Text = ""
    parent_id: str | None = None
    notes: tuple[Annotated[Text, Field(max_length=2000)], ...] = Field(default=(), max_length=5)
    samples: Samples = when_used(1)

    def request(self, conversation: Conversation, pool: BackendPool, parent: Run | None) -> Request:
        """A column of the parent run keeps its fixes, and its planted fault."""
        if self.engines == ():
            raise InputError("Pick at least one engine.")
        kept = carried_over(parent, conversation) if parent else {}
        names = pool.backends if self.engines is None else self.engines
        columns = tuple(kept.get(name) or pool.columns([name])[0] for name in names)
        if self.pasted:
            columns += (Column(name=PASTED_COLUMN, pasted=self.pasted),)
        return Request(
            conversation=conversation, decoding=self.decoding, columns=columns, samples=self.samples
        )


def draft_of(run: Run) -> dict[str, Any]:
    columns = run.request.columns
    draft = Draft(
        messages=run.request.conversation.messages,
        decoding=run.request.decoding,
        engines=tuple(column.name for column in columns if column.backend),
        pasted=next((column.pasted for column in columns if column.pasted), ""),
        parent_id=run.id,
        samples=run.request.samples,
    )
    return draft.model_dump(mode="json")


class Uploads:
    """The images that drafts refer to. Its methods block."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._described: LRUCache[str, MediaPart] = LRUCache(2000)
        self._lock = threading.Lock()

    def add(self, viewer: Viewer, data: bytes, name: str) -> MediaPart:
        part, blobs = read_media(data, name, self._limits)
        self._store.add_upload(viewer.name, blobs)
        self._remember(part)
        return part

    def read(self, viewer: Viewer, names: set[str]) -> dict[str, bytes]:
        if not viewer.may("team") and not all(self._store.holds_blob(viewer.name, name) for name in names):
            raise NotFoundError("An image is no longer stored. Add it again.")
        return self._store.packed_blobs(names)

    def resolve(self, viewer: Viewer, messages: tuple[Message, ...]) -> tuple[Conversation, Blobs]:
        """Each image is described from its bytes: the browser's description is not trusted."""
        claimed = Conversation(messages=messages)
        claimed.check(self._limits)
        names = claimed.blob_names()
        blobs = self.read(viewer, names) if names else {}

        def checked(part: Part) -> Part:
            if isinstance(part, TextPart):
                return part
            with self._lock:
                known = self._described.get(part.sha256)
            if known is None:
                known, converted = read_media(blobs[part.sha256], part.name, self._limits)
                blobs.update(converted)
                self._remember(known)
            if isinstance(known, ImagePart) and isinstance(part, ImagePart):
                known = known.replace(detail=part.detail, original=part.original)
            return known.replace(name=part.name[:200])

        described = (
            m if isinstance(m.content, str) else m.replace(content=tuple(map(checked, m.content)))
            for m in messages
        )
        return Conversation(messages=tuple(described)), blobs

    def _remember(self, part: MediaPart) -> None:
        with self._lock:
            self._described[part.sha256] = part
