"""A running server shares its engines with `run`, `check` and `doctor`, so that no GPU holds a second copy.

For each engine it keeps a record that only its own user can read.
"""

import hashlib
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

import vlmdiff
from backends.endpoint import State
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import home
from vlmdiff.values import STORED, Said, Value

_NOT_IN_IDENTITY = {"overrides", "timeout", "start_timeout", "concurrency", "gpus", "memory_share"}


class SharedEngine(Value):
    pid: int
    born: float
    """When the server process started. It is needed because process IDs are reused."""
    port: int
    key: str | None
    state: State
    detail: Said
    log_file: Path
    takes_turns: bool = False

    def is_live(self) -> bool:
        with suppress(psutil.Error):
            server = psutil.Process(self.pid)
            return abs(server.create_time() - self.born) < 2 and server.status() != psutil.STATUS_ZOMBIE
        return False


def identity(name: str, config: BackendConfig) -> str:
    """Equal for engines that would answer alike. New weights or an edited script make another engine."""
    facts = (
        socket.gethostname(),
        vlmdiff.__version__,
        name,
        config.model_dump_json(exclude=_NOT_IN_IDENTITY),
    )
    return hashlib.sha256(repr((facts, config.file_stamps())).encode()).hexdigest()[:24]


def folder() -> Path:
    return home() / "engines"


def publish(engine: str, shared: SharedEngine) -> Path:
    folder().mkdir(parents=True, exist_ok=True)
    handle, scratch = tempfile.mkstemp(dir=folder())  # mode 0600
    with open(handle, "w", encoding="utf-8") as record:
        record.write(shared.model_dump_json(context=STORED))
    return Path(scratch).replace(folder() / f"{engine}-{shared.pid}.json")


def find(engine: str = "*") -> SharedEngine | None:
    """A live server's engine with this identity, unless it has failed."""
    for path in sorted(folder().glob(f"{engine}-*.json")):
        with suppress(OSError, ValueError):
            shared = SharedEngine.model_validate_json(path.read_bytes())
            if not shared.is_live():
                path.unlink()
            elif shared.pid != os.getpid() and shared.state != "failed":
                return shared
    return None
