"""Limits on what visitors use. Hourly counts are kept by each process; storage is asked of the log."""

import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Protocol

from vlmdiff.config.server import VisitorLimits
from vlmdiff.errors import BusyError, InputError
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin

HOUR = 3600
REMEMBERED_VISITORS = 50_000


class Usage(Protocol):
    def bytes_of(self, author: str) -> int: ...

    def total_bytes(self) -> int: ...

    def runs_in_flight(self, author: str) -> int: ...


class Allowance:
    """The team's, which has no limits. A visitor's raises BusyError."""

    def upload(self, size: int) -> None:
        """Call this off the event loop, before `size` bytes are stored."""

    def diagnosis(self) -> None:
        """Call this before experiments are begun."""


class Quotas:
    def __init__(self, limits: VisitorLimits, usage: Usage, clock: Callable[[], float] = time.time) -> None:
        self._limits, self._usage, self._clock = limits, usage, clock
        self._addresses: OrderedDict[str, str] = OrderedDict()
        self._spent: dict[tuple[str, str], deque[tuple[float, float]]] = {}
        self._swept = clock()
        self._lock = threading.Lock()

    def visitor(self, name: str, address: str) -> Allowance:
        """Note that `name` is a visitor, now at `address`. Only names noted here are limited."""
        with self._lock:
            self._addresses[name] = address
            self._addresses.move_to_end(name)
            if len(self._addresses) > REMEMBERED_VISITORS:
                self._addresses.popitem(last=False)
        return _VisitorAllowance(self, name)

    def admit(self, request: Request, origin: Origin) -> None:
        """One of the runner's admissions."""
        name, limits, asked = origin.author, self._limits, request.decoding.max_tokens
        if name not in self._addresses:
            return
        if asked > limits.max_tokens:
            raise InputError(
                f"max_tokens is {asked:,}; visitors may ask for {limits.max_tokens:,} "
                "(access.visitors.max_tokens). Lower it and send again."
            )
        if self._usage.runs_in_flight(name) >= limits.runs_at_once:
            raise BusyError(
                f"Visitors may have {limits.runs_at_once} runs under way (access.visitors.runs_at_once). "
                "Retry when one has ended."
            )
        self.check_room(name, 0)
        engines = sum(column.backend is not None for column in request.columns)
        self.spend(name, runs_per_hour=1, tokens_per_hour=asked * engines)

    def check_room(self, name: str, size: int) -> None:
        limits = self._limits
        if self._usage.bytes_of(name) + size > limits.megabytes * 1e6:
            raise BusyError(
                f"Your runs and images would take more than the {limits.megabytes:g} MB that a visitor may "
                "store (access.visitors.megabytes)."
            )
        if self._usage.total_bytes() + size > limits.total_gigabytes * 1e9:
            raise BusyError("This server's storage is full (access.visitors.total_gigabytes). Retry later.")

    def spend(self, name: str, **amounts: float) -> None:
        """Count all the amounts, each named after its limit, or refuse and count none."""
        with self._lock:
            now = self._clock()
            self._sweep(now)
            address = f"address {self._addresses.get(name)}"
            shares = {name: 1, address: self._limits.visitors_per_address}
            for key, amount in amounts.items():
                for who, share in shares.items():
                    self._check(who, key, amount, share, now)
            for key, amount in amounts.items():
                for who in shares:
                    self._spent.setdefault((who, key), deque()).append((now, amount))

    def _check(self, who: str, key: str, amount: float, share: int, now: float) -> None:
        allowed = getattr(self._limits, key) * share
        limit = f"{allowed:,g} {key.partition('_')[0]} an hour (access.visitors.{key})"
        if amount > allowed:
            raise InputError(f"This alone is past the limit of {limit}.")
        for when, spent in reversed(self._spent.get((who, key), ())):
            amount += spent
            if amount > allowed and when > now - HOUR:
                whose = "your network address" if who.startswith("address ") else "a visitor"
                minutes = math.ceil((when + HOUR - now) / 60)
                raise BusyError(f"The limit for {whose} is {limit}. Retry in {minutes} min.")

    def _sweep(self, now: float) -> None:
        if now - self._swept > 60:
            self._swept = now
            for entries in self._spent.values():
                while entries and entries[0][0] <= now - HOUR:
                    entries.popleft()
            self._spent = {key: entries for key, entries in self._spent.items() if entries}


class _VisitorAllowance(Allowance):
    def __init__(self, quotas: Quotas, name: str) -> None:
        self._quotas, self._name = quotas, name

    def upload(self, size: int) -> None:
        self._quotas.check_room(self._name, size)
        self._quotas.spend(self._name, megabytes=size / 1e6)  # uploads at once all pass the check above

    def diagnosis(self) -> None:
        self._quotas.spend(self._name, runs_per_hour=1)
