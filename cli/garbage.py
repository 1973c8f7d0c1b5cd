"""Collecting garbage seldom, while many answers are in memory.

An answer's logprobs are thousands of objects in no cycle, so collecting by count takes much of the CPU.
A cycle can hold a request's images, so garbage is also collected whenever memory has grown.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_LOOKING_SECONDS = 0.5


@contextmanager
def collected_seldom(megabytes: int, objects: int) -> Iterator[None]:
    """All of it when the process has grown by `megabytes`, and the newest after so many new `objects`."""
    thresholds, ended = gc.get_threshold(), threading.Event()

    def collect() -> None:
        process = psutil.Process()
        least = process.memory_info().rss
        while not ended.wait(_LOOKING_SECONDS):
            least = min(least, size := process.memory_info().rss)
            if size > least + megabytes * 10**6:
                gc.collect()
                least = process.memory_info().rss

    gc.set_threshold(objects)
    threading.Thread(target=collect, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        gc.freeze()  # or the command would end by walking every imported module
        gc.set_threshold(*thresholds)
