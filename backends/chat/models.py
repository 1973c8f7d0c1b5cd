"""Which of a server's models to ask for."""

from dataclasses import dataclass

from backends.chat.events import storable
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say

SHOWN = 8


@dataclass(frozen=True)
class ServedModel:
    name: str
    root: str
    """What the server says it loaded."""
    parent: str | None = None
    """For a LoRA adapter, its base model."""
    context: int | None = None
    owner: str = ""
    """Most servers put their own name here."""


def read_models(body: object) -> list[ServedModel]:
    """The entries of /v1/models that can be read."""
    entries = body.get("data") if isinstance(body, dict) else body
    return [
        ServedModel(
            storable(entry["id"]),
            storable(str(entry.get("root") or entry["id"])),
            *_parent_and_context(entry),
            owner=str(entry.get("owned_by") or ""),
        )
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    ]


def _parent_and_context(entry: dict[str, object]) -> tuple[str | None, int | None]:
    parent, context = entry.get("parent"), entry.get("max_model_len")
    return parent if isinstance(parent, str) else None, context if isinstance(context, int) else None


def choose(listed: list[ServedModel], config: BackendConfig) -> ServedModel:
    """A name that is not listed is still tried: gateways take more names than they list."""
    wanted = config.served_name or config.model
    bases = [model for model in listed if model.parent is None]
    matches = [model for model in listed if model.name == wanted]
    if not config.served_name:
        matches += [model for model in listed if model.parent and model.root == wanted]
        one_model = len({model.root for model in bases}) == 1
        matches += [model for model in bases if model.root == wanted or one_model]
    if matches:
        return matches[0]
    if config.served_name or (wanted and not listed):
        return ServedModel(str(wanted), str(wanted))
    if not listed:
        raise EngineError(say("The server lists no models. Check the url, or name the model in served_name."))
    raise EngineError(
        say("The server has several models. Set served_name to one of: {listed}.", listed=names(listed))
    )


def names(listed: list[ServedModel]) -> str:
    return ", ".join(model.name[:100] for model in listed[:SHOWN]) + (", ..." if len(listed) > SHOWN else "")
