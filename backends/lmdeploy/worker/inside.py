"""Recording inside LMDeploy's PyTorch engine, which has its model in this process when it uses one GPU."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ...workers.idle import pauses
from ...workers.server import Channel, Json
from .hooks import private

_LAST_STEP = 0.3
"""Seconds. The engine runs a step ahead, so one may follow a request's end."""


class Inside:
    def __init__(self, pipe: Any) -> None:
        self._engine = private(pipe, "async_engine.engine")
        self._alone, self._counting = threading.Lock(), threading.Lock()
        self._running, self._idle_since = 0, 0.0

    @property
    def runner(self) -> Any:
        """None on TurboMind, and with several GPUs."""
        return private(self._engine, "executor.model_agent.patched_model")

    def loaded(self, facts: Json) -> Json:
        from ...workers.loaded import describe_loaded

        policy = private(self._engine, "cache_config.quant_policy")
        facts = facts | {"KV cache": policy and f"quant_policy {int(policy)}"}
        return describe_loaded(
            self.runner.get_model(), private(self._engine, "model_config.hf_config"), facts
        )

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._alone, self._counting:
            self._running += 1
        try:
            yield
        finally:
            with self._counting:
                self._running, self._idle_since = self._running - 1, time.monotonic()

    @contextmanager
    def recording(self, channel: Channel) -> Iterator[None]:
        """It waits for a moment with no other request, and those that come meanwhile wait for it."""
        for pause in pauses():
            with self._alone:
                if not self._running:
                    time.sleep(max(0, self._idle_since + _LAST_STEP - time.monotonic()))
                    with self._eager_and_recorded(channel):
                        yield
                    return
            channel.check()
            time.sleep(pause)

    @contextmanager
    def _eager_and_recorded(self, channel: Channel) -> Iterator[None]:
        from ...workers.recorder import recording, set_meanwhile

        runner = self.runner
        graphs = [(runner, "enable_graph", lambda **_: False), (runner, "_piecewise_graph_manager", None)]
        with ExitStack() as restore:
            made_eager = not private(runner, "backend_config.eager_mode") and set_meanwhile(restore, graphs)
            with recording(runner.get_model(), channel, made_eager):
                yield
