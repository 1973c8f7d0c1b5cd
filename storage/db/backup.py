"""A consistent copy of the database, taken while others go on writing."""

import os
import secrets
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from storage.db.database import BUSY_SECONDS, Database
from vlmdiff.errors import InputError, StorageError


def backup_name(database: Database, label: str = "runs") -> str:
    return f"{label}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.{'db' if database.file else 'dump'}"


def back_up(database: Database, target: Path) -> None:
    """`target` appears whole or not at all, and only its owner can read it."""
    if target.exists():
        raise InputError(f"{target} already exists. Name a new file, or a folder.")
    if database.file and not database.file.exists():
        raise InputError(f"There is no database at {database.file}. Is VLMDIFF_HOME the server's?")
    partial = target.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600)
        try:
            (_copy_sqlite if database.file else _dump_postgres)(database, partial)
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"Cannot back up to {target}: {getattr(error, 'strerror', None) or error}."
        ) from None


def _copy_sqlite(database: Database, target: Path) -> None:
    with (
        closing(sqlite3.connect(str(database.file), timeout=BUSY_SECONDS)) as source,
        closing(sqlite3.connect(target)) as copy,
    ):
        source.execute("BEGIN")  # one snapshot; and a lock fails here, where `backup` would wait for ever
        source.execute("SELECT count(*) FROM sqlite_master").fetchall()
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # so that the copy is one file


def _dump_postgres(database: Database, target: Path) -> None:
    if not (program := shutil.which("pg_dump")):
        raise StorageError("A backup of PostgreSQL needs pg_dump. Install the PostgreSQL client programs.")
    url = database.engine.url
    password = url.password or url.query.get("password")  # not on the command line, which anyone can read
    bare = url.difference_update_query(["password"])._replace(drivername="postgresql", password=None)
    done = subprocess.run(
        [program, "--format=custom", "--no-password", f"--file={target}", f"--dbname={bare}"],
        env=os.environ | ({"PGPASSWORD": str(password)} if password else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise StorageError(f"pg_dump failed: {' '.join(done.stderr.split())[:400]}")
