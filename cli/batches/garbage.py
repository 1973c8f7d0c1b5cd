"""Collecting garbage seldom, while a batch has many answers in memory."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_LOOKING_SECONDS, _GROWTH_BYTES, _MOST_OBJECTS_BETWEEN = 0.5, 250_000_000, 5_000_000
"""An answer's logprobs are thousands of objects in no cycle, so collecting by count takes much of the CPU.
A cycle can hold a request's images, so garbage is collected whenever memory has grown instead."""


@contextmanager
def collected_by_size() -> Iterator[None]:
    thresholds, ended = gc.get_threshold(), threading.Event()

    def collect() -> None:
        process = psutil.Process()
        least = process.memory_info().rss
        while not ended.wait(_LOOKING_SECONDS):
            least = min(least, size := process.memory_info().rss)
            if size > least + _GROWTH_BYTES:
                gc.collect()
                least = process.memory_info().rss

    gc.set_threshold(_MOST_OBJECTS_BETWEEN)
    threading.Thread(target=collect, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        gc.freeze()  # or the command would end by walking every imported module
        gc.set_threshold(*thresholds)
