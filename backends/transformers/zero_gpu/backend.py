"""The transformers backend, with the model in the app's own process."""

import json
import traceback
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from backends.endpoint import Attached
from backends.failures import known_cause
from backends.transformers.backend import TransformersBackend
from backends.transformers.zero_gpu import device, leases
from backends.worker_backend import read_line
from backends.workers.server import abilities
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.redaction import scrub, secrets_of
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.schema.trace import EngineInfo
from vlmdiff.sentences import say

VISITORS_AT_ONCE = 4
"""Each gets a GPU and a copy of the weights of their own."""
PASS_SECONDS = 5
TOKENS_PER_SECOND = 20
LONGEST_JOB_SECONDS = 100


class ZeroGpuBackend(TransformersBackend):
    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies | None = None) -> None:
        """Loads the model, because ZeroGPU wants every weight in place before `device.start_up`."""
        super().__init__(name, config, vocabularies)
        self.endpoint = Attached(config)  # There is no process to start, only a state to keep.
        self.concurrency = config.concurrency or VISITORS_AT_ONCE
        self._name, self._failure = name, ""
        try:
            engine = device.load_engine(name, self._settings())
            self.info = EngineInfo.model_validate(engine.info)
            self._on_ready(abilities(engine))
        except Exception as error:  # The other columns still work.
            traceback.print_exc()
            self._failure = self._explained(
                say("The model did not load. {kind}: {error}", kind=type(error).__name__, error=error)
            )

    def _explained(self, error: str) -> str:
        said = scrub(error, secrets_of(self.config.env, self.config.options))
        return known_cause(said) or said

    def log(self) -> str:
        return say("This model runs in the app's own process, so it writes to the Space's log.")

    async def _probe(self) -> str | None:
        if self._failure:
            raise EngineError(self._failure)
        return None

    async def _call(self, method: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        tokens = body["decoding"]["max_tokens"] if method == "generate" else 0
        seconds = min(PASS_SECONDS + tokens // TOKENS_PER_SECOND, LONGEST_JOB_SECONDS)
        job = json.dumps({"engine": self._name, "method": method, "job": body}).encode()
        async with aclosing(leases.on_gpu(job, seconds)) as lines:
            async for text in lines:
                line = await read_line(method, text.decode())
                if "error" in line:
                    raise EngineError(self._explained(line["error"]))
                if "done" in line:
                    return
                yield line

    async def close(self) -> None:
        leases.give_back()
        await super().close()
