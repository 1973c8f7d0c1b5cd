"""Runs that the database has not taken yet, kept as files so that neither a lock nor a restart loses them."""

import hashlib
import logging
import os
from pathlib import Path

import msgspec

from vlmdiff.config.file import Config, home
from vlmdiff.errors import NotFoundError, StorageError
from vlmdiff.inputs.images import Blobs
from vlmdiff.redaction import without_url_passwords
from vlmdiff.runs.store import Store
from vlmdiff.schema.run import Run
from vlmdiff.values import STORED

log = logging.getLogger(__name__)


class _Entry(msgspec.Struct):
    run: str
    blobs: dict[str, bytes]


class Backlog:
    """Its methods block: call them off the event loop."""

    def __init__(self, config: Config, store: Store) -> None:
        """Configs that share a home can name different databases, so each database has a folder."""
        url = config.database_url.get_secret_value() if config.database_url else ""
        name = hashlib.sha256(without_url_passwords(url).encode()).hexdigest()[:12] if url else "sqlite"
        self.folder, self._store = home() / f"unlogged-{name}", store

    def add(self, run: Run, blobs: Blobs) -> None:
        """Raises OSError."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = self.folder / f"{run.created_at:%Y%m%dT%H%M%S%f}-{run.id}.draft"
        try:
            with draft.open("wb") as file:
                file.write(msgspec.msgpack.encode(_Entry(run.model_dump_json(context=STORED), dict(blobs))))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(draft.with_suffix(".run"))
        finally:
            draft.unlink(missing_ok=True)

    def files(self) -> list[Path]:
        """The oldest first."""
        return sorted(self.folder.glob("*.run"))

    def store(self, file: Path) -> Run | None:
        """Move one run to the database, and return it if it was new there. Raises StorageError."""
        try:
            entry = msgspec.msgpack.decode(file.read_bytes(), type=_Entry)
            run = Run.model_validate_json(entry.run)
            is_new = self._create(run, entry.blobs)
        except StorageError:
            raise
        except FileNotFoundError:  # Another process has taken it.
            return None
        except Exception:
            kept = file.replace(file.with_suffix(".damaged"))
            log.exception("%s cannot be logged, and is left there.", kept)
            return None
        file.unlink(missing_ok=True)
        return run if is_new else None

    def _create(self, run: Run, blobs: Blobs) -> bool:
        """It may be there already: a write that was given up on can still succeed."""
        try:
            self._store.get(run.id)
        except NotFoundError:
            self._store.create(run, blobs)
            return True
        return False
