from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def toy_servers():
    """The toy behind OpenAI's API, twice. One leaves the system message out."""
    from benchmarks.bug_reports.faults.prompts import NoSystem
    from benchmarks.bug_reports.own_engine.engine import Engine
    from benchmarks.bug_reports.own_engine.server import serving

    with (
        serving(Engine("float32"), "plain", "") as good,
        serving(NoSystem("float32"), "plain", "") as without_system,
    ):
        yield SimpleNamespace(good=good, without_system=without_system)
