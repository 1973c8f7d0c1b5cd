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
_CALIBRATION = 100


class Figure(NamedTuple):
    row: str
    what: str
    value: float
    unit: str
    target: float | None = None
    """The most that is allowed."""

    @property
    def missed(self) -> bool:
        return self.target is not None and bool(self.value > self.target)

    def __str__(self) -> str:
        value = f"{self.value:,.{2 if self.value < 20 else 0}f}"
        target = "" if self.target is None else f"target {self.target:,g}{'  MISSED' * self.missed}"
        return f"{self.row:<46} {self.what:<14} {value:>8} {self.unit:<3} {target}".rstrip()


class Sample(NamedTuple):
    at: float
    cpu: float
    memory: int
    requests: int


class Watch:
    """`with Watch(app) as watch:` keeps sending small requests, and samples the app's own process.

    A stall is the wait for one of them, or the CPU time that the app used meanwhile if that is less. So
    other programs on the machine, the engines included, do not count against the app. What the requests
    themselves cost, measured beforehand on the idle app, is taken off its CPU time.
    """

    def __init__(self, app: App) -> None:
        self._process = psutil.Process(app.process.pid)
        self._connection = http.client.HTTPConnection("127.0.0.1", app.port)
        self._requests = 0
        self._ended = threading.Event()
        self._threads = [threading.Thread(target=work) for work in (self._ask, self._sample)]
        self.samples: list[Sample] = []
        self.stall = 0.0

    def __enter__(self) -> Self:
        self._request()
        idle = self._now()
        for _ in range(_CALIBRATION):
            self._request()
        self._cost = (self._now().cpu - idle.cpu) / _CALIBRATION
        self.samples.append(self._now())
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.samples.append(self._now())
        self._ended.set()
        for thread in self._threads:
            thread.join()
        self._connection.close()

    def _now(self) -> Sample:
        cpu = sum(self._process.cpu_times()[:2])
        return Sample(time.time(), cpu, self._process.memory_info().rss, self._requests)

    def _request(self) -> None:
        self._connection.request("GET", "/navigation")
        self._connection.getresponse().read()
        self._requests += 1

    def _sample(self) -> None:
        while not self._ended.wait(_PAUSE):
            self.samples.append(self._now())

    def _ask(self) -> None:
        while not self._ended.wait(2 * _PAUSE):
            before = self._now()
            self._request()
            after = self._now()
            self.stall = max(self.stall, min(after.at - before.at, after.cpu - before.cpu))

    def times(self, row: str, target: float | None, since: float = 0) -> Iterator[Figure]:
        first, last = next(one for one in self.samples if one.at >= since), self.samples[-1]
        cpu = last.cpu - first.cpu - self._cost * (last.requests - first.requests)
        yield Figure(row, "the app's CPU", cpu, "s", target)
        yield Figure(row, "elapsed", last.at - first.at, "s")
        yield Figure(row, "longest stall", 1000 * self.stall, "ms", LONGEST_STALL_MS)

    def memory(self, row: str, target: float | None) -> Figure:
        return Figure(row, "peak memory", max(one.memory for one in self.samples) / 1e6, "MB", target)
