"""Routes that start a run, act on one, or show its evidence."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from ui.compare.draft_routes import read_draft
from ui.compare.drafts import Uploads, draft_of
from ui.identity import allowance_of, viewer_of
from ui.report.documents import html_report, markdown_report
from ui.report.scripts import reproduction_script
from ui.run.panels import PANELS, render_block, render_panel
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.examples.catalog import example_request
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.reruns import with_fix, without_fixes
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import Request as RunRequest
from vlmdiff.schema.run import Origin, Run
from vlmdiff.schema.run_json import run_json


async def visible_run(runner: Runner, viewer: Viewer, run_id: str) -> Run:
    """Somebody else's run and a missing one are refused in the same words."""
    missing = NotFoundError(f"There is no run {run_id[:40]!r}. It may have been deleted.")
    try:
        run = await runner.get(run_id)
    except NotFoundError:
        raise missing from None
    if run.id != run_id or not viewer.sees_runs_by(run.origin.author):
        raise missing
    return run


def _origin(viewer: Viewer, parent: Run | None, planted: bool) -> Origin:
    if parent is None:
        return Origin(author=viewer.name)
    return Origin(author=viewer.name, parent_id=parent.id, example=parent.origin.example if planted else None)


def starting_routes(runner: Runner, uploads: Uploads) -> APIRouter:
    """Each answers with the new run's ID, once the run is stored."""
    router = APIRouter()

    @router.post("/runs")
    async def start(request: Request) -> dict[str, str]:
        viewer, draft = viewer_of(request, "compare"), await read_draft(request)
        try:
            parent = await visible_run(runner, viewer, draft.parent_id) if draft.parent_id else None
        except NotFoundError:  # The parent was deleted, but the draft can still run.
            parent = None
        conversation, blobs = await asyncio.to_thread(uploads.resolve, viewer, draft.messages)
        asked = draft.request(conversation, runner.pool, parent)
        origin = _origin(viewer, parent, any(column.planted for column in asked.columns))
        return {"id": (await runner.start(asked, blobs, origin, notes=draft.notes)).id}

    async def rerun(request: Request, run_id: str, changed: Callable[[Run], RunRequest]) -> dict[str, str]:
        viewer = viewer_of(request, "compare")
        run = await visible_run(runner, viewer, run_id)
        blobs = await asyncio.to_thread(runner.store.packed_blobs, run.blob_names())
        return {"id": (await runner.start(changed(run), blobs, _origin(viewer, run, True))).id}

    @router.post("/runs/{run_id}/fix/{index}")
    async def fix(request: Request, run_id: str, index: int) -> dict[str, str]:
        return await rerun(request, run_id, partial(with_fix, index=index))

    @router.post("/runs/{run_id}/unfix")
    async def unfix(request: Request, run_id: str, column: str = "") -> dict[str, str]:
        return await rerun(request, run_id, partial(without_fixes, name=column))

    @router.post("/compare/examples/{index}")
    async def example(request: Request, index: int) -> dict[str, str]:
        viewer = viewer_of(request, "compare")
        title, asked, blobs = await asyncio.to_thread(example_request, index, runner.pool)
        origin, diagnosis = Origin(author=viewer.name, example=title), allowance_of(request).diagnosis
        return {"id": (await runner.start(asked, blobs, origin, "full", admissions=[diagnosis])).id}

    return router


def run_routes(runner: Runner) -> APIRouter:
    router = APIRouter(prefix="/runs/{run_id}")

    async def find(request: Request, run_id: str) -> Run:
        return await visible_run(runner, viewer_of(request, "compare"), run_id)

    async def images(run: Run) -> Blobs:
        return await asyncio.to_thread(runner.store.packed_blobs, run.blob_names())

    @router.get("")
    async def as_json(request: Request, run_id: str) -> Response:
        body = await asyncio.to_thread(run_json, await find(request, run_id))
        return Response(body, media_type="application/json")

    @router.get("/draft")
    async def draft(request: Request, run_id: str) -> dict[str, Any]:
        return draft_of(await find(request, run_id))

    @router.post("/stop")
    async def stop(request: Request, run_id: str) -> None:
        await runner.cancel((await find(request, run_id)).id)

    @router.post("/diagnose")
    async def diagnose(request: Request, run_id: str) -> None:
        run = await find(request, run_id)
        await runner.diagnose(run.id, [partial(allowance_of(request).diagnosis, of_stored_run=True)])

    @router.post("/reduce")
    async def reduce(request: Request, run_id: str, backend: str | None = None) -> None:
        viewer, allowance = viewer_of(request, "compare"), allowance_of(request)
        run, admit = await find(request, run_id), partial(allowance.diagnosis, of_stored_run=True)
        await runner.reduce(run.id, backend, viewer.name, [admit], room=allowance.upload)

    @router.get("/evidence/{panel}", response_class=HTMLResponse)
    async def evidence(
        request: Request, run_id: str, panel: str, column: str | None = None, start: int = 0, stop: int = 0
    ) -> str:
        run = await find(request, run_id)
        if panel not in PANELS:
            raise NotFoundError(f"The panels are: {', '.join(PANELS)}.")
        if column is not None:
            return await asyncio.to_thread(render_block, panel, run, column, start, stop)
        blobs = await images(run) if PANELS[panel].needs_images else {}
        return await asyncio.to_thread(render_panel, panel, run, blobs)

    @router.get("/report")
    async def report(
        request: Request, run_id: str, form: Literal["html", "markdown"] = "html", private: bool = False
    ) -> Response:
        run = await find(request, run_id)
        name = f"vlmdiff-{run.id}{'-private' * private}"
        if form == "markdown":
            return _download(await asyncio.to_thread(markdown_report, run, private), f"{name}.md")
        return _download(
            await asyncio.to_thread(html_report, run, await images(run), private), f"{name}.html"
        )

    @router.get("/script")
    async def script(request: Request, run_id: str, column: str) -> Response:
        run = await find(request, run_id)
        text = await asyncio.to_thread(reproduction_script, run, column, await images(run))
        return _download(text, f"reproduce_{run.id}.py")

    return router


def _download(text: str, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text, media_type="application/octet-stream", headers=headers)
