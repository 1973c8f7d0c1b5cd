"""A Run as rows, and back. These functions work inside the caller's transaction."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from storage.db.database import Database
from storage.schema import runs as tables
from vlmdiff.errors import NotFoundError
from vlmdiff.inputs.images import Blobs
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import edited, say
from vlmdiff.values import STORED

PREVIEW_CHARACTERS = 300
_LONG = 1_000_000
"""Bytes. On logprobs, the fastest compression takes 40% of the time and 5% more room."""


def without_nul(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL. The document keeps the original."""
    return edited(text, lambda words: words.replace("\0", "\ufffd"))


def day_of(timestamp: float) -> int:
    return int(timestamp // 86_400)


def run_columns(run: Run) -> dict[str, object]:
    image = next(run.request.conversation.media(), None)
    return {
        "id": run.id,
        "created_at": run.created_at.timestamp(),
        "day": day_of(run.created_at.timestamp()),
        "author": run.origin.author,
        "state": run.state,
        "verdict": run.verdict,
        "answers_differ": run.answers_differ,
        "batch_id": run.origin.batch_id,
        "case_index": run.origin.case,
        "question": without_nul(run.request.conversation.question[:PREVIEW_CHARACTERS]),
        "first_image": image and image.sha256,
    }


def engine_of(result: Result) -> str | None:
    """An engine that never started reported no name, so the config's is used."""
    return _name(result.engine and result.engine.engine, result.config.get("engine"))


def model_of(result: Result) -> str | None:
    return _name(result.engine and result.engine.model, result.config.get("model"))


def _name(*candidates: object) -> str | None:
    return next((without_nul(name[:500]) for name in candidates if name and isinstance(name, str)), None)


def result_columns(result: Result) -> dict[str, object]:
    return {
        "engine": engine_of(result),
        "model": model_of(result),
        "status": result.status,
        "verdict": result.verdict,
        "answer": without_nul(result.said[:PREVIEW_CHARACTERS]),
    }


def pack_result(result: Result) -> bytes:
    body = result.model_dump_json(context=STORED).encode()
    return zlib.compress(body, 1 if len(body) > _LONG else 3)


def pack(run: Run) -> dict[str, bytes]:
    """The run's documents. Call this before taking the write lock."""
    head = zlib.compress(run.model_dump_json(exclude={"results"}, context=STORED).encode(), 3)
    return {"": head} | {result.backend: pack_result(result) for result in run.results}


def part_rows(run: Run, documents: dict[str, bytes]) -> dict[sa.Table, list[dict[str, object]]]:
    return {
        tables.documents: [{"part": part, "body": body} for part, body in documents.items()],
        tables.results: [
            {"backend": r.backend, "position": i, **result_columns(r)} for i, r in enumerate(run.results)
        ],
        tables.findings: [
            {"position": i, "backend": f.backend, "cause": f.cause, "status": f.status}
            for i, f in enumerate(run.findings)
        ],
    }


def write_parts(
    connection: sa.Connection, seq: int, run: Run, documents: dict[str, bytes], new: bool = False
) -> None:
    """Replace everything but the run's own row and its blobs."""
    for table, values in part_rows(run, documents).items():
        if not new:
            connection.execute(table.delete().where(table.c.run_seq == seq))
        if values:
            connection.execute(table.insert(), [{"run_seq": seq, **row} for row in values])


def read_run(connection: sa.Connection, seq: int) -> Run:
    documents = tables.documents
    rows = connection.execute(sa.select(documents.c.part, documents.c.body).where(documents.c.run_seq == seq))
    parts = {part: zlib.decompress(body) for part, body in rows}
    if not parts:  # on PostgreSQL, another process can delete it between two statements
        raise NotFoundError(say("The run has just been deleted."))
    head = json.loads(parts[""])
    results = [Result.model_validate_json(parts[column["name"]]) for column in head["request"]["columns"]]
    return Run.model_validate(head | {"results": results})


def by_prefix(connection: sa.Connection, ids: sa.Column[str], prefix: str, what: str) -> sa.Row[Any]:
    """The one row whose ID starts with `prefix`."""
    query = sa.select(ids.table).where(ids.between(prefix, prefix.ljust(32, "f"))).limit(2)
    found = connection.execute(query).all() if re.fullmatch(r"[0-9a-f]{4,32}", prefix) else []
    if len(found) != 1:
        raise NotFoundError(
            say(
                "More than one {what} has an ID that starts with {prefix!r}."
                if found
                else "There is no {what} {prefix!r}.",
                what=what,
                prefix=prefix[:40],
            )
        )
    return found[0]


def read_blobs(connection: sa.Connection, names: Iterable[str] | sa.Select[str]) -> dict[str, bytes]:
    query = sa.select(tables.blobs.c.sha256, tables.blobs.c.data).where(tables.blobs.c.sha256.in_(names))
    return {name: bytes(data) for name, data in connection.execute(query)}


def put_blobs(database: Database, connection: sa.Connection, blobs: Blobs) -> None:
    if not blobs:
        return
    names = tables.blobs.c.sha256
    present = set(
        connection.scalars(sa.select(names).where(names.in_(list(blobs))).with_for_update(read=True))
    )
    for name in sorted(blobs.keys() - present):
        row = database.insert(tables.blobs).values(sha256=name, size=len(blobs[name]), data=blobs[name])
        connection.execute(row.on_conflict_do_nothing())


def link_blobs(database: Database, connection: sa.Connection, seq: int, names: Iterable[str]) -> None:
    if links := [{"run_seq": seq, "sha256": name} for name in names]:
        connection.execute(database.insert(tables.run_blobs).on_conflict_do_nothing(), links)
