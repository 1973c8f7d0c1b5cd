"""Reading a JSONL export into the database."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa
from pydantic_core import PydanticSerializationError

from storage.db.database import Database
from storage.review import rows as review_rows
from storage.review.decisions import write_decision
from storage.runs import rows as run_rows
from storage.runs.store import RunStore
from storage.schema import runs as tables
from storage.schema.history import notes, tags
from storage.schema.review import items, queues, tasks
from storage.search.index import index_run
from storage.transfer.batches import join_batch, rebuilt
from storage.transfer.records import Annotations, Record, parse_record
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.errors import InputError
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.review.queues import QueueEntry
from vlmdiff.schema.run import Run

Ending = Literal["added", "merged", "present", "refused"]
"""`merged` is a run that was already here, and gained notes, tags or votes."""


@dataclass(frozen=True)
class Line:
    number: int
    ending: Ending
    problem: str = ""


def import_runs(store: RunStore, source: io.BufferedReader) -> Iterator[Line]:
    """Each line is one transaction: it goes in whole, or not at all. A second import changes nothing."""
    # Windows PowerShell's `>` writes UTF-16.
    text = io.TextIOWrapper(source, json.detect_encoding(source.peek()), errors="surrogateescape")
    try:
        for number, line in enumerate(text, 1):
            line = line.strip().removeprefix("\ufeff")  # files joined with `cat` keep their byte-order marks
            if number == 1 and (line == "{" or line.startswith("[")):
                raise InputError("This is one JSON document. Import reads JSONL, with one run on each line.")
            if line:
                yield _import_line(store, number, line)
    except UnicodeDecodeError:
        raise InputError("The file is cut short, or is not UTF-8 or UTF-16 text.") from None


def _import_line(store: RunStore, number: int, line: str) -> Line:
    try:
        line.encode()
        record = parse_record(load_json(line, "It"))
        try:
            return Line(number, _store(store, record))
        except sa.exc.IntegrityError:  # another import of the same run got there first
            return Line(number, _store(store, record))
    except (UnicodeEncodeError, PydanticSerializationError):
        return Line(number, "refused", "It is not valid UTF-8 text. Save the file as UTF-8.")
    except InputError as error:
        return Line(number, "refused", str(error).replace("(line 1, column", "(column"))


def _store(store: RunStore, record: Record) -> Ending:
    run, runs = record.run, tables.runs
    if run.state in ("running", "diagnosing"):  # nothing here will finish it
        run = run.interrupted()
    documents = run_rows.pack(run)
    with store.database.write() as connection:
        seq = connection.scalar(sa.select(runs.c.seq).where(runs.c.id == run.id).with_for_update())
        new = seq is None
        if seq is None:
            seq = store.insert(connection, run, documents, _all_blobs(connection, run, record.blobs))
        else:
            run = _same_run(run_rows.read_run(connection, seq), run, record.annotations)
        if in_batch := record.in_batch or rebuilt(run):
            join_batch(store.database, connection, seq, run, in_batch)
        gained = _annotate(store.database, connection, seq, record.annotations)
        if gained or (in_batch and not run.origin.batch_name):
            index_run(connection, seq, run)
    return "added" if new else "merged" if gained else "present"


def _same_run(here: Run, given: Run, annotations: Annotations) -> Run:
    """The stored run stays as it is, so what is added must be about the same answers."""
    if here.request != given.request:
        raise InputError(f"A different run with the ID {given.id} is already stored.")
    answers = [[(result.status, result.text) for result in run.results] for run in (here, given)]
    if annotations.reviews and answers[0] != answers[1]:
        raise InputError(f"Run {given.id} is stored with other answers. Delete it, then import again.")
    return here


def _all_blobs(connection: sa.Connection, run: Run, given: Blobs) -> Blobs:
    lacking = run.blob_names() - given.keys()
    found = run_rows.read_blobs(connection, lacking) if lacking else {}
    if missing := lacking - found.keys():
        raise InputError(f"It lacks the image {min(missing)[:12]}. Export it again, with its images.")
    return {**given, **found}


def _annotate(database: Database, connection: sa.Connection, seq: int, annotations: Annotations) -> int:
    gained = sum(_add(database, connection, tags, {"run_seq": seq, "tag": tag}) for tag in annotations.tags)
    for note in annotations.user_notes:
        row = {"created_at": note.created_at.timestamp(), "text": run_rows.without_nul(note.text)}
        gained += _add(database, connection, notes, dict(note) | row | {"run_seq": seq})
    return gained + sum(_review(database, connection, seq, review) for review in annotations.reviews)


def _review(database: Database, connection: sa.Connection, seq: int, review: QueueEntry) -> int:
    gained = _add(database, connection, queues, review_rows.queue_row(review.queue))
    queue = review_rows.read_queue(connection, LOCAL, review.queue.id, lock=True)
    place = sa.select(items.c.id).where(items.c.queue_id == queue.id, items.c.run_seq == seq)
    if connection.scalar(place) is None:
        last = {"position": review_rows.next_position(connection, queue.id), "open": True}
        gained += _add(database, connection, items, {"queue_id": queue.id, "run_seq": seq, **last})
    item_id = connection.execute(place).scalar_one()
    for vote in review.votes:
        earlier = (tasks.c.item_id == item_id) & (tasks.c.reviewer == vote.reviewer)
        connection.execute(tasks.delete().where(earlier, ~review_rows.DECIDED))
        row = review_rows.task_row(queue.id, item_id, vote.reviewer, vote.shown)
        row |= review_rows.ballot_columns(vote, vote.at.timestamp()) | {"revealed": vote.revealed}
        gained += _add(database, connection, tasks, row)
    if review.decision and not connection.scalar(sa.select(items.c.decision).where(items.c.id == item_id)):
        write_decision(connection, queue, item_id, review.decision)
        gained += 1
    review_rows.update_item(connection, queue, item_id)
    return gained


def _add(database: Database, connection: sa.Connection, table: sa.Table, row: dict[str, object]) -> int:
    """Insert the row unless it is there. Returns 1 if it was new."""
    added = database.insert(table).values(row).on_conflict_do_nothing().returning(*table.primary_key)
    return len(connection.execute(added).all())
