"""Rejects config keys that a backend's engine would ignore."""

from pathlib import Path

from backends.registry import ENGINES
from backends.spec import EngineSpec
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.errors import InputError

_ALWAYS = {"engine", "model", "revision", "dtype", "processor", "overrides", "timeout", "concurrency"}
_ALWAYS |= {"quantised"}
_EITHER = (("python", "command"), ("version", "python"), ("version", "command"))


def check_keys(config: Config) -> None:
    """An unknown engine is left to the registry."""
    for name in config.backends:
        backend = config.backend(name)
        if backend.engine in ENGINES and (problem := _problem(backend, ENGINES[backend.engine])):
            raise InputError(f"backends.{name}{problem}")


def _problem(backend: BackendConfig, spec: EngineSpec) -> str | None:
    given, engine, keys = backend.model_dump(exclude_defaults=True).keys(), backend.engine, spec.keys
    if not backend.url and not getattr(backend, keys.needed):
        where = " Set it there or at the top of the config, or pass --model." * (keys.needed == "model")
        return f" has no {keys.needed}, which the {engine} engine needs.{where}"
    for key in sorted(given - _ALWAYS - (keys.attached if backend.url else keys.launched)):
        if key in keys.launched:
            return f".{key} would be ignored: with url, vlmdiff does not start the server. Set it there."
        if key in keys.attached:
            return f".{key} would be ignored: it is for attaching to a server, and there is no url."
        return f".{key} would be ignored: the {engine} engine has no such key. Put its own under options."
    if backend.overrides.bypass_caches and engine != "vllm":
        return '.overrides.bypass_caches would be ignored: only engine = "vllm" can do that.'
    for one, other in _EITHER:
        if one in given and other in given:
            return f".{one} would be ignored, because {other} decides what is run. Keep one of them."
    # Every engine's options count, because a script can pass its options on to any of them.
    sizing = {name for other in ENGINES.values() for name in (other.share_option, other.cache_option)}
    if backend.memory_share and (own := [key for key in backend.options if key.replace("-", "_") in sizing]):
        return f".memory_share would be ignored, because options.{own[0]} is set. Keep one of them."
    if backend.script and not Path(backend.script).is_file():
        return f".script is {backend.script}, and there is no such file beside the config."
    return None
