"""How much the log holds: images and compressed runs, without the database's own overhead."""

import time

import sqlalchemy as sa

from storage.db.database import Database
from storage.schema.runs import blobs, documents, run_blobs, runs, uploads

TOTAL_KEPT_SECONDS = 30
_IMAGES = sa.select(sa.func.coalesce(sa.func.sum(blobs.c.size), 0))
_DOCUMENTS = sa.select(sa.func.coalesce(sa.func.sum(sa.func.length(documents.c.body)), 0))


def stored_bytes(database: Database) -> int:
    return _sum(database, _IMAGES, _DOCUMENTS)


def _sum(database: Database, *queries: sa.Executable) -> int:
    with database.read() as connection:
        return sum(int(connection.scalar(query) or 0) for query in queries)


class StoredUsage:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._total, self._expires = 0, 0.0

    def bytes_of(self, author: str) -> int:
        theirs = sa.select(runs.c.seq).where(runs.c.author == author)
        held = sa.union(
            sa.select(uploads.c.sha256).where(uploads.c.author == author),
            sa.select(run_blobs.c.sha256).where(run_blobs.c.run_seq.in_(theirs)),
        )
        images = _IMAGES.where(blobs.c.sha256.in_(held))
        return _sum(self._database, images, _DOCUMENTS.where(documents.c.run_seq.in_(theirs)))

    def total_bytes(self) -> int:
        """It reads every row, so the answer is kept a while."""
        if time.monotonic() >= self._expires:
            self._total = stored_bytes(self._database)
            self._expires = time.monotonic() + TOTAL_KEPT_SECONDS
        return self._total

    def runs_in_flight(self, author: str) -> int:
        return _sum(
            self._database, sa.select(sa.func.count()).where(runs.c.owner > "", runs.c.author == author)
        )
