import pytest

from tests.engines.servers import checks
from tests.engines.servers.checks import BETWEEN_TEXTS, DESCRIBE, LOCATE, TEXT
from tests.engines.support import other_servers
from tests.support.toy import picture, saved
from vlmdiff.diff.stages import stage_of


@pytest.fixture(scope="module")
def server():
    with other_servers.llama_cpp() as backend:
        yield backend


class TestLlamaCpp(checks.EveryServer):
    engine = "llama.cpp"


@pytest.mark.parametrize("parts", [DESCRIBE, TEXT], ids=["image", "text"])
async def test_a_system_prompt_in_its_template_file_is_shown_and_proven(diagnosed, planted_template, parts):
    with other_servers.llama_cpp("--chat-template-file", planted_template) as planted:
        checks.assert_planted_system_is_proven(*await diagnosed(planted, *parts), "--chat-template-file")


async def test_it_needs_no_models_name(diagnosed, server):
    result, findings = await diagnosed(server.replace(model=None), *TEXT)
    assert (result.engine.model, result.seen("prompt_token_ids"), findings) == ("model.gguf", True, [])


async def test_it_confirms_its_settings_and_obeys_them(diagnosed, server):
    result, _ = await diagnosed(server, *DESCRIBE, repetition_penalty=30, max_tokens=12, top_k=3)
    asked = {"temperature": 0, "top_k": 3, "top_p": 1, "min_p": 0, "repetition_penalty": 30, "max_tokens": 12}
    assert result.settings.items() >= asked.items()
    assert result.verdict == "identical"


async def test_the_special_tokens_that_it_does_not_stream_are_fetched(diagnosed, server):
    result, findings = await diagnosed(server, *LOCATE)
    assert [result.pieces[token] for token in result.token_ids[-2:]] == ["<|box_end|>", "<|im_end|>"]
    assert (result.verdict, findings) == ("identical", [])


async def test_it_keeps_its_logprobs_beside_tools(diagnosed, server):
    tools = [{"type": "function", "function": {"name": "zoom", "parameters": {"type": "object"}}}]
    result, _ = await diagnosed(server, *DESCRIBE, tools=tools)
    assert (result.raw_request["tools"], result.seen("logprobs")) == (tools, True)


async def test_as_an_unknown_server_its_habits_are_not_taken_for_its_language_model(diagnosed, server):
    plain = server.replace(engine="openai-plain")
    assert [(await diagnosed(plain, *parts))[1] for parts in (BETWEEN_TEXTS, LOCATE)] == [[], []]
    resized = ("Look:", saved(picture(side=448)), "and", saved(picture("blue")), "Describe the image.")
    _, findings = await diagnosed(plain, *resized)
    assert [stage_of(finding) for finding in findings] == ["resize"]
