"""Each server is recognised, shows what it declares, and has its faults told from its habits."""

import json

import pytest

from backends.registry import ENGINES
from tests.engines.servers.conftest import PLANTED
from tests.support.toy import picture, saved
from vlmdiff.diff.stages import stage_of
from vlmdiff.schema.trace import EVIDENCE

SERVERS = ("llama.cpp", "ms-swift", "transformers-serve", "ollama")
RED, BLUE = saved(picture(side=56)), saved(picture("blue", "circle", "bottom right", side=56))
"""At the size that the model takes, so that no server's own resize has a part."""
DESCRIBE, LOCATE = (RED, "Describe the image."), (RED, "Locate the shape.")
OWN_SYSTEM = {"system": "You are a helpful assistant."}
REQUESTS = {
    "text": ("What colour is it?",),
    "image": DESCRIBE,
    "images between texts": ("Look:", RED, "and", BLUE, "Describe the image."),
    "photo": (saved(picture(side=448).resize((640, 300)), "JPEG"), "Describe the image."),
    "decomposed accents": (RED, "Describe the image. cafe\u0301 e\u0301e\u0301"),
}


def kinds(findings):
    return [(finding.differences[0].kind, finding.status) for finding in findings]


@pytest.mark.parametrize("name", SERVERS)
async def test_it_is_recognised_and_explains_all_that_it_does_not_show(diagnosed, name):
    result, findings = await diagnosed(name, "What colour is it?", **OWN_SYSTEM)
    assert (result.engine.engine, result.verdict, findings, result.notes) == (name, "identical", [], ())
    declared = ENGINES[name].capabilities.evidence
    for piece in EVIDENCE:
        assert result.seen(piece) or declared.get(piece) != "", piece
        assert piece in declared or not result.seen(piece), piece
        assert result.source(piece) != "unavailable" or result.withheld[piece], piece


@pytest.mark.parametrize("name", ["llama.cpp", "llama.cpp-plain", "ms-swift", "transformers-serve"])
@pytest.mark.parametrize("request_", ["image", "images between texts"])
async def test_a_clean_request_has_no_finding(diagnosed, name, request_):
    result, findings = await diagnosed(name, *REQUESTS[request_], **OWN_SYSTEM)
    assert (result.verdict in ("identical", "noise"), findings) == (True, [])


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.parametrize("request_", ["images between texts", "photo", "decomposed accents"])
async def test_its_own_template_resize_and_tokenizer_are_not_blamed_on_the_model(diagnosed, name, request_):
    result, findings = await diagnosed(name, *REQUESTS[request_], **OWN_SYSTEM)
    assert "model" not in [finding.cause for finding in findings]
    assert findings or result.verdict != "mismatch"


async def test_a_resize_between_texts_is_not_taken_for_the_language_model(diagnosed):
    parts = ("Look:", saved(picture(side=448)), "and", saved(picture("blue")), "Describe the image.")
    _, findings = await diagnosed("llama.cpp-plain", *parts)
    assert [stage_of(finding) for finding in findings] == ["resize"]


@pytest.mark.parametrize(
    ("name", "request_", "flag"),
    [
        ("llama.cpp-planted", "image", "--chat-template-file"),
        ("llama.cpp-planted", "text", "--chat-template-file"),
        ("ms-swift", "image", "--system"),
        ("ollama-planted", "text", "SYSTEM"),
    ],
)
async def test_a_system_prompt_that_its_own_flags_plant_is_shown_and_proven(diagnosed, name, request_, flag):
    result, findings = await diagnosed(name, *REQUESTS[request_])
    assert result.prompt.startswith(f"<|im_start|>system\n{PLANTED}<|im_end|>\n<|im_start|>user\n")
    assert result.seen("prompt_token_ids" if name == "ms-swift" else "prompt")
    assert kinds(findings) == [("added_system", "proven")]
    assert flag in findings[0].fix


async def test_llama_cpp_needs_no_models_name(diagnosed):
    result, findings = await diagnosed("llama.cpp-no-model", "What colour is it?")
    assert (result.engine.model, result.seen("prompt_token_ids"), findings) == ("model.gguf", True, [])


async def test_llama_cpp_confirms_its_settings_and_obeys_them(diagnosed):
    result, _ = await diagnosed("llama.cpp", *DESCRIBE, repetition_penalty=30, max_tokens=12, top_k=3)
    asked = {"temperature": 0, "top_k": 3, "top_p": 1, "min_p": 0, "repetition_penalty": 30, "max_tokens": 12}
    assert result.settings.items() >= asked.items()
    assert result.verdict == "identical"


async def test_the_special_tokens_that_llama_cpp_does_not_stream_are_fetched(diagnosed):
    result, findings = await diagnosed("llama.cpp", *LOCATE)
    assert [result.pieces[token] for token in result.token_ids[-2:]] == ["<|box_end|>", "<|im_end|>"]
    assert (result.verdict, findings) == ("identical", [])


async def test_llama_cpp_keeps_its_logprobs_beside_tools(diagnosed):
    tools = [{"type": "function", "function": {"name": "zoom", "parameters": {"type": "object"}}}]
    result, _ = await diagnosed("llama.cpp", *DESCRIBE, tools=tools)
    assert (result.raw_request["tools"], result.seen("logprobs")) == (tools, True)


async def test_ms_swift_answers_a_list_form_system_message_and_its_complaint_is_shown(diagnosed):
    result, findings = await diagnosed("ms-swift", *DESCRIBE, system=("Be exact.",))
    assert (result.verdict, findings) == ("identical", [])
    assert "sent as a string. It said: new_str" in result.notes[0]


async def test_what_ms_swift_ignores_is_reported(diagnosed):
    result, findings = await diagnosed("ms-swift", *DESCRIBE, json_mode=True, max_tokens=12, **OWN_SYSTEM)
    assert result.support["json_mode"].how == "unsupported"
    assert "ignores response_format" in findings[0].fix
    plain, penalised = [
        (await diagnosed("ms-swift", *LOCATE, presence_penalty=value, frequency_penalty=value))[0]
        for value in (0, 2)
    ]
    assert penalised.logprobs == plain.logprobs
    assert "ignores it" in penalised.support["presence_penalty"].note


async def test_ollama_splits_parts_and_that_is_reported_and_proven(diagnosed):
    result, findings = await diagnosed("ollama", *DESCRIBE)
    assert "[img-0]\n\nDescribe" in result.prompt
    assert "a message of each part" in result.notes[0]
    assert kinds(findings) == [("prompt_whitespace", "proven")]


async def test_transformers_serve_takes_its_other_settings_in_generation_config(diagnosed):
    plain, penalised = [
        (await diagnosed("transformers-serve", *DESCRIBE, repetition_penalty=value, max_tokens=12))[0]
        for value in (1, 30)
    ]
    assert (plain.verdict, penalised.verdict) == ("identical", "identical")
    assert plain.text != penalised.text


async def test_transformers_serve_answers_without_the_stop_string_that_it_fails_on(diagnosed):
    result, findings = await diagnosed("transformers-serve", *DESCRIBE, stop=(" square",))
    assert (result.support["stop"].how, "get_vocab" in result.support["stop"].note) == ("unsupported", True)
    assert [finding.cause for finding in findings] == ["stop_tokens"]


@pytest.mark.parametrize("name", ["ms-swift", "transformers-serve"])
async def test_special_tokens_that_stay_in_the_text_are_a_matter_of_text(diagnosed, name):
    _, findings = await diagnosed(name, *LOCATE, system="")
    assert "kept_specials" in dict(kinds(findings))
    assert "model" not in [finding.cause for finding in findings]


@pytest.mark.parametrize("name", ["llama.cpp", "transformers-serve", "ollama"])
async def test_a_stop_token_that_it_cannot_take_is_named(diagnosed, name, toy_tokens):
    _, findings = await diagnosed(name, *DESCRIBE, stop_token_ids=(toy_tokens["Ġsquare"],))
    assert [f.differences[0].kind for f in findings if f.cause != "chat_template"] == ["unsupported_setting"]


@pytest.fixture
def toy_tokens(toy):
    return json.loads((toy / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
