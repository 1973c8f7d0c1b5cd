"""From a config to backends. Adding an engine is one module and one line here."""

from collections.abc import Callable

from backends.lmdeploy.attached import AttachedLMDeployBackend
from backends.lmdeploy.pipeline import LMDeployWorkerBackend
from backends.openai.backend import OpenAIBackend
from backends.script.backend import ScriptBackend
from backends.transformers.backend import TransformersBackend
from backends.vllm.backend import VllmBackend
from backends.vllm.launched import LaunchedVllmBackend
from backends.vocabulary import ModelFiles
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.runtime.backend import Backend, Vocabularies
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.transforms.overrides import Overrides

Adapter = Callable[[str, BackendConfig, Vocabularies], Backend]


def _worker(adapter: Callable[[str, BackendConfig], Backend]) -> Adapter:
    """A worker has the model's tokenizer in its own process."""
    return lambda name, config, _: adapter(name, config)


def _by_url(launched: Adapter, attached: Adapter) -> Adapter:
    return lambda name, config, files: (attached if config.url else launched)(name, config, files)


ENGINES: dict[str, Adapter] = {
    "transformers": _worker(TransformersBackend),
    "vllm": _by_url(LaunchedVllmBackend, VllmBackend),
    "lmdeploy": _by_url(_worker(LMDeployWorkerBackend), AttachedLMDeployBackend),
    "openai": OpenAIBackend,
    "script": _worker(ScriptBackend),
}


def build_pool(config: Config) -> BackendPool:
    """Backends that differ only in their overrides share one process. Nothing is started yet."""
    shared: dict[str, Backend] = {}
    backends, files = {}, ModelFiles()
    for name in config.backends:
        backend = config.backend(name).replace(overrides=Overrides())
        if backend.engine not in ENGINES:
            raise InputError(
                f"backends.{name}.engine is {backend.engine!r}; use one of: {', '.join(ENGINES)}."
            )
        key = backend.model_dump_json()
        if key not in shared:
            shared[key] = ENGINES[backend.engine](name, backend, files)
        backends[name] = shared[key]
    return BackendPool(config, backends, files)
