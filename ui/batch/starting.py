"""Starting a batch from an upload, and showing first how it would be read."""

import asyncio
import base64

from fastapi import Request

from ui.batch.scratch import Scratch
from ui.batch.upload import Upload
from ui.batch.views import render_batch
from vlmdiff.batches.batch import Batch, Plan
from vlmdiff.batches.cases import Case, MissingImage, ReadingOptions, Source
from vlmdiff.batches.execution.service import Batches
from vlmdiff.batches.probes import probes
from vlmdiff.batches.reading.cases_file import SUFFIXES
from vlmdiff.batches.reading.preview import census_of, preview_of
from vlmdiff.batches.reading.sources import from_files
from vlmdiff.batches.scoring import Question
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import preview
from vlmdiff.sentences import say

WAIT_SECONDS = 15
"""How long the request waits for the reading, so that most mistakes show beside the form."""


async def start_batch(request: Request, batches: Batches, author: str) -> Batch:
    limits = batches.runner.pool.config.limits
    scratch = await asyncio.to_thread(Scratch)
    upload = Upload(scratch.folder, limits)

    def clear(_: object = None) -> None:
        asyncio.get_running_loop().run_in_executor(None, scratch.clear)

    try:
        await upload.receive(request)
        source = _source(upload, limits)
        plan = Plan.parse(
            _given(upload, "representatives")
            | {"backends": upload.values("backend"), "stream": bool(_given(upload, "stream", "builtin"))},
            say("The form"),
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


async def preview_batch(request: Request, limits: Limits) -> str:
    def thumbnail(data: bytes) -> str:
        return f"data:image/webp;base64,{base64.b64encode(preview(data, 160)).decode()}"

    def drawn(upload: Upload) -> str:
        entries, notes, source = preview_of(_source(upload, limits))
        cases, bad_rows = census_of(source, limits)
        return render_batch(
            "preview",
            entries=entries,
            notes=notes,
            columns=source.columns,
            cases=cases,
            missing=[row for row in bad_rows if isinstance(row, MissingImage)],
            bad_rows=[row for row in bad_rows if not isinstance(row, MissingImage)],
            thumbnail=thumbnail,
            question_of=_question_of,
        )

    scratch = await asyncio.to_thread(Scratch)
    try:
        await (upload := Upload(scratch.folder, limits)).receive(request)
        return await asyncio.to_thread(drawn, upload)
    finally:
        await asyncio.to_thread(scratch.clear)


def _question_of(case: Case) -> Question:
    return Question(case.conversation.question, (case.expected or "", *case.also_accepted))


def _given(upload: Upload, *names: str) -> dict[str, str]:
    return {name: value for name in names for value in upload.values(name)}


def _source(upload: Upload, limits: Limits) -> Source:
    fields = _given(upload, *ReadingOptions.model_fields)
    options = ReadingOptions.parse({**fields, "map": upload.values("map")}, say("The form"))
    if upload.values("builtin"):
        return probes(options, limits)
    if not upload.files:
        raise InputError(say("Choose a cases file with its images, a zip, or some images."))
    named = (file.name for kinds in (SUFFIXES, (".zip",)) for file in upload.files if file.suffix in kinds)
    folder, inside, _ = upload.files[0].name.partition("/")
    name = next(named, folder if inside or len(upload.files) == 1 else f"{len(upload.files):,} files")
    return from_files(name, upload.files, options, limits)
