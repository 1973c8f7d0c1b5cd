"""The log on a machine whose disk does not outlive it, and on a SQLite file that will not take a write."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from cli.server.upkeep import upkeep
from cli.wiring import Core, open_store
from storage.maintenance.bucket import Mirror
from tests.support.stored_runs import found, keep
from vlmdiff.config.file import Config, home
from vlmdiff.errors import StorageError


@pytest.fixture
def bucket(tmp_path):
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket"


@pytest.fixture
def boot(bucket, tmp_path_factory, monkeypatch):
    @contextmanager
    def on_a_new_disk():
        monkeypatch.setenv("VLMDIFF_HOME", str(tmp_path_factory.mktemp("disk")))
        with open_store(Config(bucket={"folder": bucket})) as store:
            yield store

    return on_a_new_disk


async def test_a_clean_stop_loses_nothing(boot, bucket):
    with boot() as store:
        async with upkeep(Core(Config(bucket={"folder": bucket}), "", store, None)):
            keep(store, "Last")
    with boot() as store:
        assert found(store) == ["Last"]


def test_a_copy_cut_short_by_a_crash_is_passed_over(boot, bucket):
    with boot() as store:
        mirror = Mirror(store.database, bucket)
        for question in ("One", "Two", "Three", "Four"):
            keep(store, question)
            mirror.save_if_changed()
    copies = sorted(bucket.iterdir())
    assert len(copies) == 3
    copies[-1].write_bytes(copies[-1].read_bytes()[:5000])
    with boot() as store:
        assert found(store) == ["Three", "Two", "One"]
    for copy in copies:
        copy.write_bytes(b"")
    with pytest.raises(StorageError, match="No copy"), boot():
        pass


def test_an_idle_server_uploads_nothing(boot, bucket):
    with boot() as store:
        mirror = Mirror(store.database, bucket)
        for _ in range(2):
            store.heartbeat()
            mirror.save_if_changed()
    assert len(list(bucket.iterdir())) == 1


@pytest.mark.parametrize(("folder", "said"), [("missing", "Mount the bucket"), (".", "inside the bucket")])
def test_a_bucket_that_would_not_keep_the_runs_is_refused(tmp_path, monkeypatch, folder, said):
    monkeypatch.setenv("VLMDIFF_HOME", str(tmp_path / "home"))
    with pytest.raises(StorageError, match=said), open_store(Config(bucket={"folder": tmp_path / folder})):
        pass


def test_a_lock_that_outlasts_the_wait_and_a_full_disk_are_each_named(boot, monkeypatch):
    monkeypatch.setattr("storage.db.database.BUSY_SECONDS", 0.05)
    with boot() as store:
        with closing(sqlite3.connect(home() / "runs.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StorageError, match="locked by another program"):
                keep(store, "Refused")
        with pytest.raises(StorageError, match="disk is full"), store.database.write() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 1")
            connection.exec_driver_sql("INSERT INTO blobs VALUES ('a', 1, zeroblob(1000000))")
        assert found(store) == []
