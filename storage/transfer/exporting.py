"""Stored runs as a stream of bytes, in each export format."""

import json
from collections.abc import Iterator
from dataclasses import replace

import sqlalchemy as sa

from storage.db.database import Database
from storage.schema import review as review_tables
from storage.schema.runs import runs
from storage.transfer.csv_export import csv_chunks
from storage.transfer.records import Record, read_records
from vlmdiff.inputs.conversation import Message, TextPart
from vlmdiff.inputs.images import data_url
from vlmdiff.inputs.openai_format import write_beside_content
from vlmdiff.review.pairs import preference_pairs
from vlmdiff.runs.history import ExportFormat, RunFilter

_VOTED = sa.exists().where(
    review_tables.items.c.run_seq == runs.c.seq,
    review_tables.tasks.c.item_id == review_tables.items.c.id,
    review_tables.tasks.c.state == "voted",
)
_DECIDED = sa.exists().where(
    review_tables.items.c.run_seq == runs.c.seq, review_tables.items.c.decision.is_not(None)
)


def export(
    database: Database,
    kind: ExportFormat,
    wanted: RunFilter,
    *,
    semicolons: bool = False,
    images: bool = True,
) -> Iterator[bytes]:
    """Oldest run first. `semicolons` is for CSV, and `images` for JSONL."""
    if kind == "csv":
        return csv_chunks(_of_queue(read_records(database, wanted, images=False), wanted.queue), semicolons)
    if kind == "pairs":
        voted = _of_queue(read_records(database, wanted, _VOTED | _DECIDED, images=True), wanted.queue)
        return (line for record in voted for line in _pair_lines(record))
    return (record.line() for record in read_records(database, wanted, images=images))


def _of_queue(records: Iterator[Record], queue_id: str | None) -> Iterator[Record]:
    """Without the votes and decisions of any other queue."""
    for record in records:
        reviews = tuple(one for one in record.annotations.reviews if queue_id in (None, one.queue.id))
        yield replace(record, annotations=record.annotations.replace(reviews=reviews))


def _pair_lines(record: Record) -> Iterator[bytes]:
    """TRL's conversational preference format with an explicit prompt, as its vision datasets have it."""
    for pair in preference_pairs(record.run, record.annotations.votes, record.annotations.decisions):
        fields = {
            "prompt": [_message(message) for message in pair.prompt.messages],
            "chosen": [_message(Message(role="assistant", content=pair.chosen))],
            "rejected": [_message(Message(role="assistant", content=pair.rejected))],
            "images": [data_url(image, record.blobs) for image in pair.prompt.images()],
            "run_id": record.run.id,
        }
        if videos := [data_url(video, record.blobs) for video in pair.prompt.videos()]:
            fields["videos"] = videos
        if tools := record.run.request.decoding.tools:
            fields["tools"] = list(tools)
        yield json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def _message(message: Message) -> dict[str, object]:
    """Always a list of parts: a dataset's column cannot be a string in one row and a list in the next."""
    parts = [
        {"type": "text", "text": p.text} if isinstance(p, TextPart) else {"type": p.type}
        for p in message.parts
    ]
    return {"role": message.role, "content": parts, **write_beside_content(message)}
