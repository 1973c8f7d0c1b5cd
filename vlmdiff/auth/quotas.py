"""Limits on what visitors use.

Each limit is checked and taken in one step, which returns a reservation. Do the work inside
`with reservation:`, so that all of it is given back if the work fails.
"""

import math
import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakValueDictionary

from cachetools import LRUCache
from limits.storage import MemoryStorage

from vlmdiff.config.server import VisitorLimits
from vlmdiff.errors import BusyError, InputError
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin
from vlmdiff.sentences import say

HOUR = 3600
_AN_HOUR = {
    "runs_per_hour": say("{count:,g} runs an hour"),
    "tokens_per_hour": say("{count:,g} tokens an hour"),
    "megabytes": say("{count:,g} megabytes an hour"),
}
REMEMBERED_VISITORS = 50_000
Reservation = AbstractContextManager[object]
_FAILURES = (Exception, CancelledError)  # Not GeneratorExit: a reservation that is dropped counts as used.


class Usage(Protocol):
    def bytes_of(self, author: str) -> int: ...

    def total_bytes(self) -> int:
        """The answer may be up to 30 seconds old."""

    def runs_in_flight(self, author: str) -> int: ...


class Allowance:
    """A team member's has no limits, and a visitor's raises BusyError. Call it off the event loop."""

    def upload(self, size: int) -> Reservation:
        return ExitStack()

    def diagnosis(self, of_stored_run: bool = False) -> Reservation:
        """Diagnosing a stored run puts it under way again, so that also counts against `runs_at_once`."""
        return ExitStack()


@dataclass
class _Tally:
    """A figure from the database, plus what has been reserved and may not show there yet."""

    lag_seconds: float = 0
    level: int = 0
    reservations: int = 0
    settled_at: float = -math.inf


class Quotas:
    def __init__(self, limits: VisitorLimits, usage: Usage, clock: Callable[[], float] = time.time) -> None:
        self._limits, self._usage, self._clock = limits, usage, clock
        self._addresses: LRUCache[str, str] = LRUCache(REMEMBERED_VISITORS)
        self._addresses_lock = threading.Lock()  # The event loop must not wait for the lock below.
        self._lock = threading.RLock()
        self._hourly = MemoryStorage()  # One counter for each minute, because its windows take no clock.
        self._tallies: WeakValueDictionary[tuple[str, str], _Tally] = WeakValueDictionary()
        self._total = _Tally(lag_seconds=30)

    def visitor(self, name: str, address: str) -> Allowance:
        """Note that `name` is a visitor, now at `address`. Only names noted here are limited."""
        with self._addresses_lock:
            self._addresses[name] = address
        return _VisitorAllowance(self, name)

    def admit(self, request: Request, origin: Origin) -> Reservation:
        """Reserve a new run. This goes in `Runner.admissions`."""
        name, limits, asked = origin.author, self._limits, request.decoding.max_tokens
        if name not in self._addresses:
            return ExitStack()
        if asked > limits.max_tokens:
            raise InputError(
                say(
                    "Visitors may ask for answers of up to {tokens:,} tokens, and this asks for {asked:,}. "
                    "Lower max_tokens and send again.",
                    tokens=limits.max_tokens,
                    asked=asked,
                )
            )
        if request.decoding.mm_processor_kwargs:  # they can make an image of any size
            raise InputError(say("Visitors cannot send mm_processor_kwargs. Remove it and send again."))
        backends = sum(column.backend is not None for column in request.columns)
        answers = request.decoding.n + request.samples - 1
        return self._reserve(
            self._run_slot(name),
            self._room(name, 0),
            self._per_hour(name, "runs_per_hour", 1),
            self._per_hour(name, "tokens_per_hour", asked * answers * backends),
        )

    def check_room(self, name: str, size: int) -> None:
        """Raise BusyError if `size` more bytes would not fit. Nothing is taken."""
        self._reserve(self._room(name, 0, size))

    def spend(self, name: str, **amounts: float) -> None:
        """Count all the amounts, each named after its hourly limit, or refuse and count none."""
        self._reserve(*(self._per_hour(name, key, amount) for key, amount in amounts.items()))

    def _reserve(self, *parts: Reservation) -> Reservation:
        """Take all the parts, or none."""
        with self._lock, ExitStack() as taken:
            for part in parts:
                taken.enter_context(part)
            return taken.pop_all()

    @contextmanager
    def _run_slot(self, name: str) -> Iterator[None]:
        allowed, tally = self._limits.runs_at_once, self._tallies.setdefault(("runs", name), _Tally())
        with self._adding(tally, lambda: self._usage.runs_in_flight(name), 1) as runs:
            if runs > allowed:
                raise BusyError(
                    say(
                        "Visitors may have {allowed} runs under way at once. Retry when one has ended.",
                        allowed=allowed,
                    )
                )
            yield

    @contextmanager
    def _room(self, name: str, size: int, spare: int = 0) -> Iterator[None]:
        """Take `size` bytes, provided that `spare` more would fit too."""
        limits, tally = self._limits, self._tallies.setdefault(("bytes", name), _Tally())
        with (
            self._adding(tally, lambda: self._usage.bytes_of(name), size) as own,
            self._adding(self._total, self._usage.total_bytes, size) as total,
        ):
            if own + spare > limits.megabytes * 1e6:
                raise BusyError(
                    say(
                        "Your runs and images would take more than the {megabytes:g} MB that a visitor may "
                        "store. Delete some of your runs or unsent images in History, or use smaller images.",
                        megabytes=limits.megabytes,
                    )
                )
            if total + spare > limits.total_gigabytes * 1e9:
                raise BusyError(say("The server's storage is full. Retry later."))
            yield

    @contextmanager
    def _adding(self, tally: _Tally, read: Callable[[], int], amount: int) -> Iterator[int]:
        """Yield the new level. The larger of two figures is used, as their sum could count a write twice."""
        if not tally.reservations and self._clock() >= tally.settled_at:
            tally.level = 0
        tally.level = max(tally.level, read()) + amount
        tally.reservations += 1
        try:
            yield tally.level
            if amount:
                tally.settled_at = self._clock() + tally.lag_seconds
        except _FAILURES:
            with self._lock:
                tally.level -= amount
            raise
        finally:
            with self._lock:
                tally.reservations -= 1

    @contextmanager
    def _per_hour(self, name: str, key: str, amount: float) -> Iterator[None]:
        scale = 1e6 if key == "megabytes" else 1  # `limits` counts whole units.
        cost, now = round(amount * scale), int(self._clock() // 60)
        with self._addresses_lock:
            address = self._addresses.get(name)
        windows = {
            f"{key}/visitor/{name}": (say("a visitor"), 1),
            f"{key}/address/{address}": (say("your network address"), self._limits.visitors_per_address),
        }
        if key == "megabytes":  # A visitor's own limit is on what is stored, so that deleting makes room.
            del windows[f"{key}/visitor/{name}"]
        for window, (whose, shares) in windows.items():
            allowed, used = getattr(self._limits, key) * shares, cost
            limit = _AN_HOUR[key].format(count=allowed)
            if amount > allowed:
                raise InputError(say("This alone is past the limit of {limit}. Ask for less.", limit=limit))
            for age in range(60):
                if (used := used + self._hourly.get(f"{window}/{now - age}")) > allowed * scale:
                    raise BusyError(
                        say(
                            "The limit for {whose} is {limit}. Retry in {minutes} min.",
                            whose=whose,
                            limit=limit,
                            minutes=60 - age,
                        )
                    )
        for window in windows:
            self._hourly.incr(f"{window}/{now}", HOUR, cost)
        try:
            yield
        except _FAILURES:
            for window in windows:
                self._hourly.decr(f"{window}/{now}", cost)
            raise


class _VisitorAllowance(Allowance):
    def __init__(self, quotas: Quotas, name: str) -> None:
        self._quotas, self._name = quotas, name

    def upload(self, size: int) -> Reservation:
        quotas, name = self._quotas, self._name
        # The hour's limit comes first, so that nobody is told to delete runs when that would not help.
        return quotas._reserve(quotas._per_hour(name, "megabytes", size / 1e6), quotas._room(name, size))

    def diagnosis(self, of_stored_run: bool = False) -> Reservation:
        quotas, name = self._quotas, self._name
        slot = quotas._run_slot(name) if of_stored_run else ExitStack()
        return quotas._reserve(slot, quotas._per_hour(name, "runs_per_hour", 1))
