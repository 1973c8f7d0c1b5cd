"""Images on this machine's disk. Only the command line reads these."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from vlmdiff.batches.reading.files.paths import MissingImageError, folded, is_absolute, path_parts
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say


class Folder:
    def __init__(self, root: Path, limits: Limits) -> None:
        self.root, self.limits = root, limits
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def read(self, written: str) -> bytes:
        """The image at a path that may have been written on another machine."""
        steps = path_parts(written)
        try:
            path = self._locate(written, steps)
            if path is None:
                raise MissingImageError(
                    say(
                        "There is no image {written!r} (looked in {root}).",
                        written=written[:200],
                        root=self.root,
                    )
                )
            self.limits.enforce("image_megabytes", path.stat().st_size / 1e6, path.name, "MB")
            return path.read_bytes()
        except OSError as error:
            raise InputError(
                say("Cannot read {name!r}: {strerror}.", name=written[:200], strerror=error.strerror)
            ) from None

    def paths(self) -> Iterator[str]:
        """The files of the folder, and of those up to two levels inside it."""
        patterns = ("*", "*/*", "*/*/*")
        found = (path for pattern in patterns for path in glob.iglob(pattern, root_dir=self.root))
        return (path.replace(os.sep, "/") for path in islice(found, self.limits.upload_files))

    def _locate(self, written: str, steps: tuple[str, ...]) -> Path | None:
        absolute = is_absolute(written)
        for path in (os.path.expanduser(written), os.path.join("/" * absolute, *steps)):
            if os.path.isfile(self.root / path):
                return self.root / path
        tails = (steps[start:] for start in range(len(steps) if absolute else 1))
        return next(filter(None, map(self._in_any_case, tails)), None)

    def _in_any_case(self, steps: tuple[str, ...]) -> Path | None:
        path = self.root
        for step in steps:
            names = [step] if os.path.exists(path / step) else self._listing(path).get(folded(step), [])
            if len(names) != 1:
                return None
            path /= names[0]
        return path if path.is_file() else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in os.listdir(folder) if folder.is_dir() else ():
                listing.setdefault(folded(name), []).append(name)
        return self._listings[folder]
