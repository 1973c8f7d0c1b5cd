"""Keeping launched engines loaded from one call to the next, whichever servers they are compared with."""

import asyncio
import os
from dataclasses import replace

from backends.config_keys import check_keys
from backends.defaults import with_defaults
from backends.launch import sharing
from backends.launch.gpu.gpus import VISIBLE
from backends.registry import ENGINES, build_pool
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runtime.backend import Backend
from vlmdiff.runtime.pool import BackendPool


class KeptEngines:
    def __init__(self) -> None:
        self._pool: BackendPool | None = None
        self._identity: object = None
        self.remarks = ""

    async def pool_for(self, given: Config) -> BackendPool:
        """Closing it leaves the launched engines running."""
        check_keys(given)
        identity = _identity(given)
        if self._pool is None or identity != self._identity:
            await self.close()  # first, so that their memory is free when the new ones are placed
            placed, self.remarks = await asyncio.to_thread(with_defaults, given)
            self._pool, self._identity = build_pool(_only(placed, attached=False)), identity
        return _JoinedPool(given, self._pool)

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()


def _only(config: Config, attached: bool) -> Config:
    backends = {name: backend for name, backend in config.backends.items() if bool(backend.url) == attached}
    return config.replace(backends=backends, turns=() if attached else config.turns)


def _identity(config: Config) -> object:
    """It changes with a model's files, as after more training."""
    launched = {name: config.backend(name) for name in _only(config, attached=False).backends}
    engines = [(sharing.identity(n, b), b.model_dump(exclude={"overrides"})) for n, b in launched.items()]
    return engines, config.turns, os.environ.get(VISIBLE)


class _JoinedPool(BackendPool):
    """Servers are attached anew, since another may listen at the same address by now."""

    def __init__(self, given: Config, kept: BackendPool) -> None:
        def attach(name: str, config: BackendConfig, _: object) -> Backend:
            return ENGINES[config.engine](name, config, kept.vocabularies)

        attached = build_pool(_only(given, attached=True), dict.fromkeys(ENGINES, attach))
        super().__init__(
            attached.config, {name: one.backend for name, one in attached.backends.items()}, kept.vocabularies
        )
        for name, one in kept.backends.items():
            overrides = given.backends[name].overrides
            self.backends[name] = replace(one, config=one.config.replace(overrides=overrides))
        self.backends = {name: self.backends[name] for name in given.backends}
        self.config = given.replace(turns=kept.config.turns)
