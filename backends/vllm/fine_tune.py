"""An adapter given as the model, in vLLM's terms: its base, with the flags that load the adapter."""

from typing import Any

from backends.vllm.command import given_options
from backends.workers.adapter_weights import check_weights
from backends.workers.adapters import TOKENIZER, adapter_of
from backends.workers.server import Refused
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError

_RANKS = (16, 32, 64, 128, 256, 320, 512)
"""Those that --max-lora-rank takes, from its default."""


def on_its_base(config: BackendConfig) -> BackendConfig:
    """The config's own options win. It blocks."""
    try:
        adapter = adapter_of(config.model, config.revision) if config.model else None
        if adapter is None:
            return config
        folder = adapter.folder()
        check_weights(adapter)
    except (Refused, OSError) as error:
        raise EngineError(str(error)) from None
    options: dict[str, Any] = {
        "lora_modules": [{"name": adapter.name, "path": folder}],
        "max_lora_rank": next((rank for rank in _RANKS if rank >= adapter.rank), _RANKS[-1]),
    }
    if adapter.has(TOKENIZER):
        options["tokenizer"] = folder
    if template := adapter.template():
        options["chat_template"] = template
    model, revision = adapter.base
    return config.replace(model=model, revision=revision, options=options | given_options(config))
