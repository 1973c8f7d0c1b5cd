"""The Store of runs, in SQL."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import sqlalchemy as sa

from storage.db.database import Database
from storage.runs import rows as run_rows
from storage.runs.owners import Owner
from storage.schema import runs as tables
from storage.schema.runs import runs
from vlmdiff.errors import NotFoundError, StorageError
from vlmdiff.inputs.images import Blobs
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say

Indexer = Callable[[sa.Connection, int, Run], None]
"""Keeps derived rows in step with a run, in the transaction that writes it."""

_NEW_RUN = runs.insert().returning(runs.c.seq)
_CHANGED_RUN = runs.update().where(runs.c.seq == sa.bindparam("this"))


class RunStore:
    def __init__(self, database: Database, indexers: Iterable[Indexer] = ()) -> None:
        self.database = database
        self.owner = Owner(database)
        self.indexers = list(indexers)

    def create(self, run: Run, blobs: Blobs) -> None:
        documents = run_rows.pack(run)
        with self.database.write() as connection:
            self.insert(connection, run, documents, blobs)

    def insert(self, connection: sa.Connection, run: Run, documents: dict[str, bytes], blobs: Blobs) -> int:
        """`create`, inside the caller's transaction. Returns the run's `seq`."""
        row = run_rows.run_columns(run) | {"owner": self._owner_of(connection, run)}
        seq: int = connection.execute(_NEW_RUN, row).scalar_one()
        run_rows.write_parts(connection, seq, run, documents, new=True)
        self._write_rest(connection, seq, run, blobs)
        return seq

    def save(self, run: Run, blobs: Blobs) -> None:
        documents = run_rows.pack(run)
        with self.database.write() as connection:
            self._update(connection, self._locked(connection, run.id), run, documents, blobs)

    def _update(
        self, connection: sa.Connection, seq: int, run: Run, documents: dict[str, bytes], blobs: Blobs
    ) -> None:
        columns = run_rows.run_columns(run) | {"owner": self._owner_of(connection, run)}
        connection.execute(_CHANGED_RUN, columns | {"this": seq, "cancel_requested": False})
        run_rows.write_parts(connection, seq, run, documents)
        self._write_rest(connection, seq, run, blobs)

    def _write_rest(self, connection: sa.Connection, seq: int, run: Run, blobs: Blobs) -> None:
        self._store_blobs(connection, seq, {name: blobs[name] for name in run.blob_names() & blobs.keys()})
        for index in self.indexers:
            index(connection, seq, run)

    def _store_blobs(self, connection: sa.Connection, seq: int, blobs: Blobs) -> None:
        run_rows.put_blobs(self.database, connection, blobs)
        run_rows.link_blobs(self.database, connection, seq, blobs)

    def _owner_of(self, connection: sa.Connection, run: Run) -> str | None:
        if run.state in ("done", "interrupted"):
            return None
        self.owner.beat(connection)
        return self.owner.id

    def save_result(self, run_id: str, result: Result, blobs: Blobs) -> None:
        body, results, documents = run_rows.pack_result(result), tables.results, tables.documents
        with self.database.write() as connection:
            seq = self._locked(connection, run_id)
            row = results.update().where(results.c.run_seq == seq, results.c.backend == result.backend)
            if result.status == "running":  # a late checkpoint must not overwrite the final result
                row = row.where(results.c.status == "running")
            if connection.execute(row.values(**run_rows.result_columns(result))).rowcount:
                part = documents.update().where(
                    documents.c.run_seq == seq, documents.c.part == result.backend
                )
                connection.execute(part.values(body=body))
                self._store_blobs(connection, seq, blobs)

    def detach(self, connection: sa.Connection, seq: int) -> None:
        """Take a run out of its batch, inside the caller's transaction."""
        run = run_rows.read_run(connection, seq)
        run = run.replace(origin=run.origin.replace(batch_id=None, case=None, batch_name="", case_label=""))
        self._update(connection, seq, run, run_rows.pack(run), {})

    def claim(self, run_id: str) -> bool:
        with self.database.write() as connection:
            seq = self._locked(connection, run_id)
            if connection.scalar(sa.select(runs.c.owner).where(runs.c.seq == seq)) is not None:
                return False
            run = run_rows.read_run(connection, seq).replace(state="diagnosing")
            self._update(connection, seq, run, run_rows.pack(run), {})
            return True

    def get(self, run_id: str) -> Run:
        with self.database.read() as connection:
            return run_rows.read_run(connection, self.seq_of(connection, run_id))

    @staticmethod
    def seq_of(connection: sa.Connection, run_id: str) -> int:
        return int(run_rows.by_prefix(connection, runs.c.id, run_id, say("run")).seq)

    @staticmethod
    def _locked(connection: sa.Connection, run_id: str) -> int:
        seq = connection.scalar(sa.select(runs.c.seq).where(runs.c.id == run_id).with_for_update())
        if seq is None:
            raise NotFoundError(say("There is no run {id!r}.", id=run_id[:40]))
        return int(seq)

    def blobs(self, names: Iterable[str]) -> dict[str, bytes]:
        wanted = set(names)
        with self.database.read() as connection:
            found = run_rows.read_blobs(connection, wanted)
        if wanted - found.keys():
            raise NotFoundError(say("An image is no longer stored. Add it again."))
        return found

    def add_upload(self, author: str, blobs: Blobs) -> None:
        with self.database.write() as connection:
            run_rows.put_blobs(self.database, connection, blobs)
            for name in blobs:
                now = {"created_at": time.time()}
                row = self.database.insert(tables.uploads).values(author=author, sha256=name, **now)
                connection.execute(row.on_conflict_do_update(index_elements=["author", "sha256"], set_=now))

    def holds_blob(self, author: str, name: str) -> bool:
        uploads, links = tables.uploads, tables.run_blobs
        uploaded = sa.exists().where(uploads.c.author == author, uploads.c.sha256 == name)
        used = sa.exists().where(
            links.c.sha256 == name, links.c.run_seq == runs.c.seq, runs.c.author == author
        )
        return bool(self.database.scalar(sa.select(uploaded | used)))

    def request_cancel(self, run_id: str) -> None:
        in_flight = runs.update().where(runs.c.id == run_id, runs.c.owner.is_not(None))
        self.database.execute(in_flight.values(cancel_requested=True))

    def heartbeat(self) -> list[str]:
        with self.database.write() as connection:
            self.owner.beat(connection)
            self.owner.remove_dead(connection)
            # `> ""` and not IS NOT NULL, so that the index is used.
            abandoned = (runs.c.owner > "") & runs.c.owner.not_in(sa.select(tables.owners.c.id))
            for seq in connection.scalars(sa.select(runs.c.seq).where(abandoned).with_for_update()).all():
                run = run_rows.read_run(connection, seq).interrupted()
                self._update(connection, seq, run, run_rows.pack(run), {})
            mine = sa.select(runs.c.id).where(runs.c.owner == self.owner.id, runs.c.cancel_requested)
            return list(connection.scalars(mine))

    def close(self) -> None:
        with suppress(StorageError), self.database.write() as connection:
            self.owner.leave(connection)
        self.database.close()
