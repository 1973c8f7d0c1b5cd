"""How a part of the product joins the server."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from storage.runs.store import RunStore
from ui.page import Page
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner


@dataclass(frozen=True)
class Core:
    config: Config
    notice: str
    """A sentence about the default backends, when the config names none."""
    store: RunStore
    runner: Runner


@dataclass(frozen=True)
class Feature:
    pages: tuple[Page, ...] = ()
    running: Callable[[], AbstractAsyncContextManager[object]] = nullcontext
    """Entered once the runner is up, and left before it stops."""
