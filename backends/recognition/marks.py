"""How each server gives itself away."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from backends.chat.models import ServedModel

_OWNERS = {
    "vllm": "vllm",
    "lmdeploy": "lmdeploy",
    "llamacpp": "llama.cpp",
    "sglang": "sglang",
    "swift": "ms-swift",
    "ms-swift": "ms-swift",
}
"""By `owned_by` in /v1/models. Ollama and transformers serve put the model's publisher there."""
_ROUTES = {"/load_model": "transformers-serve", "/infer/": "ms-swift"}
"""By a route in /openapi.json that only this server has."""


async def engine_of(
    listed: Sequence[ServedModel], about: Callable[[str], Awaitable[dict[str, Any]]]
) -> str | None:
    """None for a server that is unknown, and for a gateway to several. `about` reads one of its routes."""
    owners = {_OWNERS.get(model.owner) for model in listed}
    if any(owners):
        return owners.pop() if len(owners) == 1 else None
    if "version" in await about("/api/version") and "models" in await about("/api/ps"):
        return "ollama"
    routes = (await about("/openapi.json")).get("paths")
    known = (engine for route, engine in _ROUTES.items() if isinstance(routes, dict) and route in routes)
    return next(known, None)
