"""A closed set of named files: an upload, an archive or a folder. No path can lead out of it."""

import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from vlmdiff.batches.reading.files.archives import named_members, open_archive
from vlmdiff.batches.reading.files.paths import MissingImageError, folded, path_parts
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import printable
from vlmdiff.sentences import say


class File(NamedTuple):
    name: str
    """A relative path with forward slashes."""
    size: int
    opener: Callable[[], IO[bytes]]
    packed: bool = False

    @classmethod
    def on_disk(cls, name: str, path: Path) -> "File":
        try:
            return cls(printable(name), path.stat().st_size, lambda: path.open("rb"))
        except OSError as error:
            raise InputError(
                say("Cannot read {path}: {strerror}.", path=path, strerror=error.strerror)
            ) from None

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as stream:
                yield stream
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            reason = getattr(error, "strerror", None) or say("it is cut short or damaged")
            raise InputError(say("Cannot read {name}: {reason}.", name=self.name, reason=reason)) from None


def is_system_file(name: str) -> bool:
    """Hidden, thumbnail and lock files, which operating systems and Office leave in folders."""
    steps = name.split("/")
    return any(s.startswith((".", "~$")) or s in ("__MACOSX", "Thumbs.db", "desktop.ini") for s in steps)


class Bundle(ExitStack):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits
        self.files: list[File] = []
        self._by_name: dict[str, list[File]] = {}
        self._unpacked = 0
        self._shortened: dict[str, str] = {}

    def add(self, file: File) -> None:
        """A zip is replaced by what it holds."""
        file = file._replace(name="/".join(s for s in file.name.replace("\\", "/").split("/") if s != "."))
        if is_system_file(file.name):
            return
        if file.suffix == ".zip" and not file.packed:
            self._add_archive(file)
        else:
            self.files.append(file)
            self._by_name.setdefault(folded(posixpath.basename(file.name)), []).append(file)

    def _add_archive(self, file: File) -> None:
        archive = open_archive(self.enter_context(file.open()), file.name, self.limits)
        for name, member in named_members(archive):
            self._unpacked += member.file_size
            name = posixpath.join(posixpath.dirname(file.name), printable(name))
            self.add(File(name, member.file_size, partial(archive.open, member), packed=True))
        self.limits.enforce("archive_megabytes", self._unpacked / 1e6, say("Unpacked, the upload"), "MB")
        self.limits.enforce("upload_files", len(self.files), say("Unpacked, the upload"), say("files"))

    def image(self, file: File) -> bytes:
        self.limits.enforce("image_megabytes", file.size / 1e6, file.name, "MB")
        with file.open() as stream:
            return stream.read(file.size)

    def read(self, folder: str, written: str) -> bytes:
        """The image that a cases file in `folder` means by `written`."""
        steps = path_parts(written)
        same_name = self._by_name.get(folded(steps[-1]), []) if steps else []
        wanted = posixpath.normpath("/".join((folder or ".", *steps)))
        found = (
            [file for file in same_name if file.name == wanted]
            or [file for file in same_name if folded(file.name) == folded(wanted)]
            or self._by_ending(same_name, folder, "/".join(steps))
        )
        if not found:
            raise MissingImageError(
                say("The image {written!r} is not among the files given.", written=written[:200])
            )
        if len(found) > 1:
            raise InputError(
                say(
                    "{written!r} could be {name!r} or {other!r}.",
                    written=written[:200],
                    name=found[0].name,
                    other=found[1].name,
                )
            )
        return self.image(found[0])

    def _by_ending(self, same_name: list[File], folder: str, path: str) -> list[File]:
        """Browsers drop folders and archives add them, so either path may be the end of the other."""
        path = "/" + folded(path)
        if longer := [file for file in same_name if f"/{folded(file.name)}".endswith(path)]:
            return longer
        ends = [(f"/{folded(file.name.removeprefix(folder + '/'))}", file) for file in same_name]
        longest = max((end for end, _ in ends if path.endswith(end)), key=len, default=None)
        if longest and (earlier := self._shortened.setdefault(longest, path)) != path:
            raise InputError(
                say(
                    "{path!r} and {earlier!r} would both be the file {longest!r}. Send the images in a zip, "
                    "which keeps their folders.",
                    path=path[1:200],
                    earlier=earlier[1:200],
                    longest=longest[1:],
                )
            )
        return [file for end, file in ends if end == longest]
