"""The web app: Gradio pages and their routes on one FastAPI application."""

import asyncio
import html
import sys
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import gradio as gr
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles

from ui.access.account_routes import AccountPages
from ui.access.authentication import Authenticator
from ui.access.gradio_guard import guard_gradio
from ui.access.middleware import AccessMiddleware
from ui.access.people_routes import people_routes
from ui.access.refusals import as_json, refuse_malformed, status_of
from ui.api import with_api
from ui.backends.page import backends_page
from ui.backends.selfcheck import selfcheck_routes
from ui.batch.page import batch_page
from ui.batch.scratch import clear_forsaken_uploads
from ui.compare.page import compare_page
from ui.history.page import history_page
from ui.i18n.gradio_page import language_options
from ui.identity import message_for, viewer_of
from ui.monitoring import monitoring_routes
from ui.page import Page, view
from ui.rendering import STATIC, render
from ui.review.page import review_page
from ui.theme import THEME
from ui.traffic.routes import traffic_routes
from vlmdiff.auth.accounts import Accounts
from vlmdiff.auth.quotas import Quotas, Usage
from vlmdiff.batches.execution.service import Batches
from vlmdiff.config.file import Config
from vlmdiff.errors import VlmdiffError
from vlmdiff.review.queues import Assignments, Queues
from vlmdiff.runs.history import Exporter, History
from vlmdiff.runs.runner import Runner
from vlmdiff.runs.traffic import Traffic
from vlmdiff.runtime.backend import Backend


@dataclass(frozen=True)
class Services:
    """All that the app needs from storage and backends, which it may not import."""

    config: Config
    notice: str
    runner: Runner
    batches: Batches
    history: History
    export: Exporter
    queues: Queues
    desk: Assignments
    accounts: Accounts
    usage: Usage
    check_database: Callable[[], None]
    restart: Callable[[Backend], Awaitable[None]]
    upkeep: Callable[[], AbstractAsyncContextManager[object]]
    share_engines: Callable[[], AbstractAsyncContextManager[object]]


def build_app(services: Services) -> AccessMiddleware:
    config, runner, batches = services.config, services.runner, services.batches
    traffic = Traffic(runner)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(clear_forsaken_uploads)
        async with (
            services.upkeep(),
            runner,
            batches,
            traffic,
            services.share_engines(),
            AsyncExitStack() as tasks,
        ):
            for work in (runner.pool.start(), batches.look_after()):
                tasks.callback(asyncio.create_task(work).cancel)
            yield

    accounts = services.accounts if config.access.mode in ("accounts", "public") else None
    pages = [
        with_api(compare_page(runner, services.notice), runner),
        batch_page(batches),
        history_page(services.history, services.export),
        review_page(services.queues, services.desk, runner.store, accounts),
        backends_page(runner.pool, services.notice, services.restart),
    ]
    authenticator = Authenticator(config.access, services.accounts)
    quotas = Quotas(config.access.visitors, services.usage)
    runner.admissions.append(quotas.admit)
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.include_router(AccountPages(authenticator, config.retention).routes)
    if accounts:
        app.include_router(people_routes(accounts))
    app.include_router(selfcheck_routes(runner))
    app.include_router(traffic_routes(traffic))
    app.include_router(monitoring_routes(runner, services.check_database))
    _mount(pages, app)
    guard_gradio(app, pages)
    return AccessMiddleware(app, authenticator, quotas, pages)


def _mount(pages: Sequence[Page], app: FastAPI) -> None:
    app.add_exception_handler(VlmdiffError, _refuse)
    app.add_exception_handler(RequestValidationError, refuse_malformed)
    app.mount("/ui", StaticFiles(directory=STATIC))

    @app.get("/navigation", response_class=HTMLResponse)
    async def navigation(request: Request, at: str = "") -> str:
        viewer = viewer_of(request)
        shown = [page for page in pages if viewer.may(page.permission)]
        return render("navigation.html", pages=shown, at=at, viewer=viewer)

    for page in pages:
        app.include_router(page.routes)
        if page.path:  # a trailing slash would break relative URLs
            app.get(f"/{page.path}/")(_without_slash)
    links = (f"ui/{sheet.relative_to(STATIC).as_posix()}" for sheet in sorted(STATIC.rglob("*.css")))
    warnings.filterwarnings("ignore", "SSR mode is not supported")  # Gradio warns even when SSR is off.
    gr.mount_gradio_app(
        app,
        _blocks(pages),
        "/",
        server_name="127.0.0.1",
        footer_links=["api"],
        run_history=False,
        show_error=False,
        ssr_mode=False,
        enable_monitoring=False,
        pwa=False,
        mcp_server=False,
        theme=THEME,
        head="".join(f'<link rel="stylesheet" href="{html.escape(link)}">' for link in links),
        **language_options(),
    )


def _blocks(pages: Sequence[Page]) -> gr.Blocks:
    blocks = gr.Blocks(title="vlmdiff", analytics_enabled=False, fill_width=True, delete_cache=(600, 3600))
    for page in pages:
        with blocks.route(page.title, page.path) if page.path else blocks:
            view("", "navigation.js", at=page.path)
            page.build(blocks)
    blocks.state_session_capacity = 200  # Each holds a tab's last values, which no event reads.
    blocks.max_threads = 1000  # Gradio runs at most this many events at once, async ones too
    blocks.queue(max_size=sys.maxsize)  # On ZeroGPU the default is 1, which refuses a second person.
    return blocks


async def _without_slash(request: Request) -> Response:
    name = request.url.path.rstrip("/").rpartition("/")[2]
    return RedirectResponse(f"../{name}?{request.url.query}".rstrip("?"))


async def _refuse(request: Request, error: Exception) -> Response:
    return as_json(status_of(error), message_for(request, error))
