"""What log-in asks of the database, and how failed log-ins are slowed."""

import math
import time
import unicodedata
from collections.abc import Callable
from typing import Literal, Protocol

from vlmdiff.config.server import TeamRole
from vlmdiff.errors import BusyError

CredentialKind = Literal["session", "token"]
SECRET_PREFIX = "vlmdiff_"
VISITOR_PREFIX = "visitor-"
PASSWORD_REALM = "accounts"
"""A realm is whoever vouched for a name. A credential from one realm is worthless in another."""


class Accounts(Protocol):
    """Its methods block: call them off the event loop."""

    def verify(self, name: str, password: str) -> str | None:
        """The account's name as it is stored, if the password is right."""

    def role_of(self, name: str) -> TeamRole | None: ...

    def set_password(self, name: str, password: str) -> None:
        """This also ends the account's sessions and tokens."""

    def issue(self, realm: str, name: str, kind: CredentialKind, days: float) -> str:
        """A new secret. Only its digest is kept."""

    def holder(self, realm: str, secret: str, kind: CredentialKind) -> str | None: ...

    def forget(self, secret: str) -> None: ...

    def revoke(self, name: str, kind: CredentialKind | None = None) -> int: ...


class Throttle:
    """After a few failures each further try must wait twice as long, for a name and for an address."""

    FREE_TRIES = {"name": 5, "address": 20}
    LONGEST_WAIT = 300
    MEMORY_SECONDS = 3600

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures: dict[tuple[str, str], tuple[int, float]] = {}

    def attempt(self, name: str, address: str) -> None:
        """A try counts as failed until `succeeded`, so that many at once gain nothing."""
        now, keys = self._clock(), self._keys(name, address)
        self._failures = {k: v for k, v in self._failures.items() if now - v[1] < self.MEMORY_SECONDS}
        wait = max(self._wait(key, now) for key in keys)
        if wait > 0:
            raise BusyError(f"Too many failed log-ins. Try again in {math.ceil(wait)} s.")
        for key in keys:
            self._failures[key] = (self._failures.get(key, (0, now))[0] + 1, now)

    def succeeded(self, name: str, address: str) -> None:
        """The address keeps its earlier failures, or one good account would cover guesses at others."""
        for_name, for_address = self._keys(name, address)
        self._failures.pop(for_name, None)
        count, last = self._failures.pop(for_address, (1, 0))
        if count > 1:
            self._failures[for_address] = (count - 1, last)

    def _wait(self, key: tuple[str, str], now: float) -> float:
        count, last = self._failures.get(key, (0, now))
        extra = count - self.FREE_TRIES[key[0]]
        return 0 if extra < 0 else float(last + min(5 * 2 ** min(extra, 16), self.LONGEST_WAIT) - now)

    @staticmethod
    def _keys(name: str, address: str) -> tuple[tuple[str, str], tuple[str, str]]:
        return ("name", account_name(name)[:100]), ("address", address)


HUB_PREFIX = "hf:"


def is_named(name: str, typed: str) -> bool:
    """Whether a person's name is the one typed, in any case, and with or without Hugging Face's prefix."""
    return account_name(typed) in (account_name(name), account_name(name).removeprefix(HUB_PREFIX))


def account_name(typed: str) -> str:
    """Phones capitalise names and add a space."""
    return unicodedata.normalize("NFKC", typed).strip().lower()
