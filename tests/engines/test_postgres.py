"""The log on a real PostgreSQL."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from storage.db.database import Database
from tests.support import postgres
from tests.support.page_client import PageClient
from tests.support.paths import ROOT
from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.team import add_accounts
from tests.support.toy import picture, saved
from vlmdiff.errors import StorageError


@pytest.mark.parametrize(
    "tests", ["tests/storage", "tests/ui/review/test_team.py tests/ui/batch/test_grid.py"]
)
def test_the_same_tests_pass_on_postgresql(tests):
    path = f"{postgres.programs()}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *tests.split()],
        cwd=ROOT,
        env=os.environ | {"VLMDIFF_TEST_POSTGRES": "1", "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:]


@pytest.fixture(scope="module")
def url():
    with postgres.postgres_server() as server:
        yield server


def test_a_wrong_password_is_reported_and_not_shown(url):
    wrong = f"postgresql://vlmdiff:not-this-one@{url.rpartition('@')[2]}"
    with pytest.raises(StorageError, match="password authentication failed") as failure:
        Database(wrong).check()
    assert "not-this-one" not in str(failure.value)


async def test_two_app_processes_share_runs_search_accounts_and_stopping(url, tmp_path):
    with Simulator() as engines, ExitStack() as running:
        config = engines.backend("quick") + engines.backend("stuck", fault="hang")
        env = {"VLMDIFF_DATABASE_URL": url, "VLMDIFF_ACCESS": "accounts"}
        apps = [App(tmp_path / name, config, env) for name in ("one", "two")]
        with ThreadPoolExecutor() as pool:  # both find an empty database, and only one may migrate it
            list(pool.map(running.enter_context, apps))
        ann = add_accounts(apps[0], ann="member")["ann"]
        async with PageClient(apps[0].url, ann) as one, PageClient(apps[1].url, ann) as two:
            image = await one.upload(saved(picture()))
            run = await two.finished(await two.start("Find the zebra.", image, ["quick"]))
            assert await one.stored(run["id"]) == run
            assert run["id"] in (await one.http.get("history/runs", params={"q": "zebra"})).text
            assert run["id"] not in (await one.http.get("history/runs", params={"q": "giraffe"})).text

            stopped = await one.start("Wait.", engines=["stuck"])
            await two.click("stop", stopped)
            assert (await two.finished(stopped))["results"][0]["status"] == "cancelled"

            abandoned = await one.start("Wait.", engines=["stuck"])
            apps[0].kill()
            assert (await two.finished(abandoned))["state"] == "interrupted"
    assert not list(tmp_path.rglob("runs.db"))
