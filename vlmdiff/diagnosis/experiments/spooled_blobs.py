"""The tiles that experiments make. Each guess about a page's pixels makes megabytes, so they go to disk."""

import tempfile
import threading
import weakref
from collections import ChainMap
from collections.abc import Iterator, Mapping

from vlmdiff.inputs.images import Blobs

_IN_MEMORY = 2_000_000


class SpooledBlobs(Mapping[str, bytes]):
    """The run's own blobs, and those added since. The file has no name, so that a crash leaves nothing."""

    def __init__(self, held: Blobs) -> None:
        self._held = dict(held)
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, blobs: Blobs) -> None:
        with self._lock:
            for name, data in blobs.items():
                if name not in self:
                    self._places[name] = self._file.seek(0, 2), self._file.write(data)

    def beneath(self, blobs: Blobs) -> Blobs:
        """Both together, without reading any."""
        return ChainMap(blobs, self)  # type: ignore[arg-type]  # it is never written to

    def __getitem__(self, name: str) -> bytes:
        if name in self._held:
            return self._held[name]
        start, length = self._places[name]
        with self._lock:
            self._file.seek(start)
            return self._file.read(length)

    def __contains__(self, name: object) -> bool:
        return name in self._held or name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter([*self._held, *self._places])

    def __len__(self) -> int:
        return len(self._held) + len(self._places)
