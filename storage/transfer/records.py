"""A run with everything kept about it: one line of a JSONL export."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from storage.review import rows as review_rows
from storage.runs import rows as run_rows
from storage.schema import runs as tables
from storage.search import listing
from storage.transfer.batches import InBatch, read_in_batch
from storage.upgrades.ruled_out import ruled_out_as_notes
from vlmdiff.errors import InputError, StorageError
from vlmdiff.inputs.images import Blobs, digest
from vlmdiff.review.decisions import Decision
from vlmdiff.review.queues import QueueEntry
from vlmdiff.review.votes import Vote
from vlmdiff.runs.history import Note, Tag
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say, to_stored
from vlmdiff.values import Said, Value


class Annotations(Value):
    """What people added to a run. The key is `user_notes` because a run has `notes` of vlmdiff's own."""

    tags: tuple[Tag, ...] = ()
    user_notes: tuple[Note, ...] = ()
    reviews: tuple[QueueEntry, ...] = ()

    @property
    def votes(self) -> list[Vote]:
        return [vote for review in self.reviews for vote in review.votes]

    @property
    def decisions(self) -> list[Decision]:
        return [review.decision for review in self.reviews if review.decision]


class _Sentences(Value):
    """The messages of the English in a line, so that pages can translate an imported run."""

    sentences: tuple[Said, ...]


@dataclass(frozen=True)
class Record:
    run: Run
    annotations: Annotations
    blobs: Blobs
    in_batch: InBatch | None = None

    def line(self) -> bytes:
        """ASCII, so that no shell, editor or line splitter can mangle it."""
        blobs = {name: base64.b64encode(data).decode() for name, data in sorted(self.blobs.items())}
        said: dict[str, str] = {}
        fields = self.run.model_dump(mode="json", context={"sentences": said})
        fields |= self.annotations.model_dump(mode="json") | {"blobs": blobs}
        if self.in_batch and not self.in_batch.is_only_rebuilt:
            fields["in_batch"] = self.in_batch.model_dump(mode="json", context={"sentences": said})
        if said:
            fields["sentences"] = [to_stored(said[english]) for english in sorted(said)]
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def read_record(connection: sa.Connection, seq: int, files_of: Callable[[Run], set[str]]) -> Record | None:
    """With the blobs that `files_of` names. Raises StorageError if one is missing or damaged."""
    runs = tables.runs
    present = sa.select(runs.c.seq).where(runs.c.seq == seq).with_for_update(read=True, key_share=True)
    if connection.scalar(present) is None:  # deleted since its page was listed
        return None
    annotations = Annotations(
        tags=listing.tags_of(connection, [seq])[seq],
        user_notes=listing.notes_of(connection, [seq])[seq],
        reviews=review_rows.reviews_of(connection, seq),
    )
    run = run_rows.read_run(connection, seq)
    names = files_of(run)
    blobs = run_rows.read_blobs(connection, names) if names else {}
    for name in sorted(names):
        if name not in blobs:
            raise StorageError(say("Its image {name} is missing.", name=name[:12]))
        if digest(blobs[name]) != name:
            raise StorageError(say("Its image {name} is damaged.", name=name[:12]))
    return Record(run, annotations, blobs, read_in_batch(connection, seq) if run.origin.batch_id else None)


def parse_record(fields: Any) -> Record:
    if not isinstance(fields, dict) or "results" not in fields:
        raise InputError(say("It is not a run from `vlmdiff export --format jsonl`."))
    added = {key: fields.pop(key) for key in Annotations.model_fields if key in fields}
    blobs = _decoded(fields.pop("blobs", {}))
    listed = _Sentences.parse({"sentences": fields.pop("sentences", ())}, "The run").sentences
    said = {"sentences": {sentence: sentence for sentence in listed}}
    carried = fields.pop("in_batch", None)
    in_batch = None if carried is None else InBatch.parse(carried, "The run's batch", said)
    run = Run.parse(ruled_out_as_notes(fields), "The run", said)
    record = Record(run, Annotations.parse(added, "The run"), blobs, in_batch)
    if problem := next(_problems(record), None):
        raise InputError(f"The run {problem}.")
    return record


def _decoded(blobs: Any) -> Blobs:
    try:
        decoded = {name: base64.b64decode(text, validate=True) for name, text in blobs.items()}
    except (AttributeError, TypeError, ValueError, binascii.Error):
        raise InputError(say('Its "blobs" are not base64 by SHA-256.')) from None
    if damaged := next((name for name, data in decoded.items() if digest(data) != name), None):
        raise InputError(
            say("The image {name!r} is damaged: its bytes have another SHA-256.", name=damaged[:12])
        )
    return decoded


def _problems(record: Record) -> Iterator[str]:
    """What the rest of vlmdiff relies on, and the types alone do not promise."""
    run, origin = record.run, record.run.origin
    names = [column.name for column in run.request.columns]
    if not re.fullmatch(r"[0-9a-f]{16,32}", run.id):
        yield "has an ID that is not 16 to 32 hexadecimal digits"
    if run.created_at.tzinfo is None or not 1970 < run.created_at.year < 9999:
        yield "has a created_at without a time zone, or out of range"
    if names != [result.backend for result in run.results] or len(set(names) - {""}) != len(names):
        yield "does not have one result for each of its columns"
    if run.reference not in names or any(finding.backend not in names for finding in run.findings):
        yield "has a reference or a finding that is not one of its columns"
    if any("\0" in name or len(name) > 200 for name in [*names, origin.author]):
        yield "has a column or author whose name is too long, or holds a NUL"
    if not re.fullmatch(r"[\w-]{0,32}", origin.batch_id or "") or not 0 <= (origin.case or 0) < 2**31:
        yield "has a batch ID or case number that is out of range"
    if record.in_batch:
        yield from record.in_batch.problems(run)
    answered = {result.backend for result in run.results if result.status == "ok"}
    if record.annotations.reviews and not answered:
        yield "is in a review queue but has no answer"
    for vote in record.annotations.votes:
        if not all(columns and set(columns) <= answered for columns in vote.shown):
            yield "has a vote on an answer that it does not hold"
    for decision in record.annotations.decisions:
        if not set(decision.best).union(*decision.answers) <= answered:
            yield "has a decision on an answer that it does not hold"
