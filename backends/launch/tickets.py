"""How a command gets a turn on a running server's engine, where the server's engines take turns.

The command makes a file for each request. The server renames it once the engine is loaded, and keeps the
engine until the file or the command is gone.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import psutil

from backends.launch import sharing
from vlmdiff.errors import EngineError
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority

POLL_SECONDS = 0.05


@asynccontextmanager
async def turn_at_server(engine: str, priority: Priority) -> AsyncIterator[bool]:
    """Gives False if no server has an engine with this identity."""
    if (shared := sharing.find(engine)) is None or not shared.takes_turns:
        yield shared is not None
        return
    asked = (
        sharing.folder() / f"{engine}.{shared.pid}.{os.getpid()}.{priority:d}.{secrets.token_hex(4)}.asked"
    )
    granted = asked.with_suffix(".granted")
    try:
        asked.touch()
        while asked.exists() and shared.is_live():
            await asyncio.sleep(POLL_SECONDS)
        yield granted.exists()
    finally:
        asked.unlink(missing_ok=True)
        granted.unlink(missing_ok=True)


async def grant_turns(identity: Callable[[], str], configured: ConfiguredBackend) -> None:
    """The server's side. It runs until it is cancelled. An engine's identity can change when it starts."""
    holding: dict[Path, asyncio.Task[None]] = {}
    try:
        while True:
            for asked in set(sharing.folder().glob(f"{identity()}.{os.getpid()}.*.asked")) - holding.keys():
                holding[asked] = asyncio.create_task(_hold(asked, configured))
            for asked in [asked for asked in holding if _is_over(asked)]:
                holding.pop(asked).cancel()
            await asyncio.sleep(POLL_SECONDS)
    finally:
        for task in holding.values():
            task.cancel()


async def _hold(asked: Path, configured: ConfiguredBackend) -> None:
    async with AsyncExitStack() as held:
        with suppress(EngineError):  # the command then tries for itself, and reports the failure
            await held.enter_async_context(configured.slot(Priority(int(asked.name.split(".")[3]))))
        with suppress(FileNotFoundError):
            asked.rename(asked.with_suffix(".granted"))
        await asyncio.Event().wait()


def _is_over(asked: Path) -> bool:
    names = (asked, asked.with_suffix(".granted"))
    if not psutil.pid_exists(int(asked.name.split(".")[2])):
        for name in names:
            name.unlink(missing_ok=True)
    return not any(name.exists() for name in names)
