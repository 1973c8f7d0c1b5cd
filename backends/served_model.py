"""The model to compare attached servers with, when the user has named none."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from backends.registry import ENGINES
from backends.vocabulary import NoFiles
from vlmdiff.config.file import Config
from vlmdiff.errors import EngineError, InputError
from vlmdiff.sentences import joined, say

_ADVICE = say("Add --model NAME, with the Hugging Face name or the folder of the model to compare with.")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


def with_served_model(config: Config, servers: Sequence[str]) -> tuple[Config, str]:
    """A server's word starts no download and picks no code to run: it is taken for a model that is here."""
    local = [backend for backend in config.backends.values() if backend.engine == "transformers"]
    if config.model or all(backend.model or backend.url for backend in local):
        return config.replace(model=config.model or next((b.model for b in local if b.model), None)), ""
    said = {name: config.backends[name].model or asyncio.run(_ask(config, name)) for name in servers}
    claims = joined(
        say("{name} says that it runs {model!r}.", name=name, model=model[:200])
        for name, model in said.items()
    )
    model = said[servers[0]]
    trusting = config.trust_remote_code or any(backend.trust_remote_code for backend in local)
    if len(set(said.values())) > 1 or trusting or not _is_here(model):
        raise InputError(joined([_ADVICE, claims]))
    return config.replace(model=model), joined(
        [claims, say("That is the reference's model; --model names another.")]
    )


async def _ask(config: Config, name: str) -> str:
    attached = config.backend(name)
    backend = ENGINES.get(attached.engine, ENGINES["openai"])(name, attached, NoFiles())
    try:
        await backend.ready()
    except EngineError as error:
        raise InputError(
            joined([_ADVICE, say("{name} did not say what it runs: {error}", name=name, error=error)])
        ) from None
    finally:
        await backend.close()
    return backend.status().info.model or ""


def _is_here(model: str) -> bool:
    """A relative path is the server's own, and may be another folder here."""
    try:
        if Path(model).is_absolute():
            return (Path(model) / "config.json").is_file()
        cached = any(isinstance(try_to_load_from_cache(model, file), str) for file in _WEIGHTS)
        return cached and not Path(model).exists()
    except (HFValidationError, OSError):
        return False
