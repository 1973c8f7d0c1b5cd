"""Stored runs as a stream of bytes, in each export format."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import sqlalchemy as sa
from pydantic import ValidationError

from storage.db.database import Database
from storage.schema import review as review_tables
from storage.schema.runs import runs
from storage.search.inferred import inferred_by_backend
from storage.search.matching import every_match
from storage.transfer.batches import read_bad_rows
from storage.transfer.csv_export import csv_header, csv_rows
from storage.transfer.records import Record, read_record
from vlmdiff.errors import StorageError
from vlmdiff.inputs.conversation import Message, TextPart
from vlmdiff.inputs.images import data_url
from vlmdiff.inputs.openai_format import write_beside_content
from vlmdiff.mistakes import explain
from vlmdiff.review.pairs import preference_pairs
from vlmdiff.runs.history import ExportFormat, LeftOut, RunFilter
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say

log = logging.getLogger(__name__)

_VOTED = sa.exists().where(
    review_tables.items.c.run_seq == runs.c.seq,
    review_tables.tasks.c.item_id == review_tables.items.c.id,
    review_tables.tasks.c.state == "voted",
)
_DECIDED = sa.exists().where(
    review_tables.items.c.run_seq == runs.c.seq, review_tables.items.c.decision.is_not(None)
)


def _log_left_out(run: LeftOut) -> None:
    log.warning("%s", run)


def export(
    database: Database,
    kind: ExportFormat,
    wanted: RunFilter,
    *,
    semicolons: bool = False,
    images: bool = True,
    on_left_out: Callable[[LeftOut], None] = _log_left_out,
) -> Iterator[bytes]:
    """Oldest run first. `semicolons` is for CSV, and `images` for JSONL. A damaged run is left out.

    Runs are read one at a time, so that memory does not grow with the export and a slow reader holds no lock.
    """

    def files_of(run: Run) -> set[str]:
        if kind == "pairs":
            return {part.sha256 for part in run.request.conversation.media()}
        return run.blob_names() if kind == "jsonl" and images else set()

    begun: set[str] = set()

    def chunks_of(connection: sa.Connection, seq: int, record: Record) -> list[bytes]:
        record = _of_queue(record, wanted.queue)
        if kind == "csv":
            return [csv_rows(record, inferred_by_backend(connection, seq), semicolons)]
        if kind == "pairs":
            return list(_pair_lines(record))
        if (carried := record.in_batch) and carried.batch.id not in begun:
            begun.add(carried.batch.id)
            record = replace(
                record, in_batch=carried.replace(bad_rows=read_bad_rows(connection, carried.batch.id))
            )
        return [record.line()]

    if kind == "csv":
        yield csv_header(semicolons)
    for seq in every_match(database, wanted, *([_VOTED | _DECIDED] if kind == "pairs" else [])):
        try:
            with database.read() as connection:
                record = read_record(connection, seq, files_of)
                chunks = chunks_of(connection, seq, record) if record else []
        except Exception as error:  # damage can show as an exception of any type
            # If the database itself has failed, so does this query, and that ends the export.
            if run_id := database.scalar(sa.select(runs.c.id).where(runs.c.seq == seq)):
                on_left_out(LeftOut(run_id=run_id, reason=_reason(error)))
            continue
        yield from chunks


def _reason(error: Exception) -> str:
    if isinstance(error, StorageError):
        return str(error)
    if isinstance(error, ValidationError):
        return say("Its record is damaged: {why}.", why=explain(error.errors()))
    return say("Its record is damaged, and cannot be read.")


def _of_queue(record: Record, queue_id: str | None) -> Record:
    """Without the votes and decisions of any other queue."""
    reviews = tuple(one for one in record.annotations.reviews if queue_id in (None, one.queue.id))
    return replace(record, annotations=record.annotations.replace(reviews=reviews))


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
