"""Refusing a backend's keys that its engine would ignore."""

from dataclasses import dataclass
from pathlib import Path

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError

_ALWAYS = {"engine", "model", "revision", "dtype", "processor", "overrides", "timeout", "concurrency"}
_WORKER = {"url", "api_key_env"}
_SERVER = {*_WORKER, "served_name", "options"}
_PROCESS = {
    "gpus",
    "memory_share",
    "trust_remote_code",
    "options",
    "python",
    "command",
    "env",
    "start_timeout",
}


@dataclass(frozen=True)
class Keys:
    attached: set[str]
    launched: set[str]
    needed: str = "model"
    """The key without which it cannot be launched."""


KEYS = {
    "transformers": Keys(_WORKER, {*_PROCESS, "version", "device", "attention"}),
    "vllm": Keys(_SERVER, {*_PROCESS, "version", "attention", "served_name"}),
    "lmdeploy": Keys(_SERVER, {*_PROCESS, "version", "served_name"}),
    "openai": Keys(_SERVER, set(), needed="url"),
    "script": Keys(_WORKER, {*_PROCESS, "script", "device", "attention"}, needed="script"),
}
_EITHER = (("python", "command"), ("version", "python"), ("version", "command"))
_OWN_SHARES = ("gpu_memory_utilization", "gpu-memory-utilization", "cache_max_entry_count")


def check_keys(config: Config) -> None:
    """An unknown engine is left to the registry."""
    for name in config.backends:
        backend = config.backend(name)
        if backend.engine in KEYS and (problem := _problem(backend, KEYS[backend.engine])):
            raise InputError(f"backends.{name}{problem}")


def _problem(backend: BackendConfig, keys: Keys) -> str | None:
    given, engine = backend.model_dump(exclude_defaults=True).keys(), backend.engine
    if not backend.url and not getattr(backend, keys.needed):
        where = " Set it there or at the top of the config, or pass --model." * (keys.needed == "model")
        return f" has no {keys.needed}, which the {engine} engine needs.{where}"
    for key in sorted(given - _ALWAYS - (keys.attached if backend.url else keys.launched)):
        if key in keys.launched:
            return f".{key} would be ignored: with url, the server is not vlmdiff's to start. Set it there."
        if key in keys.attached:
            return f".{key} would be ignored: it is for attaching to a server, and there is no url."
        return f".{key} would be ignored: the {engine} engine has no such key. Its own go under options."
    for one, other in _EITHER:
        if one in given and other in given:
            return f".{one} would be ignored, because {other} decides what is run. Keep one of them."
    if backend.memory_share and (own := [key for key in _OWN_SHARES if key in backend.options]):
        return f".memory_share would be ignored, because options.{own[0]} is set. Keep one of them."
    if backend.script and not Path(backend.script).is_file():
        return f".script is {backend.script}, and there is no such file beside the config."
    return None
