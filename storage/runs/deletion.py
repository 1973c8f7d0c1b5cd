"""Deleting runs, and the images that nothing else uses."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import sqlalchemy as sa

from storage.db.database import Database
from storage.runs.usage import unsent_by
from storage.schema.runs import blobs, run_blobs, runs, uploads

_AT_ONCE = 100
"""Rows per transaction: few enough that runs in flight never wait long for the write lock."""
_T = TypeVar("_T")


def delete_runs(database: Database, seqs: Iterable[int]) -> int:
    """Delete runs with their notes, tags and votes. Returns how many there were."""
    deleted = 0
    for chunk in _chunks(seqs):
        with _erasing(database) as connection:
            selected = runs.c.seq.in_(chunk)
            # A run in flight gains no more images once it is locked.
            connection.execute(sa.select(runs.c.seq).where(selected).order_by(runs.c.seq).with_for_update())
            used = connection.execute(
                sa.select(runs.c.author, run_blobs.c.sha256).join(run_blobs).where(selected).distinct()
            ).all()
            deleted += connection.execute(runs.delete().where(selected)).rowcount
            for author, name in used:  # or the upload that the run began with would keep its image
                connection.execute(uploads.delete().filter_by(author=author, sha256=name))
            delete_unused_blobs(connection, {name for _, name in used})
    return deleted


def delete_stale_uploads(database: Database, older_than_seconds: float) -> int:
    """Forget the images of old drafts. Returns how many images nothing else used."""
    return _delete_uploads(database, uploads.c.created_at < time.time() - older_than_seconds)


def delete_unsent_uploads(database: Database, author: str) -> int:
    return _delete_uploads(database, unsent_by(author))


def _delete_uploads(database: Database, which: sa.ColumnElement[bool]) -> int:
    names = database.scalars(sa.select(uploads.c.sha256).where(which).distinct())
    deleted = 0
    for chunk in _chunks(names):
        with _erasing(database) as connection:
            connection.execute(uploads.delete().where(which, uploads.c.sha256.in_(chunk)))
            deleted += delete_unused_blobs(connection, chunk)
    return deleted


def delete_unused_blobs(connection: sa.Connection, names: Collection[str]) -> int:
    """Of `names`, delete those that no row of any table refers to. Returns how many."""
    if not names:
        return 0
    unused = [~sa.exists().where(column == blobs.c.sha256) for column in _references(connection)]
    deleted = 0
    for chunk in _chunks(sorted(names)):
        named = blobs.c.sha256.in_(chunk)
        # Wait for writers about to use one of these, so that the next statement sees their rows.
        connection.execute(sa.select(blobs.c.sha256).where(named).order_by(blobs.c.sha256).with_for_update())
        deleted += connection.execute(blobs.delete().where(named, *unused)).rowcount
    return deleted


def _references(connection: sa.Connection) -> list[sa.ColumnClause[str]]:
    """The columns that refer to blobs. The database lists them, as some tables may not be imported."""
    return [
        sa.table(table, sa.column(key["constrained_columns"][0])).c[0]
        for (_, table), keys in sa.inspect(connection).get_multi_foreign_keys().items()
        for key in keys
        if key["referred_table"] == blobs.name
    ]


@contextmanager
def _erasing(database: Database) -> Iterator[sa.Connection]:
    with database.write() as connection:
        if database.file:  # or the bytes would stay in the file's free pages
            connection.exec_driver_sql("PRAGMA secure_delete = ON")
        yield connection


def _chunks(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, _AT_ONCE)):
        yield chunk
