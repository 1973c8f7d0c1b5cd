"""Every real engine, launched and attached, on a toy whose generation_config.json is full of traps."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack

import pytest

from cli.wiring import build_runner, open_store
from tests.engines.conformance.engine import Engine
from tests.engines.support import configs, servers
from tests.support.planter import Planter
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config

OTHER_DEFAULTS = {
    "do_sample": True,
    "temperature": 1.9,
    "top_k": 1,
    "top_p": 0.01,
    "min_p": 0.99,
    "repetition_penalty": 30.0,
    "max_new_tokens": 2,
}
"""Any one of these that leaked in would fail a test: the answer would be cut, garbled or never sampled."""
LAUNCHED = ("transformers", "vllm", "lmdeploy")
ATTACHED = (
    *(f"{name}-by-url" for name in LAUNCHED),
    *("vllm-without-flags", "lmdeploy-api-server", "openai", "openai-without-ids"),
)


@pytest.fixture(scope="package")
def model(toy, tmp_path_factory):
    folder = shutil.copytree(toy, tmp_path_factory.mktemp("models") / "toy")
    file = folder / "generation_config.json"
    own = {key: value for key, value in json.loads(file.read_text()).items() if key.endswith("_token_id")}
    file.write_text(json.dumps(own | OTHER_DEFAULTS))
    return folder


@pytest.fixture(scope="package")
def processor(toy):
    """transformers called directly: where expected prompts, IDs and pixels come from."""
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(toy)


@pytest.fixture(scope="package")
def planters(tmp_path_factory):
    return {name: Planter(tmp_path_factory.mktemp("planting")) for name in LAUNCHED}


@pytest.fixture(scope="package")
async def runners(model, planters):
    """One runner whose engines vlmdiff launches, and one that attaches to those and to two plain servers."""
    async with AsyncExitStack() as stack:
        store = stack.enter_context(open_store(Config()))
        environment = stack.enter_context(pytest.MonkeyPatch.context())

        async def runner_of(backends):
            runner = await stack.enter_async_context(
                build_runner(Config(backends=backends, limits={"columns": 12}), store)
            )
            await asyncio.gather(
                *(configured.backend.ready() for configured in runner.pool.backends.values())
            )
            return runner

        # On one GPU, vLLM measures free memory as it starts, and must not see others taking it.
        vllm = stack.enter_context(servers.vllm_server(model, evidence=False, wait=configs.ON_GPU))
        lmdeploy = stack.enter_context(servers.lmdeploy_server(model, wait=configs.ON_GPU))
        on_gpu = {"gpus": (0,)} if configs.ON_GPU else {}
        launched = await runner_of(
            {name: getattr(configs, name)(model, env=planters[name].env, **on_gpu) for name in LAUNCHED}
        )
        attached = {
            "vllm-without-flags": servers.wait_for(vllm),
            "lmdeploy-api-server": servers.wait_for(lmdeploy),
            "openai": vllm.replace(engine="openai-plain"),
            "recognised-vllm": vllm.replace(engine="openai"),
            "recognised-lmdeploy": lmdeploy.replace(engine="openai"),
            "openai-without-ids": vllm.replace(
                engine="openai-plain",
                options=dict.fromkeys(
                    ("return_token_ids", "return_tokens_as_token_ids", "return_prompt_text"), False
                ),
            ),
        }
        for name, configured in launched.pool.backends.items():
            endpoint, variable = configured.backend.endpoint, f"KEY_OF_{name.upper()}"
            environment.setenv(variable, endpoint.key)
            attached[f"{name}-by-url"] = BackendConfig(
                engine=name, model=str(model), url=endpoint.url, api_key_env=variable
            )
        yield launched, await runner_of(attached)


@pytest.fixture(scope="package")
def engines(runners):
    return {name: Engine(runner, name) for runner in runners for name in runner.pool.backends}


@pytest.fixture(params=(*LAUNCHED, *ATTACHED))
def engine(request, engines):
    return engines[request.param]
