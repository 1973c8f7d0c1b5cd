"""The list of engines, and the backends that a config asks for."""

from collections.abc import Callable, Mapping
from importlib import import_module

from backends.launch.control import endpoint_of
from backends.launch.process import Process
from backends.spec import EngineSpec
from backends.vocabulary import ModelFiles
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError
from vlmdiff.runtime.backend import Backend, Vocabularies
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_FOLDERS = (
    *("transformers", "vllm", "lmdeploy", "openai", "script"),
    *("llama_cpp", "ms_swift", "sglang", "ollama", "transformers_serve"),
)
_NAMES = {"llama_cpp": "llama.cpp", "ms_swift": "ms-swift", "transformers_serve": "transformers-serve"}
"""A config's `engine`, where that cannot be a folder's name."""
ENGINES: dict[str, EngineSpec] = {
    _NAMES.get(folder, folder): import_module(f"backends.{folder}.spec").SPEC for folder in _FOLDERS
} | {"openai-plain": import_module("backends.openai.spec").PLAIN_SPEC}


def build_pool(
    config: Config, engines: Mapping[str, Callable[..., Backend]] = ENGINES, files: Vocabularies | None = None
) -> BackendPool:
    """Backends that differ only in their overrides share one process. Nothing is started yet."""
    shared: dict[str, Backend] = {}
    backends, files = {}, files or ModelFiles()
    for name in config.backends:
        backend = config.backend(name).replace(overrides=Overrides(), quantised=None)
        if backend.engine not in engines:
            raise InputError(
                say(
                    "backends.{name}.engine is {engine!r}; use one of: {names}.",
                    name=name,
                    engine=backend.engine,
                    names=", ".join(ENGINES),
                )
            )
        key = backend.model_dump_json()
        if key not in shared:
            shared[key] = engines[backend.engine](name, backend, files)
        backends[name] = shared[key]
    return BackendPool(config, backends, files, _taking_turns(config, backends))


def _taking_turns(config: Config, backends: dict[str, Backend]) -> dict[str, Process]:
    processes = {}
    for name in (name for group in config.turns for name in group.backends):
        process = endpoint_of(backends[name]) if name in backends else None
        if not isinstance(process, Process):
            raise InputError(
                say("turns names {name!r}, which is not a backend that vlmdiff launches.", name=name)
            )
        process.take_turns()
        processes[name] = process
    return processes
