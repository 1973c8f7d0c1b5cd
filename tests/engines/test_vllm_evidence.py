"""What a real vLLM gives when it is attached by its address. It is the one that `engines_app` launched."""

from contextlib import asynccontextmanager

import httpx
import pytest

from backends.launch.sharing import SharedEngine
from cli.wiring import build_runner
from tests.engines.support import configs
from tests.support.requests import compare
from tests.support.server import wait_until
from tests.support.toy import picture, saved
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config

DESCRIBE = "Describe the image."
RED, BLUE = saved(picture("red")), saved(picture("blue"))


@pytest.fixture(scope="module")
def addresses(engines_app):
    def ready():
        files = (engines_app.folder / "home" / "engines").glob("*.json")
        shared = (SharedEngine.model_validate_json(file.read_bytes()) for file in files)
        found = {
            one.log_file.stem.partition("-")[0]: one
            for one in shared
            if one.state == "ready" and one.is_live()
        }
        return found if found.keys() >= {"hf", "vllm"} else None

    return wait_until(ready, 900, "the engines to start")


@pytest.fixture
def attached(addresses, toy, store, monkeypatch):
    def backend(name, engine, **changes):
        monkeypatch.setenv(variable := f"KEY_OF_{name.upper()}", addresses[name].key)
        url = f"http://127.0.0.1:{addresses[name].port}"
        return BackendConfig(engine=engine, url=url, api_key_env=variable, dtype=configs.DTYPE, **changes)

    @asynccontextmanager
    async def runner(gateway=None, **changes):
        """`gateway(request)` may change each request on its way to vLLM."""
        backends = {"hf": backend("hf", "transformers"), "prod": backend("vllm", "vllm", **changes)}
        async with build_runner(Config(model=str(toy), backends=backends), store) as started:
            started.pool.get("prod").backend.client.event_hooks["request"] += [gateway] * bool(gateway)
            yield started

    return runner


def causes(run):
    return [(finding.cause, finding.status) for finding in run.findings if not finding.harmless]


async def one_uuid_for_all(request):
    """As a gateway that names each upload after its session. vLLM then takes two images for one."""
    if b'"uuid"' not in await request.aread():
        body = request.content.replace(b'"type":"image_url"', b'"uuid":"session","type":"image_url"')
        request.stream, request.headers["Content-Length"] = httpx.ByteStream(body), str(len(body))


async def test_an_image_cache_that_holds_an_earlier_image_is_proven_with_no_reset(attached):
    async with attached(one_uuid_for_all) as runner:
        await compare(runner, BLUE, DESCRIBE, depth="static")
        run = await compare(runner, RED, DESCRIBE, depth="full")
    assert run.result("prod").text.startswith("A blue square"), run.result("prod").error
    assert causes(run) == [("stale_cache", "proven")]
    assert run.findings[0].repair.bypass_caches == ("prefix", "image")


async def test_a_fault_in_the_pixels_is_not_taken_for_a_cache(attached):
    async def no_render_route(request):
        request.url = request.url.copy_with(path=request.url.path.replace("/render", "/none"))

    async with attached(no_render_route, overrides={"images": ["invert"]}) as runner:
        run = await compare(runner, RED, DESCRIBE, depth="full")
    assert (run.verdict, run.findings[0].cause) == ("mismatch", "image_pixels")
    assert "stale_cache" not in dict(causes(run))
    assert any("new cache keys" in experiment.description for experiment in run.experiments)


WITHOUT_THE_PROMPT = {"return_token_ids": False, "return_prompt_text": False}


@pytest.mark.parametrize(("more", "source"), [({}, "reconstructed"), ({"prompt_logprobs": 0}, "engine")])
async def test_a_prompt_that_the_answer_lacks_is_fetched_and_labelled_by_its_path(attached, more, source):
    async with attached(options=WITHOUT_THE_PROMPT | more, overrides={"system": "Be brief."}) as runner:
        run = await compare(runner, RED, DESCRIBE, depth="full")
        expected = (await compare(runner, RED, DESCRIBE, system=("Be brief.",), names=["hf"])).result("hf")
    result = run.result("prod")
    assert (result.prompt, result.prompt_token_ids) == (expected.prompt, expected.prompt_token_ids)
    assert (result.source("prompt"), result.source("prompt_token_ids")) == ("reconstructed", source)
    assert result.seen("pixels") == (source == "engine")
    assert causes(run) == [("chat_template", "proven" if source == "engine" else "suspected")]
