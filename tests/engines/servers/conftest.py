"""Real servers on the toy, each attached as `engine = "openai"` beside one transformers reference."""

import pytest

from backends.registry import build_pool
from cli.wiring import open_store
from tests.engines.support import configs
from tests.support.requests import compare
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.pool import BackendPool


@pytest.fixture(scope="package")
async def reference():
    pool = build_pool(Config(backends={"hf": configs.transformers()}))
    yield pool.get("hf")
    await pool.close()


@pytest.fixture
async def diagnosed(reference):
    """`await diagnosed(backend, *parts, **options)` is that server's result, and its findings."""

    async def run(backend, *parts, **options):
        own = build_pool(Config(backends={"server": backend.replace(dtype="auto")}))
        config = Config(backends={"hf": reference.config, **own.config.backends})
        pool = BackendPool(
            config, {"hf": reference.backend, "server": own.get("server").backend}, own.vocabularies
        )
        try:
            done = await compare(Runner(pool, store), *parts, depth="full", **options)
        finally:
            await own.close()
        result = done.result("server")
        assert (result.status, result.error, done.diagnosis.note) == ("ok", None, "")
        return result, [finding for finding in done.findings if finding.backend == "server"]

    with open_store(Config()) as store:
        yield run


@pytest.fixture(scope="package")
def planted_template(toy, tmp_path_factory):
    """The toy's template, with a system turn for a conversation that has none."""
    file = tmp_path_factory.mktemp("template") / "planted.jinja"
    default = "{{ '' if messages[0].role == 'system' else '<|im_start|>system\\nBe brief.<|im_end|>\\n' }}"
    file.write_text(default + (toy / "chat_template.jinja").read_text("utf-8"), "utf-8")
    return file
