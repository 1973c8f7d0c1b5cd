"""Which server is at an address, and what happens when that changes."""

import httpx
import pytest

from tests.backends.chat.scripted import Scripted, hello, refusal
from tests.support.fakes import NoVocabularies
from tests.support.requests import compare
from vlmdiff.config.file import Config
from vlmdiff.diagnosis.columns import cases
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.pool import BackendPool

OLLAMA = {"/api/version": {"version": "0.24.0"}, "/api/ps": {"models": []}}


def owned_by(*owners):
    return {"/v1/models": {"data": [{"id": f"m{n}", "owned_by": owner} for n, owner in enumerate(owners)]}}


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr("backends.recognition.backend.SHORTEST_SWAP", 0)
    monkeypatch.setattr("backends.recognition.backend._PATIENCE", 0)


@pytest.mark.parametrize(
    ("routes", "engine"),
    [
        (owned_by("vllm"), "vllm"),
        (owned_by("lmdeploy"), "lmdeploy"),
        (owned_by("llamacpp"), "llama.cpp"),
        (owned_by("sglang"), "sglang"),
        (owned_by("swift"), "ms-swift"),
        (owned_by("our-team") | {"/openapi.json": {"paths": {"/infer/": {}}}}, "ms-swift"),
        (owned_by("library") | OLLAMA, "ollama"),
        (owned_by("Qwen") | {"/openapi.json": {"paths": {"/load_model": {}}}}, "transformers-serve"),
        (owned_by("openai"), "openai"),
        (owned_by("vllm", "sglang"), "openai"),
        (owned_by("x") | {"/api/version": {"version": "1"}, "/openapi.json": {"paths": 3}}, "openai"),
        (owned_by("x") | dict.fromkeys(OLLAMA, lambda _: httpx.Response(401)), "openai"),
    ],
)
async def test_a_server_is_known_by_what_it_says_of_itself(routes, engine):
    result = await Scripted(hello, routes=routes, served_name="m0").answer()
    assert (result.engine.engine, result.config["engine"], result.text) == (engine, "openai", "Hello")


async def test_the_plain_engine_asks_for_nothing_but_openais_routes():
    server = Scripted(hello, "openai-plain", owned_by("llamacpp"))
    await server.answer()
    assert {request.url.path for request in server.requests} == {"/v1/models", "/v1/chat/completions"}


@pytest.mark.usefixtures("no_pause")
async def test_a_server_that_takes_anothers_place_is_asked_in_its_own_terms():
    server = Scripted(hello, routes=owned_by("llamacpp"))
    first = await server.answer()
    server.routes |= owned_by("sglang")
    second = await server.answer()
    assert (first.engine.engine, first.raw_request["top_k"]) == ("llama.cpp", 0)
    assert (second.engine.engine, second.raw_request["top_k"]) == ("sglang", -1)
    assert "SGLang" in server.backend.capabilities.fixes["chat_template"]
    server.routes |= owned_by("nobody")
    assert (await server.answer()).engine.engine == "openai"


async def test_a_failed_request_has_it_look_again_at_once():
    server = Scripted(hello, routes=owned_by("x"))
    await server.answer()
    server.routes |= OLLAMA
    server.reply = lambda _: refusal("No such model", 404)
    await server.result()
    server.reply = hello
    assert (await server.answer()).engine.engine == "ollama"


@pytest.mark.usefixtures("no_pause")
async def test_an_unchanged_server_is_asked_only_for_its_models_again():
    server = Scripted(hello, routes=owned_by("x"))
    await server.answer()
    server.requests.clear()
    await server.answer()
    assert {request.url.path for request in server.requests} == {"/v1/models", "/v1/chat/completions"}


@pytest.mark.parametrize(("owner", "same"), [("llamacpp", True), ("sglang", False)])
async def test_a_stored_run_is_examined_only_on_the_server_that_answered_it(store, owner, same):
    def pool_of(owner):
        server = Scripted(hello, routes=owned_by(owner))
        return BackendPool(Config(backends={"it": server.config}), {"it": server.backend}, NoVocabularies())

    run = await compare(Runner(pool_of("llamacpp"), store), "Hi", depth="static")
    ((case, _),) = await cases(run, {}, pool_of(owner))
    assert (case.can_ask, "llama-server" in case.candidate.fixes.get("chat_template", "")) == (same, same)
    assert "SGLang" not in str(case.candidate.fixes)
