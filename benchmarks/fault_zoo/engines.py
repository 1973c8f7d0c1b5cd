"""The real engines of the zoo, each started when it is first needed."""

import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from backends.registry import ENGINES
from backends.vocabulary import ModelFiles
from tests.engines.support import configs, servers
from tests.support.paths import CACHE, SMOLVLM
from tests.support.toy import toy_folder
from vlmdiff.config.backend import BackendConfig
from vlmdiff.runtime.backend import Backend

ONE_TILE = {"do_image_splitting": False}


class Engines(AsyncExitStack):
    """Of one model. A name is an engine and its variants, such as `hf bfloat16 eager` or `hf 4-bit`."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.model = SMOLVLM if model == "SmolVLM" else str(toy_folder())
        self.files = ModelFiles()
        self._processor = ONE_TILE if model == "SmolVLM" else {}
        self._started: dict[str, Backend] = {}
        self._servers: dict[str, BackendConfig] = {}

    async def get(self, name: str, request_fields: dict[str, Any] | None = None) -> Backend:
        """`request_fields` are sent to vLLM with each request, as a misconfigured client would."""
        key = f"{name} {request_fields}"
        if key not in self._started:
            config = self._config(name)
            config = config.replace(options=request_fields) if request_fields else config
            backend = self._started[key] = ENGINES[config.engine](name.replace(" ", "-"), config, self.files)
            self.push_async_callback(backend.close)
            await backend.ready()
        return self._started[key]

    def _config(self, name: str) -> BackendConfig:
        engine, *variants = name.split()
        dtype = next((v for v in variants if "float" in v), "float32")
        if engine == "lmdeploy":
            return configs.lmdeploy(self.model)
        if engine == "vllm":
            if name not in self._servers:
                server = self.enter_context(servers.vllm_server(self.model, "--dtype", dtype))
                self._servers[name] = server.replace(dtype=dtype, processor=self._processor)
            return self._servers[name]
        spoiled = next((v for v in variants if v not in (dtype, "eager")), None)
        model = self._spoiled(spoiled) if spoiled else self.model
        attention = "eager" if "eager" in variants else None
        return configs.transformers(model, dtype=dtype, attention=attention, processor=self._processor)

    def _spoiled(self, kind: str) -> Path:
        folder = CACHE / f"{Path(self.model).name}-{kind}"
        if not (folder / "tokenizer.json").exists():
            script = Path(__file__).with_name("spoiled_weights.py")
            subprocess.run([sys.executable, "-P", script, self.model, kind, folder], check=True)
        return folder
