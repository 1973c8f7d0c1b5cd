"""Running the web app."""

import asyncio
import gc
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import uvicorn
from fastapi import FastAPI

from cli.feature import Core
from cli.features import backends, batches, compare, history, review
from cli.server import hosting
from cli.server.upkeep import upkeep
from cli.wiring import build_runner, open_store
from storage.accounts import AccountStore
from storage.runs.usage import StoredUsage
from ui.access.account_routes import AccountPages
from ui.access.gatekeeper import Gatekeeper
from ui.access.gradio_guard import guard_gradio
from ui.access.people import People
from ui.api import with_api
from ui.app import build_app
from ui.monitoring import monitoring_routes
from vlmdiff.auth.quotas import Quotas
from vlmdiff.config.file import Config

FEATURES = (compare, batches, history, review, backends)


def application(core: Core) -> Gatekeeper:
    features = [module.feature(core) for module in FEATURES]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with upkeep(core), core.runner, AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(core.runner.pool.start()).cancel)
            for feature in features:
                await stack.enter_async_context(feature.running())
            yield

    config, database = core.config, core.store.database
    people = People(config.access, AccountStore(database))
    quotas = Quotas(config.access.visitors, StoredUsage(database))
    core.runner.admissions.append(quotas.admit)

    first, *others = (page for feature in features for page in feature.pages)
    pages = [with_api(first, core.runner), *others]
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.include_router(AccountPages(people, config.retention).routes)
    app.include_router(monitoring_routes(core.runner, database.check))
    guard_gradio(build_app(pages, app), pages)
    return Gatekeeper(app, people, quotas, pages)


class _Server(uvicorn.Server):
    announcement = ""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # or each full collection walks every imported module, while all streams wait
        print(self.announcement, flush=True)


def serve(config: Config, notice: str, host: str, listener: socket.socket) -> None:
    notices = hosting.notices(config)
    for line in filter(None, [*notices, hosting.network_disk_warning(config)]):
        print(line, file=sys.stderr, flush=True)
    # uvicorn stops gracefully and then raises the signal again, which must still let the store close.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with listener, open_store(config) as store:
        if config.access.mode == "accounts" and not AccountStore(store.database).all():
            print("There is no account yet. Make one: vlmdiff users add NAME --role admin", file=sys.stderr)
        core = Core(config, " ".join([*notices, notice]).strip(), store, build_runner(config, store))
        options = uvicorn.Config(
            application(core),
            lifespan="on",
            log_level="warning",
            proxy_headers=False,  # access control decides whom to believe
            server_header=False,
            timeout_graceful_shutdown=2,
            timeout_keep_alive=75,
            ws="none",
        )
        server = _Server(options)
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        access = "" if config.access.mode == "local" else f" (access: {config.access.mode})"
        server.announcement = f"vlmdiff is at http://{address}{config.access.root_path}{access}"
        server.run([listener])
