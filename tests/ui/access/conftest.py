import secrets

import pytest

from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.team import add_accounts, bearer

PUBLIC = """
[access]
mode = "public"
[access.visitors]
runs_per_hour = 4
megabytes = 0.2
request_megabytes = 1
visitors_per_address = 1000
"""


@pytest.fixture(scope="session")
def simulator():
    with Simulator() as running:
        yield running


@pytest.fixture(scope="session")
def public(tmp_path_factory, simulator):
    """A public server that also has a team. Its engines begin their answers with the question."""
    keyed = 'api_key_env = "ENGINE_KEY"'
    config = simulator.backend("left", settings=keyed, echo=1) + simulator.backend("right", echo=1, variant=1)
    with App(tmp_path_factory.mktemp("public"), config + PUBLIC, {"ENGINE_KEY": secrets.token_hex()}) as app:
        app.team = add_accounts(app, admin="admin", member="member", annotator="annotator", other="annotator")
        yield app


@pytest.fixture
def visitor():
    """The headers of a new visitor."""
    return bearer(secrets.token_hex())
