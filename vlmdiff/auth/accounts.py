"""What log-in asks of the database, and how failed log-ins are slowed."""

import difflib
import math
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol

from limits.storage import MemoryStorage

from vlmdiff.auth.viewer import Viewer
from vlmdiff.config.server import TeamRole
from vlmdiff.errors import BusyError, InputError
from vlmdiff.sentences import joined, say

CredentialKind = Literal["session", "token"]
SECRET_PREFIX = "vlmdiff_"
VISITOR_PREFIX = "visitor-"
HUB_PREFIX = "hf:"
PASSWORD_REALM = "accounts"
"""A realm is what authenticated a name: passwords, a proxy or Hugging Face. A credential is valid in one."""


class Accounts(Protocol):
    """Its methods block: call them off the event loop."""

    def verify(self, name: str, password: str) -> str | None:
        """The account's name as it is stored, if the password is right."""

    def role_of(self, name: str) -> TeamRole | None: ...

    def all(self) -> list[Viewer]: ...

    def add(self, name: str, role: TeamRole, password: str) -> str: ...

    def set_role(self, name: str, role: TeamRole) -> None: ...

    def remove(self, name: str) -> None: ...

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

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock, self._failures = clock, MemoryStorage()

    def attempt(self, name: str, address: str) -> None:
        """A try counts as failed until `succeeded`, so that many at once gain nothing."""
        keys = _keys(name, address)
        wait = max(self._wait(key, self.FREE_TRIES[kind]) for kind, key in keys.items())
        if wait > 0:
            raise BusyError(say("Too many failed log-ins. Try again in {wait} s.", wait=math.ceil(wait)))
        for key in keys.values():
            count = self._failures.get(key) if self._since_failure(key) < self.MEMORY_SECONDS else 0
            for counter, value in ((key, count + 1), (f"when/{key}", int(self._clock() * 1000))):
                self._failures.clear(counter)  # It then expires MEMORY_SECONDS after this failure.
                self._failures.incr(counter, self.MEMORY_SECONDS, value)

    def succeeded(self, name: str, address: str) -> None:
        """The address keeps its earlier failures, or one good account would cover guesses at others."""
        keys = _keys(name, address)
        self._failures.clear(keys["name"])
        self._failures.decr(keys["address"])

    def _wait(self, key: str, free_tries: int) -> float:
        extra = self._failures.get(key) - free_tries
        return 0 if extra < 0 else min(5 << min(extra, 16), self.LONGEST_WAIT) - self._since_failure(key)

    def _since_failure(self, key: str) -> float:
        return self._clock() - self._failures.get(f"when/{key}") / 1000


def _keys(name: str, address: str) -> dict[str, str]:
    return {"name": f"name/{account_name(name)[:100]}", "address": f"address/{address}"}


def is_named(name: str, typed: str) -> bool:
    """Whether a person's name is the one typed, in any case, and with or without Hugging Face's prefix."""
    return account_name(typed) in (account_name(name), account_name(name).removeprefix(HUB_PREFIX))


def check_account_names(typed: Iterable[str], known: Sequence[str]) -> None:
    for name in map(account_name, typed):
        if name not in known:
            guesses = (
                say("The nearest is {near!r}.", near=near)
                for near in difflib.get_close_matches(name, known, 1)
            )
            raise InputError(joined([say("There is no account named {name!r}.", name=name), *guesses]))


def account_name(typed: str) -> str:
    """The name as it is stored. Case and spaces are ignored, because phone keyboards change both."""
    return unicodedata.normalize("NFKC", typed).strip().lower()
