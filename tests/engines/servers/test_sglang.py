import pytest

from tests.engines.servers import checks
from tests.engines.servers.checks import DESCRIBE, LOCATE, OWN_SYSTEM
from tests.engines.support import other_servers


@pytest.fixture(scope="module")
def server(planted_template):
    with other_servers.sglang("--chat-template", planted_template) as backend:
        yield backend


class TestSglang(checks.EveryServer):
    engine = "sglang"


async def test_a_system_prompt_in_its_template_is_shown_and_proven(diagnosed, server):
    checks.assert_planted_system_is_proven(*await diagnosed(server, *DESCRIBE), "--chat-template")


async def test_the_logprobs_that_it_does_not_stream_are_fetched(diagnosed, server):
    result, _ = await diagnosed(server, *LOCATE, **OWN_SYSTEM)
    assert result.pieces[result.logprobs[0].id] == "<|box_start|>"
    assert (result.verdict, result.engine.version) == ("identical", "1.0.1")


async def test_a_penalty_that_is_in_its_logprobs_is_not_taken_for_one_that_it_ignored(diagnosed, server):
    result, findings = await diagnosed(server, *LOCATE, presence_penalty=2, frequency_penalty=2, **OWN_SYSTEM)
    assert (result.verdict, findings) == ("inconclusive", [])
