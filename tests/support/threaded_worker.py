"""The real transformers worker, served from a thread of this process, which saves importing torch again."""

import os
from contextlib import asynccontextmanager

from backends.transformers.backend import TransformersBackend
from backends.transformers.worker.engine import load
from backends.workers.server import listen
from vlmdiff.config.backend import BackendConfig

TOKEN = os.environ.setdefault("VLMDIFF_THREADED_WORKER", "threaded")


@asynccontextmanager
async def threaded_worker(folder, vocabularies=None, **settings):
    config = BackendConfig(engine="transformers", model=str(folder), device="cpu", **settings)
    server = listen("127.0.0.1", 0, TOKEN)
    url = f"http://127.0.0.1:{server.server_port}"
    backend = TransformersBackend(
        "hf", config.replace(url=url, api_key_env="VLMDIFF_THREADED_WORKER"), vocabularies
    )
    try:
        backend.engine = server.engine = load(config.model_dump(mode="json"), lambda _: None)
        await backend.ready()
        yield backend
    finally:
        await backend.close()
        server.shutdown()
        server.server_close()
