"""A server that the user's own command starts, such as a container or a build of llama.cpp."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from backends.endpoint import http_client
from backends.failures import explain_exit
from backends.launch import logs
from backends.launch.child import Child
from backends.launch.process import LOOPBACK, NO_TELEMETRY, POLL_SECONDS
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError, InputError
from vlmdiff.redaction import scrub, secrets_of, without_url_passwords
from vlmdiff.sentences import say

DEFAULT_URL = f"http://{LOOPBACK}:{{port}}"
STOP_SECONDS = 30
"""How long a server may outlive its command, as a container does."""
CLEANUP_SECONDS = 120
_LEFT_RUNNING = say(
    "A server still listens at {url} after the command for {version} has ended, so its answers may not be "
    "that version's, and no other version can start. Stop it. Keep the server in the command's foreground, "
    "or give --cleanup a command that stops it."
)


@dataclass(frozen=True)
class Command:
    """Each text may hold `{version}` and `{port}`. A shell runs the commands."""

    start: str
    url: str = DEFAULT_URL
    cleanup: str = ""

    def filled(self, version: str, port: int) -> "Command":
        texts = (self.start, self.url, self.cleanup)
        return Command(*(text.replace("{version}", version).replace("{port}", str(port)) for text in texts))


@asynccontextmanager
async def serving(
    template: Command, version: str, config: BackendConfig, name: str, report: Callable[[str], None]
) -> AsyncIterator[BackendConfig]:
    """Gives the config that attaches to it. `config` has its `env` and its `start_timeout`.

    Raises EngineError if it does not start. A server is known to be this command's by being there only
    while the command runs: if one is there before or after, that is an InputError.
    """
    with socket.socket() as unused:
        unused.bind((LOOPBACK, 0))
        command = template.filled(version, unused.getsockname()[1])
    url = BackendConfig.parse({"engine": config.engine, "url": command.url}, "--url").url or ""
    if await _listens(url):
        raise InputError(
            say(
                "A server already listens at {url}, and would be taken for {version}. Stop it, or put "
                "{port} in --command and --url.",
                url=url,
                version=version,
            )
        )
    env = {**os.environ, "PYTHONUNBUFFERED": "1", **NO_TELEMETRY, **config.env}
    log_file, config = logs.log_file_for(name), config.replace(url=url)
    logs.prune(log_file.parent)
    child = Child(["sh", "-c", command.start], env, log_file)
    try:
        await _wait_for_start(child, config, log_file, report)
        yield config
    finally:
        await child.stop()
        if command.cleanup:
            await _run(command.cleanup, env, log_file)
        if await _stays(url):
            raise InputError(_LEFT_RUNNING.format(url=url, version=version))


async def _wait_for_start(
    child: Child, config: BackendConfig, log_file: Path, report: Callable[[str], None]
) -> None:
    """A command that still prints, as a build or a download does, is given more time."""
    said, deadline = "", time.monotonic() + config.start_timeout
    async with http_client(config) as client:
        while child.exit_code is None:
            if await _is_ready(client, str(config.url)):
                return
            log = _log(log_file, child.log_start, config)
            # A server logs each of our own probes, so lines count as progress only until it listens.
            if log != said and not await _listens(str(config.url)):
                said, deadline = log, time.monotonic() + config.start_timeout
            report(f"starting. {said.strip().rpartition(chr(10))[2][:100]}")
            if time.monotonic() > deadline:
                raise EngineError(
                    say(
                        "It made no progress in starting for {start_timeout:.0f} s.",
                        start_timeout=config.start_timeout,
                    )
                )
            await asyncio.sleep(POLL_SECONDS)
    log = _log(log_file, child.log_start, config)
    why = explain_exit(child.exit_code, log) if child.exit_code else "The command ended, and served nothing."
    last_line = log.strip().rpartition("\n")[2][:300]
    raise EngineError(why.replace("Its log is on the Backends page.", last_line).strip())


def _log(log_file: Path, since: int, config: BackendConfig) -> str:
    return without_url_passwords(scrub(logs.tail(log_file, since), secrets_of(config.env, config.options)))


async def _is_ready(client: httpx.AsyncClient, url: str) -> bool:
    """llama.cpp lists its model while it is still loading, and says so only at /health."""
    root = url.removesuffix("/v1")
    try:
        replies = [await client.get(root + route, timeout=10) for route in ("/health", "/v1/models")]
    except httpx.HTTPError:
        return False
    return all(reply.status_code not in (502, 503, 504) for reply in replies)


async def _listens(url: str) -> bool:
    parts = urlsplit(url)
    address = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    with suppress(OSError):
        (await asyncio.to_thread(socket.create_connection, address, 5)).close()
        return True
    return False


async def _stays(url: str) -> bool:
    deadline = time.monotonic() + STOP_SECONDS
    while (listens := await _listens(url)) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return listens


async def _run(command: str, env: Mapping[str, str], log_file: Path) -> None:
    child, deadline = Child(["sh", "-c", command], env, log_file), time.monotonic() + CLEANUP_SECONDS
    try:
        while child.exit_code is None and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
    finally:
        await child.stop()
