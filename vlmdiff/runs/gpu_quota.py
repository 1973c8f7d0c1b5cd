"""Whose GPU quota a piece of work spends, on a host that lends GPUs by the second."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import Any

from vlmdiff.errors import EngineError

TOKEN: ContextVar[str | None] = ContextVar("gpu_quota_token", default=None)
"""Set for each request, and inherited by the tasks that it starts. It is never stored."""
_ON_REFUSAL: ContextVar[Callable[["NoGpuError"], None] | None] = ContextVar("on_refusal", default=None)


class NoGpuError(EngineError):
    """The host refused a GPU, or took it back."""


def refusal(message: str) -> NoGpuError:
    """The error for a backend to raise. It also stops the `until_refused` that the work runs in."""
    error = NoGpuError(message)
    if stop := _ON_REFUSAL.get():
        stop(error)
    return error


async def until_refused(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Raise at the first refusal. A search would take it for the engine's answer to one input, and go on."""
    refusals: list[NoGpuError] = []

    def stop(error: NoGpuError) -> None:
        refusals.append(error)
        task.cancel()

    context = copy_context()
    context.run(_ON_REFUSAL.set, stop)
    task = asyncio.create_task(work(), context=context)
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    if refusals:
        raise refusals[0]
    task.result()
