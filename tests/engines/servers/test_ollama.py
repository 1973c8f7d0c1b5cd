import pytest

from tests.engines.servers import checks
from tests.engines.servers.checks import DESCRIBE, PLANTED, TEXT
from tests.engines.support import other_servers


@pytest.fixture(scope="module")
def server():
    with other_servers.ollama(toy=f"SYSTEM {PLANTED}") as backend:
        yield backend


class TestOllama(checks.EveryServer):
    engine = "ollama"
    habits = (("prompt_whitespace", "proven"),)


async def test_a_system_prompt_in_its_modelfile_is_shown_and_proven(diagnosed, server):
    checks.assert_planted_system_is_proven(*await diagnosed(server, *TEXT), "SYSTEM")


async def test_that_it_splits_parts_is_shown_and_said(diagnosed, server):
    result, _ = await diagnosed(server, *DESCRIBE)
    assert "[img-0]\n\nDescribe" in result.prompt
    assert "a message of each part" in result.notes[0]
