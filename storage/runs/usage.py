"""How much the database holds: images and compressed runs, without its own overhead."""

import time

import sqlalchemy as sa

from storage.db.database import Database
from storage.schema.runs import blobs, documents, run_blobs, runs, uploads

TOTAL_KEPT_SECONDS = 30
_IMAGES = sa.select(sa.func.coalesce(sa.func.sum(blobs.c.size), 0))
_DOCUMENTS = sa.select(sa.func.coalesce(sa.func.sum(sa.func.length(documents.c.body)), 0))


def stored_bytes(database: Database) -> int:
    return _sum(database, _IMAGES, _DOCUMENTS)


def unsent_by(author: str) -> sa.ColumnElement[bool]:
    """The author's uploads that none of their runs holds."""
    sent = sa.exists().where(
        run_blobs.c.sha256 == uploads.c.sha256, run_blobs.c.run_seq == runs.c.seq, runs.c.author == author
    )
    return (uploads.c.author == author) & ~sent


def unsent_bytes(database: Database, author: str) -> int:
    unsent = sa.select(uploads.c.sha256).where(unsent_by(author))
    return _sum(database, _IMAGES.where(blobs.c.sha256.in_(unsent)))


def _sum(database: Database, *queries: sa.Select[int]) -> int:
    return sum(int(database.scalar(query) or 0) for query in queries)


class StoredUsage:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._total, self._expires = 0, 0.0

    def bytes_of(self, author: str) -> int:
        own_runs = sa.select(runs.c.seq).where(runs.c.author == author)
        held = sa.union(
            sa.select(uploads.c.sha256).where(uploads.c.author == author),
            sa.select(run_blobs.c.sha256).where(run_blobs.c.run_seq.in_(own_runs)),
        )
        images = _IMAGES.where(blobs.c.sha256.in_(held))
        return _sum(self._database, images, _DOCUMENTS.where(documents.c.run_seq.in_(own_runs)))

    def total_bytes(self) -> int:
        """The sum reads every row, so it is cached."""
        if time.monotonic() >= self._expires:
            self._total = stored_bytes(self._database)
            self._expires = time.monotonic() + TOTAL_KEPT_SECONDS
        return self._total

    def runs_in_flight(self, author: str) -> int:
        in_flight = sa.select(sa.func.count()).where(runs.c.owner > "", runs.c.author == author)
        return _sum(self._database, in_flight)
