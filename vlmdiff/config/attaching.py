"""`--server [NAME=]URL`: servers to attach, and the reference that they are compared with."""

import itertools
import re
from collections.abc import Container, Sequence

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import BACKEND_NAME, Config
from vlmdiff.errors import InputError


def servers_of(typed: Sequence[str], config: Config) -> dict[str, BackendConfig]:
    """One with no name is `server`, then `server-2`. A host's name would show in private reports."""
    given = [_name_and_url(text.strip()) for text in typed]
    names = [name for name, _ in given if name]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"--server names {name} twice. Give each server a name of its own.")
        if name in config.backends:
            raise InputError(
                f"--server {name}: the config already has a backend of that name. Choose another, or move "
                f"that one with --set backends.{name}.url=URL."
            )
    servers: dict[str, BackendConfig] = {}
    for chosen, url in given:
        name = chosen or _free("server", {*names, *servers, *config.backends})
        servers[name] = BackendConfig.parse({"engine": "openai", "url": url}, f"--server {name}")
    return servers


def _name_and_url(text: str) -> tuple[str | None, str]:
    named = re.fullmatch(r"([^:/=]*)=(.*)", text, re.DOTALL)  # a URL has a colon or slash before any `=`
    name, url = (named[1].strip(), named[2].strip()) if named else (None, text)
    if name is not None and not re.fullmatch(BACKEND_NAME, name):
        raise InputError(
            f"--server: {name[:100]!r} cannot be a name. Use up to 64 letters, digits and _ . + -"
        )
    if "://" not in url:
        # With no port it may be a hosted API, and a guess of http would send its key in the clear.
        port = re.match(r"[^/]+:(\d+)(/|$)", url)
        if not port:
            raise InputError(
                "--server takes [NAME=]URL, such as http://127.0.0.1:8000 or prod=gpu-box:8000. "
                "An address with no port needs its http:// or https://."
            )
        url = f"{'https' if port[1] == '443' else 'http'}://{url}"
    return name, re.sub(r"/v1/models/?$", "/v1", url)


def _free(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([name], numbered) if one not in taken)


def with_reference(config: Config) -> Config:
    """Adds `hf`, unless the config names a reference, or has a transformers backend of the model."""
    models = [config.backend(name).model for name, b in config.backends.items() if b.engine == "transformers"]
    if config.reference or config.model in models or (models and not config.model):
        return config
    name = _free("hf", config.backends)
    backends = {name: BackendConfig(engine="transformers"), **config.backends}
    return config.replace(backends=backends)
