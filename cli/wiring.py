"""Joining config, backends and store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backends.defaults import with_defaults
from backends.launch.process import NO_TELEMETRY
from backends.registry import build_pool
from storage.db.database import Database
from storage.db.migrate import migrate
from storage.indexers import INDEXERS
from storage.maintenance.bucket import restore
from storage.runs.store import RunStore
from vlmdiff.config.file import Config, home, load_config
from vlmdiff.runs.runner import Runner

os.environ.update(NO_TELEMETRY, GRADIO_ANALYTICS_ENABLED="False")
# Gradio would otherwise put its last 10,000 events through pandas after each one, for a page that is off.
os.environ.update(GRADIO_ANALYTICS_MAX_EVENTS="1", GRADIO_ANALYTICS_CACHE_FREQUENCY=str(10**15))


@dataclass(frozen=True)
class Core:
    """What a server is built from. `notice` describes the default backends, if the config names none."""

    config: Config
    notice: str
    store: RunStore
    runner: Runner


def read_config(
    path: Path | None, model: str | None = None, trust_remote_code: bool = False
) -> tuple[Config, str]:
    """The config with this machine's defaults, and a sentence about them if any were needed."""
    return with_defaults(load_config(path).with_flags(model, trust_remote_code))


def connect(config: Config) -> Database:
    """The database as it is, not migrated."""
    return Database(config.database_url.get_secret_value() if config.database_url else home() / "runs.db")


@contextmanager
def open_store(config: Config) -> Iterator[RunStore]:
    database = connect(config)
    try:
        if config.bucket and database.file:
            restore(config.bucket.folder, database.file)
        migrate(database)
    except BaseException:
        database.close()
        raise
    store = RunStore(database, INDEXERS)
    try:
        yield store
    finally:
        store.close()


def build_runner(config: Config, store: RunStore) -> Runner:
    """Use it with `async with`. Each engine starts when it is first needed."""
    return Runner(build_pool(config), store)
