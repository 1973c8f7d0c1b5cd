"""The page: a conversation editor, and one event that streams a run into it."""

from collections.abc import AsyncIterator
from typing import Any
from weakref import WeakValueDictionary

import gradio as gr
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from ui.compare.draft_routes import draft_routes
from ui.compare.drafts import Uploads
from ui.compare.run_routes import run_routes, starting_routes, visible_run
from ui.identity import viewer_of
from ui.page import INTERNAL, Page, handler, view
from ui.rendering import render
from ui.run.answers import frames
from vlmdiff.examples.catalog import EXAMPLES
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.samples import MOST_SAMPLES
from vlmdiff.runs.runner import Runner


class _Tab:
    event: gr.EventData


def compare_page(runner: Runner, notice: str) -> Page:
    uploads, routes = Uploads(runner.store, runner.pool.config.limits), APIRouter()
    for router in (draft_routes(runner, uploads), starting_routes(runner, uploads), run_routes(runner)):
        routes.include_router(router)

    @routes.get("/compare/layout", response_class=HTMLResponse)
    async def layout(request: Request) -> str:
        viewer = viewer_of(request, "compare")
        return render(
            "compare/layout.html",
            viewer=viewer,
            notice=notice,
            examples=EXAMPLES,
            defaults=Decoding(),
            most_samples=MOST_SAMPLES,
        )

    watching: WeakValueDictionary[str | None, _Tab] = WeakValueDictionary()

    @handler
    async def watch(event: gr.EventData, request: gr.Request) -> AsyncIterator[dict[str, Any]]:
        """The event's data is `{"run": ID}`."""
        run = await visible_run(runner, viewer_of(request, "compare"), str(getattr(event, "run", "")))
        tab = watching.setdefault(request.session_hash, _Tab())
        tab.event = event
        async for frame in frames(runner.watch(run.id)):
            if tab.event is not event:  # the tab has moved on to another run
                return
            yield frame

    def build(_: gr.Blocks) -> None:
        page = view(None, "compare/page.js", html_template='<div class="vd"></div>', elem_id="compare")
        page.submit(watch, outputs=page, api_name="watch_run", trigger_mode="multiple", **INTERNAL)

    return Page("Compare", "", "compare", build, routes)
