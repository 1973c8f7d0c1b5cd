"""Starting a batch from an upload."""

import asyncio
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from fastapi import Request

from ui.batch.upload import Upload
from vlmdiff.batches.batch import Batch, Plan
from vlmdiff.batches.cases import ReadingOptions, Source
from vlmdiff.batches.execution.service import Batches
from vlmdiff.batches.probes import probes
from vlmdiff.batches.reading.cases_file import SUFFIXES
from vlmdiff.batches.reading.sources import from_files
from vlmdiff.config.file import home
from vlmdiff.errors import InputError, StorageError
from vlmdiff.inputs.limits import Limits

WAIT_SECONDS = 15
"""How long the request waits for the reading, so that most mistakes show beside the form."""
_ABANDONED_SECONDS = 86_400


async def start_batch(request: Request, batches: Batches, author: str) -> Batch:
    limits = batches.runner.pool.config.limits
    upload = Upload(await asyncio.to_thread(_scratch_folder), limits)

    def clear(_: object = None) -> None:
        asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, upload.folder, True)

    try:
        await upload.receive(request)
        source = _source(upload, limits)
        plan = Plan.parse(
            _given(upload, "representatives") | {"backends": upload.values("backend")}, "The form"
        )
        batch = await batches.create(_given(upload, "name").get("name", source.name), plan, author)
    except BaseException:
        clear()
        raise
    reading = batches.begin(batch, source)
    reading.add_done_callback(clear)
    await asyncio.wait([reading], timeout=WAIT_SECONDS)
    if reading.done() and (error := reading.exception()):
        await batches.delete(batch.id)
        raise error
    return batch


def _given(upload: Upload, *names: str) -> dict[str, str]:
    return {name: value for name in names for value in upload.values(name)}


def _source(upload: Upload, limits: Limits) -> Source:
    options = ReadingOptions.parse(_given(upload, *ReadingOptions.model_fields), "The form")
    if upload.values("builtin"):
        return probes(options, limits)
    if not upload.files:
        raise InputError("Choose a cases file with its images, a zip, or some images.")
    named = (file.name for kinds in (SUFFIXES, (".zip",)) for file in upload.files if file.suffix in kinds)
    folder, inside, _ = upload.files[0].name.partition("/")
    name = next(named, folder if inside or len(upload.files) == 1 else f"{len(upload.files):,} files")
    return from_files(name, upload.files, options, limits)


def _scratch_folder() -> Path:
    """Not the system's temporary folder, which is often in memory."""
    root = home() / "batch-uploads"
    try:
        root.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=root))
    except OSError as error:
        raise StorageError(f"The upload could not be stored: {error.strerror}.") from None


def clear_forsaken_uploads() -> None:
    """Delete uploads that a crash left behind. Recent ones stay, as another process may be reading them."""
    for folder in (home() / "batch-uploads").glob("*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
