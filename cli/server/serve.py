"""Running the web app."""

import ctypes
import gc
import platform
import signal
import socket
import sys
from functools import partial
from importlib.util import find_spec

import uvicorn

from backends.launch.control import EngineSharing, restart
from cli.garbage import collected_seldom
from cli.server import hosting, zero_gpu
from cli.server.upkeep import upkeep
from cli.wiring import Core, build_runner, open_store
from storage.accounts import AccountStore
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from storage.runs.usage import StoredUsage
from storage.search.history import SqlHistory
from storage.transfer.exporting import export
from ui.access.authentication import Authenticator
from ui.access.middleware import AccessMiddleware
from ui.app import Services, build_app
from vlmdiff.batches.execution.service import Batches
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def application(core: Core) -> AccessMiddleware:
    database = core.store.database
    services = Services(
        config=core.config,
        notice=core.notice,
        runner=core.runner,
        batches=Batches(core.runner, SqlBatchStore(core.store), SqlBatchQueries(database)),
        history=SqlHistory(database),
        export=partial(export, database),
        queues=SqlQueues(database),
        desk=SqlDesk(database),
        accounts=AccountStore(database),
        usage=StoredUsage(database),
        check_database=database.check,
        restart=restart,
        upkeep=partial(upkeep, core),
        share_engines=EngineSharing(core.runner.pool).running,
    )
    return build_app(services)


class _Server(uvicorn.Server):
    announcement = ""

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        gc.freeze()  # Otherwise each full collection walks every imported module, and stalls all streams.
        sys.setswitchinterval(0.001)  # A thread that holds the database's lock waits this long at each call.
        print(self.announcement, flush=True)


def _announcement(url: str, auth: Authenticator) -> str:
    if auth.owner is None:
        return f"vlmdiff is at {url} (access: {auth.config.mode})"
    hosting.keep_output_private()
    return f"vlmdiff is at {url}\nAnyone but you needs its token: {url}/?token={auth.owner.token}"


def _return_large_blocks() -> None:
    """glibc raises its threshold for mmap to the largest block that was freed, and from then on keeps
    the memory of a page-sized image in each thread's own heap. Setting the threshold stops that."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2**22)  # else it stays at 128 kB


def serve(config: Config, notice: str, host: str, listener: socket.socket) -> None:
    _return_large_blocks()
    if find_spec("matplotlib") is None:  # Gradio would search the disk for it twice in every frame.
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
    notices = hosting.notices(config)
    for line in filter(None, [*notices, hosting.network_disk_warning(config)]):
        print(line, file=sys.stderr, flush=True)
    # uvicorn stops gracefully and then raises the signal again, which must still let the store close.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with listener, open_store(config) as store:
        if config.access.mode == "accounts" and not AccountStore(store.database).all():
            print("There is no account yet. Make one: vlmdiff users add NAME --role admin", file=sys.stderr)
        on_zero_gpu = hosting.on_zero_gpu()
        runner = Runner(zero_gpu.start_pool(config), store) if on_zero_gpu else build_runner(config, store)
        core = Core(config, " ".join([*notices, notice]).strip(), store, runner)
        app = application(core)
        options = uvicorn.Config(
            app,
            lifespan="on",
            log_level="warning",
            proxy_headers=False,  # ui/access/network.py reads them, and says why.
            server_header=False,
            timeout_graceful_shutdown=2,
            timeout_keep_alive=75,
            ws="none",
        )
        server = _Server(options)
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        server.announcement = _announcement(f"http://{address}{config.access.root_path}", app.auth)
        with collected_seldom(megabytes=60, objects=20_000):
            server.run([listener])
