"""Every answer of a bisect that has not ended, so that it can go on without starting a version again."""

import shutil
from pathlib import Path

from pydantic import ValidationError

from vlmdiff.errors import StorageError
from vlmdiff.inputs.images import Blobs
from vlmdiff.regression.observations import Observation
from vlmdiff.sentences import say
from vlmdiff.values import STORED, Value


class Notes(Value):
    id: str
    case: int | None = None
    """The case that the steps are judged by, once both ends have answered."""
    observations: tuple[Observation, ...] = ()


class Journal:
    def __init__(self, folder: Path) -> None:
        self._file, self._pixels = folder / "answers.json", folder / "pixels"

    def read(self) -> tuple[Notes, Blobs] | None:
        """None if there is nothing to go on with."""
        try:
            notes = Notes.model_validate_json(self._file.read_bytes())
            return notes, {path.name: path.read_bytes() for path in self._pixels.iterdir()}
        except (OSError, ValidationError):
            return None

    def write(self, notes: Notes, blobs: Blobs) -> None:
        results = (a.result for one in notes.observations for answers in one.rounds for a in answers)
        tiles = {tile.sha256 for result in results if result.pixels for tile in result.pixels.tiles}
        try:
            self._pixels.mkdir(parents=True, exist_ok=True)
            for name in (name for name in tiles if not (self._pixels / name).exists()):
                self._write_whole(self._pixels / name, blobs[name])
            self._write_whole(self._file, notes.model_dump_json(context=STORED).encode())
        except OSError as error:
            raise StorageError(
                say(
                    "Cannot write to {parent}: {strerror}.", parent=self._file.parent, strerror=error.strerror
                )
            ) from None

    def _write_whole(self, path: Path, data: bytes) -> None:
        unfinished = self._file.with_name("unfinished")
        unfinished.write_bytes(data)
        unfinished.replace(path)

    def delete(self) -> None:
        shutil.rmtree(self._file.parent, ignore_errors=True)
