"""Where a batch's cases come from: a path on the command line, or the files of an upload."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from vlmdiff.batches.cases import BadRow, LoadedCase, ReadingOptions, Source
from vlmdiff.batches.reading.cases_file import SUFFIXES, CasesFile, is_about_something_else
from vlmdiff.batches.reading.files.bundle import Bundle, File
from vlmdiff.batches.reading.files.disk import Folder
from vlmdiff.batches.reading.files.paths import natural_order
from vlmdiff.batches.reading.files.stems import Stems
from vlmdiff.batches.reading.formats.pdf import page_count
from vlmdiff.batches.reading.layout.cells import IMAGE_SUFFIXES
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import printable
from vlmdiff.sentences import say

_CAPTIONS = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
"""Hugging Face's imagefolder."""


def from_path(path: Path, options: ReadingOptions, limits: Limits, images: Path | None = None) -> Source:
    """Image paths are relative to `images`, or else to the cases file."""
    name = printable(path.resolve().name)
    if path.is_dir():
        files = (file for file in _walk(path) if file.suffix != ".zip")
        if options.prompt is not None:  # It is then a folder of images, perhaps with their captions.
            files = (f for f in files if f.suffix not in SUFFIXES or posixpath.basename(f.name) in _CAPTIONS)
        return from_files(name, files, options, limits)
    file = File.on_disk(path.name, path)
    if not path.is_file():
        raise InputError(say("{path} is a pipe or a device. Save the cases to a file first.", path=path))
    if file.suffix in (".zip", *IMAGE_SUFFIXES):
        return from_files(name, [file], options, limits)
    notes: list[str] = []
    columns: dict[str, str] = {}
    folder = Folder(images or path.absolute().parent, limits)
    reader = CasesFile(folder.read, options, limits, Stems(folder.paths))
    return Source(name, reader.entries(file, notes, columns), notes, columns)


def _walk(root: Path) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise InputError(say("Cannot read {name}: {strerror}.", name=error.filename, strerror=error.strerror))

    for folder, inner, names in os.walk(root, onerror=refuse):
        inner[:] = [name for name in inner if not name.startswith(".")]
        for path in (Path(folder, name) for name in names):
            if path.is_file():
                yield File.on_disk(path.relative_to(root).as_posix(), path)


def from_files(name: str, files: Iterable[File], options: ReadingOptions, limits: Limits) -> Source:
    """One cases file with its images, or images alone. Nothing but `files` is ever opened."""
    notes: list[str] = []
    columns: dict[str, str] = {}

    def entries() -> Iterator[LoadedCase | BadRow]:
        with Bundle(limits) as bundle:
            for file in files:
                bundle.add(file)
            if cases := _cases_file(bundle.files):
                find_image = partial(bundle.read, posixpath.dirname(cases.name))
                stems = Stems(lambda: (file.name for file in bundle.files))
                yield from CasesFile(find_image, options, limits, stems).entries(cases, notes, columns)
            else:
                yield from _one_case_each(bundle, options, notes)

    return Source(name, entries(), notes, columns)


def _cases_file(files: list[File]) -> File | None:
    found = [file for file in files if file.suffix in SUFFIXES]
    if len(files) > 1:
        found = [file for file in found if not is_about_something_else(file)]
    found = [file for file in found if not file.packed] or found
    if len(found) > 1:
        names = ", ".join(sorted(file.name for file in found)[:5])
        raise InputError(
            say(
                "There are {found} files that could hold the cases ({names}). Give only one.",
                found=len(found),
                names=names,
            )
        )
    if not found and len(texts := [file for file in files if file.suffix == ".txt" and not file.packed]) == 1:
        with texts[0].open() as stream:  # Excel saves UTF-16 tables as .txt, but so are read-me files
            line = stream.readline(1000)
        return texts[0] if b"\t" in line or b"{" in line else None
    return found[0] if found else None


def _one_case_each(
    bundle: Bundle, options: ReadingOptions, notes: list[str]
) -> Iterator[LoadedCase | BadRow]:
    images = [file for file in bundle.files if file.suffix in IMAGE_SUFFIXES]
    if not images:
        raise InputError(say("There is no cases file (JSONL, JSON, CSV, XLSX or Parquet) and no image."))
    if options.prompt is None:
        raise InputError(say("There are images but no cases file. Give a prompt to ask of each image."))
    if others := [file.name for file in bundle.files if file.suffix not in IMAGE_SUFFIXES]:
        notes.append(
            say(
                "Files that are not images were left out: {others}, such as {example!r}.",
                others=len(others),
                example=others[0],
            )
        )
    for file in sorted(images, key=lambda file: natural_order(file.name)):
        if file.suffix == ".pdf":
            yield from _page_cases(bundle, file, options)
        else:
            yield _image_case(bundle, file, options)


def _page_cases(bundle: Bundle, file: File, options: ReadingOptions) -> Iterator[LoadedCase | BadRow]:
    try:
        data = bundle.image(file)
        count = page_count(data, file.name)
    except InputError as error:
        yield BadRow(file.name, str(error))
        return
    reader = CasesFile(lambda _: data, options, bundle.limits)
    for page in (f"{file.name}#page={number}" for number in range(1, count + 1)):
        yield reader.case(page, {"images": [f"./{page}"]})


def _image_case(bundle: Bundle, file: File, options: ReadingOptions) -> LoadedCase | BadRow:
    reader = CasesFile(lambda _: bundle.image(file), options, bundle.limits)
    return reader.case(file.name, {"images": [f"./{file.name}"]})
