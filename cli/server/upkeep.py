"""A server's periodic work: retention, and copying the database to a bucket."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from cli.wiring import Core
from storage.maintenance.bucket import Mirror
from storage.maintenance.retention import apply_retention
from vlmdiff.errors import VlmdiffError

log = logging.getLogger(__name__)

TIDY_SECONDS = 600


@asynccontextmanager
async def upkeep(core: Core) -> AsyncIterator[None]:
    """Leave this after the runner has stopped, so that the last copy holds its last writes."""

    async def tidy_up() -> None:
        steps = apply_retention(core.store, core.config.retention)
        while not await asyncio.to_thread(next, steps, True):
            pass

    tasks = [asyncio.create_task(_every(TIDY_SECONDS, tidy_up))]
    mirror = None
    if bucket := core.config.bucket:
        mirror = Mirror(core.store.database, bucket.folder)
        save = mirror.save_if_changed
        tasks.append(asyncio.create_task(_every(bucket.seconds, lambda: asyncio.to_thread(save))))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if mirror:
            await _logging_errors(asyncio.to_thread(mirror.save))


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await _logging_errors(work())
        await asyncio.sleep(seconds)


async def _logging_errors(work: Awaitable[None]) -> None:
    try:
        await work
    except VlmdiffError as error:
        log.warning("%s", error)
    except Exception:
        log.exception("Upkeep failed, and will be tried again")
