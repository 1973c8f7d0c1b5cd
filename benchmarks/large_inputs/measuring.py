"""Watching the app from outside while it works, as another user would meet it."""

import http.client
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

import psutil

from tests.support.server import App

LONGEST_STALL_MS = 100
_PAUSE = 0.01


class Figure(NamedTuple):
    row: str
    what: str
    value: float
    unit: str
    target: float | None = None
    """The most that is allowed."""

    @property
    def missed(self) -> bool:
        return self.target is not None and self.value > self.target

    def __str__(self) -> str:
        value = f"{self.value:,.{2 if self.value < 20 else 0}f}"
        target = "" if self.target is None else f"target {self.target:,g}{'  MISSED' * self.missed}"
        return f"{self.row:<46} {self.what:<14} {value:>8} {self.unit:<3} {target}".rstrip()


class Sample(NamedTuple):
    at: float
    cpu: float
    memory: int


class Watch:
    """`with Watch(app) as watch:` keeps sending small requests, and samples the app's own process.

    A stall is the wait for one of them, or the CPU time that the app used meanwhile if that is less. So
    other programs on the machine, the engines included, do not count against the app.
    """

    def __init__(self, app: App) -> None:
        self._port, self._process = app.port, psutil.Process(app.process.pid)
        self._ended = threading.Event()
        self._threads = [threading.Thread(target=work) for work in (self._ask, self._sample)]
        self.samples: list[Sample] = []
        self.stall = 0.0

    def __enter__(self) -> Self:
        self.samples.append(self._now())
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.samples.append(self._now())
        self._ended.set()
        for thread in self._threads:
            thread.join()

    def _now(self) -> Sample:
        return Sample(time.time(), sum(self._process.cpu_times()[:2]), self._process.memory_info().rss)

    def _sample(self) -> None:
        while not self._ended.wait(_PAUSE):
            self.samples.append(self._now())

    def _ask(self) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", self._port)
        while not self._ended.wait(2 * _PAUSE):
            before = self._now()
            connection.request("GET", "/navigation")
            connection.getresponse().read()
            after = self._now()
            self.stall = max(self.stall, min(after.at - before.at, after.cpu - before.cpu))
        connection.close()

    def times(self, row: str, target: float | None, since: float = 0) -> Iterator[Figure]:
        first, last = next(one for one in self.samples if one.at >= since), self.samples[-1]
        yield Figure(row, "the app's CPU", last.cpu - first.cpu, "s", target)
        yield Figure(row, "elapsed", last.at - first.at, "s")
        yield Figure(row, "longest stall", 1000 * self.stall, "ms", LONGEST_STALL_MS)

    def memory(self, row: str, target: float | None) -> Figure:
        return Figure(row, "peak memory", max(one.memory for one in self.samples) / 1e6, "MB", target)
