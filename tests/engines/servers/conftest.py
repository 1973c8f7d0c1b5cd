"""Real servers on the toy, each attached as `engine = "openai"` beside a transformers reference."""

from contextlib import ExitStack

import pytest

from cli.wiring import build_runner, open_store
from tests.engines.support import configs, other_servers, servers
from tests.support.requests import compare
from vlmdiff.config.file import Config

PLANTED = "Be brief."


@pytest.fixture(scope="package")
def backends(toy, tmp_path_factory):
    """ms-swift is slow to start, so there is one, with a planted default that a system message replaces."""
    template = tmp_path_factory.mktemp("llama-cpp") / "template.jinja"
    system = f"{{{{ '<|im_start|>system\\n{PLANTED}<|im_end|>\\n' }}}}"
    template.write_text(system + (toy / "chat_template.jinja").read_text("utf-8"), "utf-8")
    with ExitStack() as stack:
        started = {
            "ms-swift": other_servers.ms_swift("--system", PLANTED, wait=False),
            "transformers-serve": other_servers.transformers_serve(wait=False),
            "llama.cpp": other_servers.llama_cpp(),
            "llama.cpp-planted": other_servers.llama_cpp("--chat-template-file", template),
            "ollama": other_servers.ollama(toy="", planted=f"SYSTEM {PLANTED}"),
        }
        found = {name: stack.enter_context(server).replace(dtype="auto") for name, server in started.items()}
        for backend in found.values():
            servers.wait_for(backend)
        yield found | {
            "ollama": found["ollama"].replace(served_name="toy"),
            "ollama-planted": found["ollama"].replace(served_name="planted"),
            "llama.cpp-plain": found["llama.cpp"].replace(engine="openai-plain"),
            "llama.cpp-no-model": found["llama.cpp"].replace(model=None),
        }


@pytest.fixture(scope="package")
async def diagnosed(backends):
    """`await diagnosed(NAME, *parts, **options)` is that server's result, and its findings."""
    config = Config(backends={"hf": configs.transformers(), **backends})
    with open_store(config) as store:
        async with build_runner(config, store) as runner:

            async def run(name, *parts, **options):
                done = await compare(runner, *parts, names=("hf", name), depth="full", **options)
                result = done.result(name)
                assert (result.status, result.error, done.diagnosis.note) == ("ok", None, "")
                return result, [finding for finding in done.findings if finding.backend == name]

            yield run
