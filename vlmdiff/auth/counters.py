"""Where the log-in throttle and the visitors' hourly limits keep their counts."""

import time
from collections.abc import Callable
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Any

from limits.storage import MemoryStorage, memory


def counters(clock: Callable[[], float]) -> MemoryStorage:
    if clock is time.time:
        return MemoryStorage()
    # `limits` takes no clock, so a caller's own clock is put into a private copy of the library's module.
    spec: Any = memory.__spec__
    copy: Any = module_from_spec(spec)
    spec.loader.exec_module(copy)
    copy.time = SimpleNamespace(time=clock)
    storage: MemoryStorage = copy.MemoryStorage()
    return storage
