"""Finding an image by an ID, which is its file's name without the ending."""

import posixpath
import re
from collections.abc import Callable, Iterable
from functools import cached_property

from vlmdiff.batches.reading.files.paths import folded
from vlmdiff.batches.reading.layout.cells import names_media
from vlmdiff.errors import InputError
from vlmdiff.sentences import say


class Stems:
    def __init__(self, paths: Callable[[], Iterable[str]] = tuple) -> None:
        """`paths` lists the files, and is called only if an ID is looked up."""
        self._paths = paths

    @cached_property
    def _files(self) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for path in filter(names_media, self._paths()):
            stem = folded(posixpath.splitext(posixpath.basename(path))[0])
            files.setdefault(stem, []).append(path)
            if number := re.search(r"(?:^|[_-])0*(\d+)$", stem):  # COCO_val2014_000000000139.jpg is 139
                files.setdefault(f"#{number[1]}", []).append(path)
        return files

    def has(self, cell: object) -> bool:
        return type(cell) in (str, int) and folded(str(cell).strip()) in self._files

    def find(self, written: str) -> str | None:
        *folders, stem = folded(written.strip()).replace("\\", "/").removesuffix(".0").split("/")
        found = self._files.get(stem) or self._files.get(f"#{stem.lstrip('0') or 0}", [])
        found = [path for path in found if posixpath.dirname(folded(path)).endswith("/".join(folders))]
        if len(found) > 1:
            raise InputError(
                say(
                    "The image {name!r} could be {one!r} or {found!r}.",
                    name=written[:200],
                    one=found[0],
                    found=found[1],
                )
            )
        return found[0] if found else None
