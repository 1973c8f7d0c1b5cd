import pytest

from tests.engines.servers import checks
from tests.engines.servers.checks import DESCRIBE, LOCATE, OWN_SYSTEM, PLANTED
from tests.engines.support import other_servers


@pytest.fixture(scope="module")
def server():
    with other_servers.ms_swift("--system", PLANTED) as backend:
        yield backend


class TestMsSwift(checks.EveryServer):
    engine = "ms-swift"


async def test_the_prompt_of_its_system_flag_is_shown_and_proven(diagnosed, server):
    checks.assert_planted_system_is_proven(*await diagnosed(server, *DESCRIBE), "--system")


async def test_a_list_form_system_message_is_answered_and_its_complaint_shown(diagnosed, server):
    result, findings = await diagnosed(server, *DESCRIBE, system=("Be exact.",))
    assert (result.verdict, findings) == ("identical", [])
    assert "sent as a string. It said: new_str" in result.notes[0]


async def test_that_it_ignores_response_format_is_reported(diagnosed, server):
    result, findings = await diagnosed(server, *DESCRIBE, json_mode=True, max_tokens=12, **OWN_SYSTEM)
    assert result.support["json_mode"].how == "unsupported"
    assert "ignores response_format" in findings[0].fix


async def test_that_it_ignores_penalties_is_reported(diagnosed, server):
    plain, penalised = [
        (await diagnosed(server, *LOCATE, presence_penalty=value, frequency_penalty=value))[0]
        for value in (0, 2)
    ]
    assert penalised.logprobs == plain.logprobs
    assert "ignores it" in penalised.support["presence_penalty"].note
