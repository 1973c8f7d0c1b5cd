"""`vlmdiff worker`: one supervised engine, for a vlmdiff on another machine."""

import asyncio
import os
import socket
from pathlib import Path

from backends.defaults import GPU_MODEL, SMALL_MODEL, with_defaults
from backends.launch.gpu.gpus import visible_gpus
from backends.launch.process import Process
from backends.registry import build_pool
from backends.worker_backend import WorkerBackend
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config, load_config
from vlmdiff.errors import EngineError, InputError

TOKEN = "VLMDIFF_WORKER_TOKEN"
SHORTEST_TOKEN = 16


def serve_worker(
    path: Path | None,
    model: str | None,
    name: str | None,
    host: str,
    port: int,
    trust_remote_code: bool = False,
) -> None:
    token = os.environ.get(TOKEN, "").strip()
    if len(token) < SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(
            f"Set {TOKEN} to a secret of at least {SHORTEST_TOKEN} ASCII characters, such as the output of "
            "`openssl rand -hex 24`. The other machine names the same secret in api_key_env."
        )
    backend = _choose(load_config(path).with_flags(model, trust_remote_code), name)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    assert isinstance(backend.endpoint, Process)
    backend.endpoint.listen_at(host, port, token)
    asyncio.run(_serve(backend, backend.endpoint))


def _choose(config: Config, name: str | None) -> WorkerBackend:
    """It is placed alone, since the config's other backends are not started."""
    if not config.backends:
        model = config.model or (GPU_MODEL if visible_gpus() else SMALL_MODEL)
        config = config.replace(model=model, backends={"hf": BackendConfig(engine="transformers")})
    if name is not None and name not in config.backends:
        raise InputError(f"There is no backend named {name!r}. There are: {', '.join(config.backends)}.")
    for candidate in [name] if name else config.backends:
        alone, notice = with_defaults(
            config.replace(backends={candidate: config.backends[candidate]}, reference=None, turns=())
        )
        backend = build_pool(alone).get(candidate).backend
        if isinstance(backend, WorkerBackend) and isinstance(backend.endpoint, Process):
            print(notice, end="\n" * bool(notice), flush=True)
            return backend
    raise InputError(
        "A worker serves a transformers, lmdeploy or script backend that has no url. "
        "For vLLM, run its own server and attach to that."
    )


async def _serve(backend: WorkerBackend, process: Process) -> None:
    """A failure to start ends the command. Once it has worked, it is restarted whenever it stops."""
    first, said = asyncio.create_task(backend.ready()), ""
    try:
        while True:
            await asyncio.sleep(0.5)
            if first.done() and (error := first.exception()):
                raise EngineError(f"{error} Its log is {process.log_file}.")
            ready = f"The worker is ready on {process.host}:{process.port}. Its log is {process.log_file}."
            if (line := ready if process.state == "ready" else process.detail) != said:
                print(said := line, flush=True)
    finally:
        first.cancel()
        await backend.close()
