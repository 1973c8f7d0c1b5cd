import pytest

from tests.engines.servers import checks
from tests.engines.servers.checks import DESCRIBE, LOCATE, kinds
from tests.engines.support import other_servers


@pytest.fixture(scope="module")
def server():
    with other_servers.transformers_serve() as backend:
        yield backend


class TestTransformersServe(checks.EveryServer):
    engine = "transformers-serve"


async def test_it_takes_its_other_settings_in_generation_config(diagnosed, server):
    plain, penalised = [
        (await diagnosed(server, *DESCRIBE, repetition_penalty=value, max_tokens=12))[0] for value in (1, 30)
    ]
    assert (plain.verdict, penalised.verdict) == ("identical", "identical")
    assert plain.text != penalised.text


async def test_it_answers_without_the_stop_string_that_it_fails_on(diagnosed, server):
    result, findings = await diagnosed(server, *DESCRIBE, stop=(" square",))
    assert (result.support["stop"].how, "get_vocab" in result.support["stop"].note) == ("unsupported", True)
    assert [finding.cause for finding in findings] == ["stop_tokens"]


async def test_the_special_tokens_that_it_keeps_are_named(diagnosed, server):
    assert kinds((await diagnosed(server, *LOCATE))[1]) == [("kept_specials", "observed")]


async def test_as_an_unknown_server_it_answers_too(diagnosed, server):
    result, findings = await diagnosed(server.replace(engine="openai-plain"), *DESCRIBE)
    assert (result.verdict, findings) == ("identical", [])
