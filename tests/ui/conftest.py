from contextlib import ExitStack

import pytest

from cli.wiring import open_store
from tests.support.server import App
from tests.support.simulated import Simulator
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
