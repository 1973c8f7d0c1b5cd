"""Connecting to the database, and transactions that fail with a plain message."""

import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from storage.db.machines import hold_for_this_machine
from vlmdiff.errors import DiskFullError, InputError, StorageError
from vlmdiff.sentences import say

BUSY_SECONDS = 10
_T = TypeVar("_T")


class Database:
    def __init__(self, location: Path | str) -> None:
        """`location` is a SQLite file, or a PostgreSQL URL."""
        self.file = location if isinstance(location, Path) else None
        self._held = None
        if self.file:
            try:
                self.file.parent.mkdir(0o700, parents=True, exist_ok=True)
            except OSError as error:
                raise StorageError(
                    say(
                        "Cannot create {parent}: {strerror}.",
                        parent=self.file.parent,
                        strerror=error.strerror,
                    )
                ) from None
            self._held = hold_for_this_machine(self.file)
            url = sa.URL.create("sqlite", database=str(self.file))
            self.engine = sa.create_engine(
                url, connect_args={"timeout": BUSY_SECONDS}, max_overflow=40, hide_parameters=True
            )
            sa.event.listen(self.engine, "do_connect", partial(_keep_private, self.file))
            sa.event.listen(self.engine, "connect", _configure_sqlite)
        else:
            self.engine = sa.create_engine(
                _postgres_url(str(location)), pool_pre_ping=True, max_overflow=15, hide_parameters=True
            )
        # SQLite's own wait for the write lock sleeps and polls; this one wakes at once.
        self._writer = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """On SQLite this holds the write lock from its start. On PostgreSQL, lock the rows you rely on."""
        with (
            self._write_lock() if self.file else nullcontext(),
            self._transaction("BEGIN IMMEDIATE") as connection,
        ):
            yield connection

    def rows(self, query: sa.Executable) -> list[Any]:
        with self.read() as connection:
            return list(connection.execute(query))

    def scalars(self, query: sa.Executable) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def scalar(self, query: sa.Select[_T]) -> _T | None:
        with self.read() as connection:
            return connection.scalar(query)

    def execute(self, statement: sa.Executable) -> int:
        """Run one write in a transaction of its own, and return how many rows it changed."""
        with self.write() as connection:
            return connection.execute(statement).rowcount

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """The wait is limited, or writers queued behind another program would add up their timeouts."""
        if not self._writer.acquire(timeout=2 * BUSY_SECONDS):
            raise StorageError(self.explain("is locked"))
        try:
            yield
        finally:
            self._writer.release()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self.engine.begin() as connection:
                if self.file:
                    connection.exec_driver_sql(begin).close()
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            full = any(
                words in str(error.orig) for words in ("disk is full", "No space left", "disk I/O error")
            )
            raise (DiskFullError if full else StorageError)(self.explain(str(error.orig))) from error
        except sa.exc.TimeoutError:
            raise StorageError(
                say("The database is busy: no connection came free. Retry in a minute.")
            ) from None

    def explain(self, problem: str) -> str:
        where = self.file or say("The database")
        if "disk is full" in problem or "No space left" in problem:
            return say("{where} cannot be written: the disk is full. Free some space.", where=where)
        if "is locked" in problem or "lock timeout" in problem:
            return say("{where} is locked by another program. Close that program, then retry.", where=where)
        if "disk I/O error" in problem:
            return say(
                "{where} cannot be written (disk I/O error). Check that the disk and its quota have room.",
                where=where,
            )
        first_line = problem.partition("\n")[0].rstrip(".")
        return say("{where} cannot be used: {first_line}.", where=where, first_line=first_line)

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    def check(self) -> None:
        self.rows(sa.text("SELECT version_num FROM alembic_version"))

    def use_write_ahead_log(self) -> None:
        """So that readers never wait for a writer. A restored backup comes without it."""
        if self.file:
            with self._transaction("PRAGMA journal_mode = WAL"):
                pass

    def close(self) -> None:
        self.engine.dispose()
        if self._held:
            self._held.close()


def _postgres_url(text: str) -> sa.URL:
    """With no password in it, libpq reads PGPASSWORD or ~/.pgpass."""
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):  # the rest of the password would be shown as the host
        raise InputError(
            say(
                "database_url must look like postgresql://user@host:5432/database. Percent-encode a "
                "password in it, or put the password in PGPASSWORD."
            )
        )
    query = {"connect_timeout": str(BUSY_SECONDS), "client_encoding": "utf8", **url.query}
    return url.set(drivername="postgresql+psycopg", query=query)


def _keep_private(file: Path, *_: object) -> None:
    """SQLite gives its other files the mode of this one. A file that only a group may read stays so."""
    with suppress(OSError):  # it exists, or else SQLite will say why it cannot be made
        file.touch(0o600, exist_ok=False)
    for one in (file, Path(f"{file}-wal"), Path(f"{file}-shm")):
        with suppress(OSError):  # only its owner can change it
            if one.stat().st_mode & stat.S_IROTH:
                one.chmod(0o600)


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # transactions are begun explicitly, DDL included
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = FULL")
