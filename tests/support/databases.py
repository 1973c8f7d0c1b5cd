"""The database under test: SQLite, or with VLMDIFF_TEST_POSTGRES=1 a private PostgreSQL."""

import atexit
import functools
import os
from contextlib import ExitStack, contextmanager

from tests.support.postgres import new_database, postgres_server
from vlmdiff.config.file import Config

ON_POSTGRES = bool(os.environ.get("VLMDIFF_TEST_POSTGRES"))


@functools.cache
def shared_server():
    """One PostgreSQL for the whole test process."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(postgres_server())


@contextmanager
def fresh_config():
    """A Config for an empty database. On SQLite that is runs.db in VLMDIFF_HOME, which the caller sets."""
    if ON_POSTGRES:
        with new_database(shared_server()) as url:
            yield Config(database_url=url)
    else:
        yield Config()
