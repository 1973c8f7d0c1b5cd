"""A PEFT adapter given as the model: its base, and which of the two each file comes from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .server import Refused

CONFIG = "adapter_config.json"
TOKENIZER = ("tokenizer_config.json", "tokenizer.json")
PROCESSOR = ("processor_config.json", "preprocessor_config.json")
TEMPLATE = ("chat_template.jinja", "chat_template.json")
_WEIGHTS = tuple(
    name + index for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
)
Source = tuple[str, str | None]
"""A folder or a name on the hub, and a revision."""


def own_file(model: str, revision: str | None, name: str) -> Path | None:
    """It is downloaded if need be. None if the model has no file by that name."""
    if Path(model).is_dir():
        return path if (path := Path(model, name)).is_file() else None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils import EntryNotFoundError, HfHubHTTPError  # type: ignore[attr-defined]

    cached = try_to_load_from_cache(model, name, revision=revision)
    if cached is not None:  # a path, or a note that the hub has no such file
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except (EntryNotFoundError, HfHubHTTPError):
        return None


@dataclass(frozen=True)
class Adapter:
    source: Source
    base: Source
    rank: int
    """The highest of its layers'."""

    @property
    def name(self) -> str:
        model = self.source[0]
        return (Path(model).resolve() if Path(model).is_dir() else Path(model)).name

    def has(self, names: tuple[str, ...]) -> bool:
        return any(own_file(*self.source, name) for name in names)

    def source_of(self, name: str) -> Source:
        """Files that belong together all come from the adapter if it has one of them, else from the base."""
        group = next((names for names in (TOKENIZER, PROCESSOR, TEMPLATE) if name in names), ())
        return self.source if self.has(group) else self.base

    def config(self) -> dict[str, Any]:
        file = own_file(*self.source, CONFIG)
        return dict(json.loads(file.read_text("utf-8"))) if file else {}

    def template(self) -> str | None:
        jinja, wrapped = (own_file(*self.source, name) for name in TEMPLATE)
        if jinja:
            return jinja.read_text("utf-8")
        return str(json.loads(wrapped.read_bytes())["chat_template"]) if wrapped else None

    def folder(self) -> str:
        """For an engine that takes no revision for an adapter. It may download."""
        model, revision = self.source
        if Path(model).is_dir():
            return str(Path(model).resolve())
        from huggingface_hub import snapshot_download

        return str(snapshot_download(model, revision=revision, ignore_patterns=["*/*", "*.pt", "*.pth"]))


def adapter_of(model: str, revision: str | None) -> Adapter | None:
    """None for a model with weights of its own. Raises Refused if the adapter's base cannot be told."""
    file = _config_file(model, revision)
    if file is None:
        return None
    try:
        config: dict[str, Any] = json.loads(file.read_text("utf-8"))
        base, base_revision = config.get("base_model_name_or_path"), config.get("revision")
        rank = max(map(int, (config.get("r") or 0, *(config.get("rank_pattern") or {}).values())))
    except (ValueError, TypeError, AttributeError):
        raise Refused(f"The {CONFIG} of {model} is not one that PEFT wrote.") from None
    advice = f"Set base_model_name_or_path in its {CONFIG} to the base model's folder or Hugging Face name."
    if not base or not isinstance(base, str):
        raise Refused(f"{model} is an adapter that names no base model. {advice}")
    places = (Path(base).expanduser(), Path(model, base))
    if folder := next((place for place in places if (place / "config.json").is_file()), None):
        return Adapter((model, revision), (str(folder), None), rank)
    if base.startswith((".", "/", "~")) or base.count("/") > 1 or places[0].exists():
        raise Refused(f"{model} is an adapter for {base}, and there is no such model here. {advice}")
    return Adapter((model, revision), (base, base_revision), rank)


def _config_file(model: str, revision: str | None) -> Path | None:
    if Path(model).is_dir():
        whole = any(Path(model, name).is_file() for name in _WEIGHTS)
        return None if whole else own_file(model, revision, CONFIG)
    from huggingface_hub import file_exists, try_to_load_from_cache

    try:
        if any(isinstance(try_to_load_from_cache(model, one, revision=revision), str) for one in _WEIGHTS):
            return None
        file = own_file(model, revision, CONFIG)
        if file and own_file(model, revision, "config.json"):
            return None if any(file_exists(model, name, revision=revision) for name in _WEIGHTS) else file
    except (ValueError, OSError):  # no name of a model, or no hub: loading it will say so
        return None
    return file
