"""Waiting for a lock that other vlmdiff processes share, and that a killed one gives up."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from tenacity import AsyncRetrying, retry_if_exception_type, wait_fixed


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Polls, so that the wait can be cancelled."""
    path.parent.mkdir(parents=True, exist_ok=True)
    retrying = AsyncRetrying(retry=retry_if_exception_type(Timeout), wait=wait_fixed(0.2))
    with await retrying(FileLock(path).acquire, blocking=False):
        yield
