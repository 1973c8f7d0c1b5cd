"""An engine process that vlmdiff launches: its port, start, health checks, restarts and shutdown."""

import asyncio
import logging
import math
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

from backends.endpoint import Probe, State
from backends.failures import LastingError, exit_error, explain_exit
from backends.launch import logs, progress, sharing, tickets
from backends.launch.child import Child
from backends.launch.gpu import gpus
from backends.launch.locks import locked
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError, VlmdiffError
from vlmdiff.redaction import scrub, secrets_of, without_url_passwords
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.sentences import joined, say

NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "VLLM_NO_USAGE_STATS": "1"}
POLL_SECONDS = 0.2
HEALTH_SECONDS = 10
STEADY_SECONDS = 60
"""After running this long, earlier failures no longer count."""
FIRST_BACK_OFF, LONGEST_BACK_OFF = 5, 300
MOST_FAILURES = 3
"""After so many in a row, only a request starts the engine again."""
LOOPBACK = "127.0.0.1"
_OTHER_TURNS = say(
    "The running server has this engine take turns, and this command does not: name it under [[turns]] in "
    "the config, or stop the server."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    import_folder: str = ""
    """Goes on PYTHONPATH, after whatever the user put there."""


Launcher = Callable[["Process"], Awaitable[Launch]]
"""Makes the command for the process's port and key. It may install first, setting state and detail."""


class Process:
    def __init__(self, name: str, config: BackendConfig, launcher: Launcher) -> None:
        self._name, self._config, self._launcher = name, config, launcher
        self.state: State = "stopped"
        self.detail = ""
        self.host, self.port = LOOPBACK, 0
        self.key: str | None = secrets.token_urlsafe(24)
        self.log_file = logs.log_file_for(name)
        self.identity = sharing.identity(name, config)
        self.may_use_shared = self.retries = True
        self.shared: sharing.SharedEngine | None = None
        """Set while a running server's engine is used instead of launching one."""
        self.takes_turns = self._suspended = False
        self._turns_at_server = 0
        self._fixed_port = False
        self._failures = 0
        self._given_up_until: float | None = None
        self._child: Child | None = None
        self._probe: Probe | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._has_outcome = asyncio.Event()
        self._changing = asyncio.Lock()

    def listen_at(self, host: str, port: int, key: str) -> None:
        """For an engine that other machines use."""
        self.host, self.port, self.key, self._fixed_port, self.may_use_shared = host, port, key, True, False

    @property
    def url(self) -> str:
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    async def ready(self, probe: Probe) -> None:
        """Out of its turn it returns at once: the scheduler's slot is what waits for the turn."""
        if self._suspended:
            return
        self.check_can_start()
        if self._supervisor is None or self._given_up_until is not None:
            self._given_up_until = None
            self._probe = probe
            self._set_starting(say("Starting the engine"))
            self._supervisor = asyncio.create_task(self._supervise(probe))
        if self.state == "ready" and not self._alive():
            self._set_starting(say("Starting the engine again"))
        while not self._has_outcome.is_set():
            await self._has_outcome.wait()
        if self.state != "ready" and not self._suspended:
            raise EngineError(self.detail)

    def check_can_start(self) -> None:
        """Raises the last failure, while it is too soon for another try."""
        if self._given_up_until is not None and time.monotonic() < self._given_up_until:
            raise EngineError(self.detail)

    def take_turns(self) -> None:
        self.takes_turns = self._suspended = True
        self.detail = say("It takes turns in memory with other engines, and starts when its turn comes")

    async def suspend(self, why: str) -> None:
        async with self._changing:
            self._suspended, failure = True, self.state == "failed" and self.detail
            self._failures = 0 if self.state == "ready" else self._failures
            await self._halt()
            self._set_outcome("failed" if failure else "stopped", failure or why)

    def resume(self) -> None:
        if self._suspended:
            self._suspended, self._supervisor = False, None

    @asynccontextmanager
    async def shared_turn(self, priority: Priority) -> AsyncIterator[bool]:
        if not (self.may_use_shared and (self._suspended or self._turns_at_server)):
            yield False
            return
        async with tickets.turn_at_server(self.identity, priority) as granted:
            if not granted:
                yield False
                return
            async with self._changing:
                self._turns_at_server += 1
                self.resume()
            try:
                yield True
            finally:
                self._turns_at_server -= 1
                if not self._turns_at_server:  # or it would launch its own, out of turn, when the server ends
                    await self.suspend(say("It uses the running server's engine, in that one's turns"))

    async def _supervise(self, probe: Probe) -> None:
        if self.may_use_shared:
            await self._use_shared(probe)
        while True:
            worked = lasting = False
            try:
                await self._start(probe)
                began, worked = time.monotonic(), True
                self._set_outcome("ready", "")
                problem = await self._watch(probe)
                self._failures = 0 if time.monotonic() - began > STEADY_SECONDS else self._failures
            except (VlmdiffError, OSError) as error:
                problem, lasting = str(error), isinstance(error, LastingError)
            except Exception as error:
                log.exception("Backend %s could not be supervised", self._name)
                problem = say(
                    "Unexpected {name}. The details are in vlmdiff's own log.", name=type(error).__name__
                )
            self._set_starting(say("Starting the engine again"))
            await self._stop()
            pause = min(FIRST_BACK_OFF * 2 ** min(self._failures, 16), LONGEST_BACK_OFF)
            self._failures += 1
            if worked and self._failures < MOST_FAILURES:  # after an occasional crash it restarts at once
                continue
            self._set_outcome("failed", problem)
            if lasting or not self.retries:
                self._given_up_until = math.inf
                return
            # Other machines' requests go straight to a fixed port, and so could not start it again.
            if self._failures >= MOST_FAILURES and not self._fixed_port:
                self._given_up_until = time.monotonic() + pause
                return
            await asyncio.sleep(pause)

    async def _use_shared(self, probe: Probe) -> None:
        """Use a local server's engine for as long as there is one."""
        own_key, answered = self.key, time.monotonic()
        while shared := sharing.find(self.identity):
            if shared.takes_turns and not self.takes_turns:
                self._set_outcome("failed", _OTHER_TURNS)
                await asyncio.sleep(POLL_SECONDS)
                continue
            changed, self.shared, self.port, self.key = shared != self.shared, shared, shared.port, shared.key
            if changed or self.state != "ready":
                self._set_starting(
                    say(
                        "Waiting for the running server's engine: {detail}",
                        detail=shared.detail or "connecting",
                    )
                )
                if shared.state == "ready" and await _is_healthy(probe):
                    self._set_outcome("ready", "")
            if self.state == "ready" or shared.state != "ready":
                answered = time.monotonic()
            elif time.monotonic() - answered > 3 * HEALTH_SECONDS:  # unreachable, as from another container
                break
            await asyncio.sleep(POLL_SECONDS)
        self.shared, self.key = None, own_key

    def _set_outcome(self, state: State, detail: str) -> None:
        self.state, self.detail = state, detail
        self._has_outcome.set()

    def _set_starting(self, detail: str) -> None:
        self.state, self.detail = "starting", detail
        self._has_outcome.clear()

    async def _start(self, probe: Probe) -> None:
        self._set_starting(say("Starting the engine"))
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        logs.prune(self.log_file.parent)
        gpu_env = gpus.environment_for(self._config.gpus)
        self.identity = sharing.identity(self._name, self._config)
        with socket.socket() as placeholder:  # reserves the port during an install and the wait for a GPU
            if not self._fixed_port:
                placeholder.bind((LOOPBACK, 0))
                self.port = placeholder.getsockname()[1]
            launch = await self._launcher(self)
            async with AsyncExitStack() as gpu_locks:
                self._set_starting(say("Waiting for another engine to finish starting on the same GPU"))
                for gpu in sorted(filter(None, gpu_env.get(gpus.VISIBLE, "").split(","))):
                    await gpu_locks.enter_async_context(locked(sharing.folder() / f"gpu-{gpu}.lock"))
                self._set_starting(say("Starting the engine"))
                placeholder.close()
                env = self._environment(launch, gpu_env)
                self._child = Child(launch.command, env, self.log_file)
                await self._wait_for_start(self._child, probe, env)

    def _environment(self, launch: Launch, gpu_env: Mapping[str, str]) -> dict[str, str]:
        env = {**os.environ, "PYTHONUNBUFFERED": "1", **NO_TELEMETRY, **gpu_env, **launch.env}
        if tools := os.path.dirname(launch.command[0]):  # engines compile kernels with their own ninja
            env["PATH"] = os.pathsep.join([tools, env.get("PATH", os.defpath)])
        env |= self._config.env
        if launch.import_folder:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), launch.import_folder)))
        return env

    async def _wait_for_start(self, child: Child, probe: Probe, env: Mapping[str, str]) -> None:
        timeout, said = self._config.start_timeout, self.detail
        deadline = time.monotonic() + timeout
        while child.exit_code is None:
            with suppress(EngineError):  # not listening yet
                if (answer := await probe()) is None:
                    return
                said = answer
            detail = progress.downloading(self._config.model, env)
            detail = detail or progress.last_bar(logs.tail(self.log_file, child.log_start)) or said
            if detail != self.detail:
                self.detail, deadline = detail, time.monotonic() + timeout
            if time.monotonic() > deadline:
                raise EngineError(
                    say(
                        "The engine made no progress in starting for {timeout:g} s: read its log, or raise "
                        "start_timeout.",
                        timeout=timeout,
                    )
                )
            await asyncio.sleep(POLL_SECONDS)
        raise exit_error(child.exit_code, self.log(child.log_start))

    async def _watch(self, probe: Probe) -> str:
        """Wait until the engine exits or stops answering, and return the reason."""
        child, unresponsive = self._child, asyncio.create_task(self._until_unresponsive(probe))
        assert child is not None
        try:
            while child.exit_code is None and not unresponsive.done():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            unresponsive.cancel()
        if child.exit_code:
            return self._why_it_ended(child)
        return say("The engine keeps ending or hanging: read its log on the Backends page.")

    async def _until_unresponsive(self, probe: Probe) -> None:
        """A busy engine can be slow to answer, so it has as long as a request would, and three tries."""
        heard, tries = time.monotonic(), 0
        while tries < 3 or time.monotonic() - heard < self._config.timeout:
            await asyncio.sleep(HEALTH_SECONDS)
            heard, tries = (time.monotonic(), 0) if await _is_healthy(probe) else (heard, tries + 1)
            if logs.shorten(self.log_file) and self._child:
                self._child.log_start = 0

    def _alive(self) -> bool:
        if self.shared:
            return sharing.find(self.identity) == self.shared
        return self._child is not None and self._child.exit_code is None

    def _why_it_ended(self, child: Child) -> str:
        return explain_exit(child.exit_code, self.log(child.log_start))

    async def lost(self, error: Exception) -> EngineError:
        if self.shared:
            return EngineError(
                say("The running server's engine stopped. It is being started again: run again.")
            )
        child = self._child
        if child is None or (self.state != "ready" and not child.exit_code):
            return EngineError(say("The engine stopped. It is being started again: run again in a moment."))
        for _ in range(10):
            if child.exit_code is not None:
                return EngineError(joined([self._why_it_ended(child), say("It is being started again.")]))
            await asyncio.sleep(POLL_SECONDS)
        return EngineError(say("The connection to the engine broke. Read its log on the Backends page."))

    async def stalled(self) -> None:
        if self.state == "ready" and self._child:  # a shared engine may just be busy with the server's work
            self._set_starting(say("Restarting after a timeout"))
            self._child.release()

    async def restart(self) -> None:
        async with self._changing:
            self._failures, self._given_up_until = 0, None
            if self._probe and self.state != "stopped" and not self._suspended:
                await self._halt()
                self._supervisor = asyncio.create_task(self._supervise(self._probe))

    async def _halt(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.gather(self._supervisor, return_exceptions=True)
        self._set_starting(say("Stopping the engine"))
        await self._stop()

    async def _stop(self) -> None:
        if self._child:
            await self._child.stop()

    def log(self, since: int = 0) -> str:
        text = logs.tail(self.shared.log_file if self.shared else self.log_file, since)
        return without_url_passwords(
            scrub(text, [self.key, *secrets_of(self._config.env, self._config.options)])
        )

    async def close(self) -> None:
        async with self._changing:
            self._suspended = False
            await self._halt()
            self._set_outcome("stopped", say("vlmdiff is stopping."))


async def _is_healthy(probe: Probe) -> bool:
    try:
        return await probe() is None
    except EngineError:
        return False
