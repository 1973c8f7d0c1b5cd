"""Waiting for a lock that other vlmdiff processes share, and that a killed one gives up."""

from pathlib import Path

from filelock import AsyncFileLock, BaseAsyncFileLock


def locked(path: Path) -> BaseAsyncFileLock:
    """It polls on the event loop, so that the wait can be cancelled."""
    return AsyncFileLock(path, run_in_executor=False)
