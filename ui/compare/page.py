"""The page: a chat with several engines at once."""

import gradio as gr
from fastapi import APIRouter

from ui.compare.events import Events
from ui.compare.layout import Layout
from ui.compare.run_routes import run_routes
from ui.compare.uploads import Uploads, upload_routes
from ui.page import Page
from ui.rendering import compile_now
from vlmdiff.inputs.limits import Limits
from vlmdiff.runs.runner import Runner


def compare_page(runner: Runner, notice: str) -> Page:
    limits, backends = runner.pool.config.limits, list(runner.pool.backends)
    uploads, routes = Uploads(runner.store, limits), APIRouter()
    for router in (upload_routes(uploads), run_routes(runner)):
        routes.include_router(router)

    def build(blocks: gr.Blocks) -> None:
        compile_now("compare/messages.html", "compare/verdict.html", "run/answer.html", "run/verdict.html")
        columns = max(Limits().columns, min(limits.columns, len(backends) + 1))
        Events(runner, uploads, notice, Layout(backends, columns)).attach(blocks)

    return Page("Compare", "", "compare", build, routes)
