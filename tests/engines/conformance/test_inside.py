"""Faults planted inside the launched vLLM and LMDeploy, and the guards around their recordings."""

import asyncio
import itertools

import httpx
import pytest

from tests.support.bisecting import bisected, blamed
from tests.support.requests import ask, compare
from tests.support.toy import picture, saved
from vlmdiff.diagnosis.evidence.loaded import other_facts, other_keys, other_weights

MODULES = {
    "vision": ["model.visual.blocks.0"],
    "projector": ["model.visual.merger"],
    "language": ["model.language_model.layers.1"],
    "head": ["lm_head"],
    "positions": [],
    "kv_cache": ["model.language_model.layers.2"],
}
_numbers = itertools.count(1)


def unseen():
    """No other test's picture, since vLLM's caches keep what a fault made of it."""
    image = picture("green", "circle")
    image.putpixel((1, 2), (255 - next(_numbers), 254, 253))
    return saved(image), "Describe the image."


@pytest.fixture(params=("vllm", "lmdeploy"))
def name(request):
    return request.param


@pytest.mark.parametrize("where", MODULES)
async def test_a_planted_fault_is_proven_in_its_module(runners, planters, name, where):
    with planters[name].planted(where):
        run = await compare(runners[0], *unseen(), names=["transformers", name], depth="full", max_tokens=12)
    assert blamed(run) == [("proven", "model", where, *MODULES[where])]


async def test_a_clean_engine_has_no_block_at_fault_while_others_use_it(engines, name):
    """Another request in the recording would be refused, or show as a fault."""
    reference, engine, busy = engines["transformers"].backend, engines[name], True

    async def another_user():
        texts = []
        while busy:
            texts.append((await engine.answer(saved(picture()), "What colour is it?")).text)
            await asyncio.sleep(0.2)
        return texts

    other = asyncio.create_task(another_user())
    try:
        found = [await bisected(reference, engine.backend, *ask(*unseen())) for _ in range(2)]
    finally:
        busy = False
    for measured in found:
        assert len(measured.blocks) >= 6 and not any(block.at_fault for block in measured.blocks)
        assert not measured.other_positions
    assert len(set(await other)) == 1


async def test_what_each_loaded_agrees(engines, name):
    sides = [await engines[one].backend.loaded() for one in ("transformers", name)]
    assert other_keys(*sides) == other_facts(*sides) == []
    modules = ("model.language_model.layers.1", "model.visual.blocks.0", "model.visual.merger")
    found = [other_weights(*sides, module) for module in modules]
    readable = [one.candidate for one in found if one]
    assert not any(readable)
    assert len(readable) == len(modules) or name == "vllm"  # on a CPU, its kernels take the matrices over


async def test_the_routes_in_vllm_need_its_key(engines):
    endpoint = engines["vllm"].backend.endpoint
    async with httpx.AsyncClient(base_url=endpoint.url, trust_env=False) as client:
        assert endpoint.url.startswith("http://127.0.0.1:")
        for method, route in (("GET", "loaded"), ("GET", "a/recording"), ("POST", "a/v1/chat/completions")):
            for headers in ({}, {"Authorization": "Bearer wrong"}):
                assert (await client.request(method, f"/vlmdiff/{route}", headers=headers)).status_code == 401
        own = {"Authorization": f"Bearer {endpoint.key}"}
        assert (await client.get("/vlmdiff/loaded", headers=own)).json()["weights"]
        elsewhere = own | {"X-Forwarded-For": "192.0.2.1"}  # uvicorn believes a proxy on loopback
        assert (await client.get("/vlmdiff/loaded", headers=elsewhere)).status_code == 401
