"""Where an engine listens and whether it is up. launch/process.py has the Endpoint of a launched engine."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal, Protocol

import httpx

from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.runtime.backend import BackendStatus, Capabilities
from vlmdiff.runtime.relay import AppRequest, Relay
from vlmdiff.schema.trace import EngineInfo
from vlmdiff.sentences import joined, say

CHECK_SERVER = say("Check that the server is running and that the url is right.")
State = Literal["stopped", "installing", "starting", "ready", "failed"]
Probe = Callable[[], Awaitable[str | None]]
"""A health check. It returns None when the engine is ready, else its progress, or raises EngineError."""


class Endpoint(Protocol):
    state: State
    detail: str

    @property
    def url(self) -> str: ...

    @property
    def key(self) -> str | None: ...

    async def ready(self, probe: Probe) -> None: ...

    async def lost(self, error: Exception) -> EngineError:
        """Note that a connection broke, and say why."""

    async def stalled(self) -> None: ...

    async def restart(self) -> None:
        """Restart a launched engine or probe an attached one, without waiting for it to be ready."""

    def log(self) -> str: ...

    async def close(self) -> None: ...


def http_client(config: BackendConfig) -> httpx.AsyncClient:
    """No read timeout, since the runner times out answers. Loopback never goes through a proxy."""
    return httpx.AsyncClient(
        timeout=httpx.Timeout(None, connect=10),
        limits=httpx.Limits(max_connections=None),
        trust_env=not config.on_this_machine,
    )


def authorization(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


class Attached:
    """A server that is already running at the config's url."""

    def __init__(self, config: BackendConfig) -> None:
        self._config = config
        self.state: State = "stopped"
        self.detail = "Connecting"
        self._probe: Probe | None = None

    @property
    def url(self) -> str:
        return str(self._config.url)

    @property
    def key(self) -> str | None:
        return os.environ.get(self._config.api_key_env or "", "").strip() or None

    async def ready(self, probe: Probe) -> None:
        self._probe = probe
        if self.state != "ready":
            await self._check(probe)

    async def restart(self) -> None:
        if self._probe:
            with suppress(EngineError):  # the state and detail report the failure
                await self._check(self._probe)

    async def _check(self, probe: Probe) -> None:
        try:
            if self._config.api_key_env and not self.key:
                raise EngineError(
                    say(
                        "Set {env}, which api_key_env names, and restart vlmdiff.",
                        env=self._config.api_key_env,
                    )
                )
            if (progress := await probe()) is not None:
                raise EngineError(
                    say(
                        "The server at {url} is not ready yet ({progress}). Run again soon.",
                        url=self.url,
                        progress=progress,
                    )
                )
        except EngineError as error:
            self.state, self.detail = "failed", str(error)
            raise
        self.state, self.detail = "ready", ""

    async def lost(self, error: Exception) -> EngineError:
        unreached = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        what = say("Cannot connect to {url}." if unreached else "Lost {url}.", url=self.url)
        self.state, self.detail = "failed", joined([what, CHECK_SERVER])
        return EngineError(self.detail)

    async def stalled(self) -> None:
        self.state, self.detail = "failed", say("The last request timed out.")

    def log(self) -> str:
        return ""

    async def close(self) -> None:
        """vlmdiff did not start this server, so it does not stop it."""


class HttpBackend:
    """What the backends for chat servers and for workers have in common."""

    capabilities: Capabilities
    is_server = False

    def __init__(self, config: BackendConfig, endpoint: Endpoint, client: httpx.AsyncClient) -> None:
        self.config, self.endpoint, self.client = config, endpoint, client
        dtype = None if config.dtype == "auto" else config.dtype
        self.info = EngineInfo(
            engine=config.engine, model=config.model, revision=config.revision, dtype=dtype
        )

    def status(self) -> BackendStatus:
        return BackendStatus(state=self.endpoint.state, detail=self.endpoint.detail, info=self.info)

    def relay(self, request: AppRequest) -> Relay:
        raise EngineError(
            say("{title} is no server, so it takes no app's request as it is.", title=self.capabilities.title)
        )

    def log(self) -> str:
        return self.endpoint.log()

    async def stalled(self) -> None:
        await self.endpoint.stalled()

    async def close(self) -> None:
        await self.endpoint.close()
        await self.client.aclose()
