from contextlib import ExitStack

import pytest

from cli.wiring import open_store
from tests.support.databases import fresh_config
from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.team import add_accounts
from vlmdiff.config.file import Config


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """The real app, and its log opened from this process too. Tests keep apart by batch."""
    with ExitStack() as stack:
        simulator = stack.enter_context(Simulator())
        app = stack.enter_context(App(tmp_path_factory.mktemp("log"), simulator.backend("idle")))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VLMDIFF_HOME", app.env["VLMDIFF_HOME"])
            store = stack.enter_context(open_store(Config()))
        yield app, store


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """An app with log-in, on the database under test. It has a `store`, and its people's `tokens`."""
    with ExitStack() as stack:
        simulator, config = stack.enter_context(Simulator()), stack.enter_context(fresh_config())
        env = {"VLMDIFF_ACCESS": "accounts"}
        if config.database_url:
            env["VLMDIFF_DATABASE_URL"] = config.database_url.get_secret_value()
        engines = simulator.backend("a", echo=1) + simulator.backend("b", variant=1)
        app = stack.enter_context(App(tmp_path_factory.mktemp("team"), engines, env))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("VLMDIFF_HOME", app.env["VLMDIFF_HOME"])
            app.store = stack.enter_context(open_store(config))
        app.tokens = add_accounts(app, root="admin", lea="member", ana="annotator", bo="annotator")
        yield app
