"""Where an upload waits to be read. Not the system's temporary folder, which is often in memory."""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from vlmdiff.config.file import home
from vlmdiff.errors import StorageError
from vlmdiff.sentences import say

_LOCK = ".lock"
_UNLOCKED_SECONDS = 3600
"""A folder with no lock yet may be one that another process has just made."""


class Scratch:
    """A folder that is locked while its process lives."""

    def __init__(self) -> None:
        root = home() / "batch-uploads"
        try:
            root.mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(dir=root))
            self._lock = FileLock(self.folder / _LOCK, thread_local=False)
            self._lock.acquire()
        except OSError as error:
            raise StorageError(
                say("The upload could not be stored: {strerror}.", strerror=error.strerror)
            ) from None

    def clear(self) -> None:
        self._lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def clear_forsaken_uploads() -> None:
    """Delete those that a crash left behind."""
    for folder in (home() / "batch-uploads").glob("*"):
        with suppress(OSError):  # a lock that is held raises one too
            if (folder / _LOCK).exists() or time.time() - folder.stat().st_mtime > _UNLOCKED_SECONDS:
                with FileLock(folder / _LOCK, timeout=0):
                    pass
                shutil.rmtree(folder)
