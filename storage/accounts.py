"""Accounts with hashed passwords, and sessions and API tokens kept as digests."""

import functools
import hashlib
import re
import secrets
import time
import unicodedata

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from storage.db.database import Database
from storage.schema.runs import metadata
from vlmdiff.auth.accounts import SECRET_PREFIX, VISITOR_PREFIX, CredentialKind, account_name
from vlmdiff.auth.viewer import LOCAL, Viewer
from vlmdiff.config.server import TeamRole
from vlmdiff.errors import InputError, NotFoundError
from vlmdiff.sentences import say

SHORTEST_PASSWORD = 10
_NAME = re.compile(r"\w[\w.@+-]{0,63}")
_hasher = PasswordHasher()

accounts = sa.Table(
    "accounts",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.String(16), nullable=False),
    sa.Column("password_hash", sa.Text, nullable=False),
)

credentials = sa.Table(
    "credentials",
    metadata,
    sa.Column("digest", sa.String(64), primary_key=True),
    sa.Column("realm", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False, index=True),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)


class AccountStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, role: TeamRole, password: str) -> str:
        """Returns the name as it is stored."""
        name = account_name(name)
        if not _NAME.fullmatch(name):
            raise InputError(say("A name is up to 64 letters, digits and . _ @ + -, with no spaces."))
        if name == LOCAL.name or name.startswith(VISITOR_PREFIX):
            raise InputError(say("The name {name!r} is reserved. Pick another.", name=name))
        row = accounts.insert().values(name=name, role=role, password_hash=_hash(password))
        try:
            self._database.execute(row)
        except sa.exc.IntegrityError:
            raise InputError(say("There is already an account named {name!r}.", name=name)) from None
        return name

    def all(self) -> list[Viewer]:
        rows = self._database.rows(sa.select(accounts).order_by(accounts.c.name))
        return [Viewer(name=row.name, role=row.role) for row in rows]

    def role_of(self, name: str) -> TeamRole | None:
        return self._database.scalar(sa.select(accounts.c.role).where(_named(name)))

    def set_role(self, name: str, role: TeamRole) -> None:
        self._change(name, accounts.update().values(role=role), log_out=False)

    def set_password(self, name: str, password: str) -> None:
        self._change(name, accounts.update().values(password_hash=_hash(password)), log_out=True)

    def remove(self, name: str) -> None:
        """Their runs and votes stay."""
        self._change(name, accounts.delete(), log_out=True)

    def _change(self, name: str, change: sa.Update | sa.Delete, log_out: bool) -> None:
        with self._database.write() as connection:
            if not connection.execute(change.where(_named(name))).rowcount:
                raise NotFoundError(
                    say("There is no account named {name!r}. See `vlmdiff users list`.", name=name)
                )
            if log_out:
                connection.execute(credentials.delete().where(credentials.c.name == account_name(name)))

    def verify(self, name: str, password: str) -> str | None:
        stored = self._database.scalar(sa.select(accounts.c.password_hash).where(_named(name)))
        try:
            _hasher.verify(stored or _decoy(), _encoded(password))
        except (VerificationError, InvalidHashError):
            return None
        return account_name(name) if stored else None

    def issue(self, realm: str, name: str, kind: CredentialKind, days: float) -> str:
        secret, now = SECRET_PREFIX + secrets.token_urlsafe(32), time.time()
        row = {"digest": _digest(secret), "realm": realm, "name": name, "kind": kind}
        with self._database.write() as connection:
            connection.execute(credentials.delete().where(credentials.c.expires_at < now))
            connection.execute(credentials.insert().values(**row, expires_at=now + days * 86_400))
        return secret

    def holder(self, realm: str, secret: str, kind: CredentialKind) -> str | None:
        valid = sa.select(credentials.c.name).where(
            credentials.c.digest == _digest(secret),
            credentials.c.realm == realm,
            credentials.c.kind == kind,
            credentials.c.expires_at > time.time(),
        )
        return self._database.scalar(valid)

    def forget(self, secret: str) -> None:
        self._database.execute(credentials.delete().where(credentials.c.digest == _digest(secret)))

    def revoke(self, name: str, kind: CredentialKind | None = None) -> int:
        owned = credentials.delete().where(credentials.c.name.in_([name, account_name(name)]))
        return self._database.execute(owned.where(credentials.c.kind == kind) if kind else owned)


def _named(name: str) -> sa.ColumnElement[bool]:
    name = account_name(name)
    return accounts.c.name == name if _NAME.fullmatch(name) else sa.false()


def _encoded(password: str) -> bytes:
    """Normalised, because keyboards compose an accented letter in more than one way."""
    return unicodedata.normalize("NFKC", password).encode(errors="surrogatepass")


def _hash(password: str) -> str:
    if len(password) < SHORTEST_PASSWORD:
        raise InputError(
            say(
                "A password needs at least {shortest_password} characters.",
                shortest_password=SHORTEST_PASSWORD,
            )
        )
    return _hasher.hash(_encoded(password))


@functools.cache
def _decoy() -> str:
    """Checked for an unknown name, so that the time taken does not tell which names exist."""
    return _hasher.hash(secrets.token_bytes())


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
