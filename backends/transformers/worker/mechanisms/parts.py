"""A model's parts, found by its structure and not by their names."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import torch


def within(roots: Iterable[Any]) -> list[Any]:
    return [module for root in roots for module in root.modules()]


def _largest_stack(modules: Iterable[Any]) -> list[Any]:
    """Of the most blocks, and then the most weights. A block's own list, as of experts, does not count."""
    stacks = [module for module in modules if isinstance(module, torch.nn.ModuleList)]
    inner = set(within(block for stack in stacks for block in stack))
    outer = (stack for stack in stacks if stack not in inner)
    return list(max(outer, key=lambda one: (len(one), sum(p.numel() for p in one.parameters())), default=()))


def frequency_tables(modules: Iterable[Any]) -> list[tuple[Any, str]]:
    """Each rotary embedding among `modules`, with the name of each buffer that holds its frequencies."""
    return [
        (module, name)
        for module in modules
        for name, _ in module.named_buffers(recurse=False)
        if name.endswith("inv_freq")
    ]


class Parts:
    def __init__(self, model: Any, language_model: Any, image_token_ids: Sequence[int] = ()) -> None:
        self.model, self.language_model, self.image_token_ids = model, language_model, image_token_ids

    @cached_property
    def embedding(self) -> Any:
        return self.language_model.get_input_embeddings()

    @cached_property
    def head(self) -> Any:
        return self.language_model.get_output_embeddings()

    @property
    def _heads(self) -> list[Any]:
        return [] if self.head is None else [self.head]

    @cached_property
    def decoder(self) -> Any:
        """The module that holds the embedding and, beside it, the language layers."""
        owners = [m for m in self.model.modules() if any(child is self.embedding for child in m.children())]
        return owners[-1] if owners else self.language_model

    @cached_property
    def layers(self) -> list[Any]:
        return _largest_stack(self.decoder.children())

    @cached_property
    def rotaries(self) -> list[Any]:
        """Those that the language layers share."""
        return list(dict.fromkeys(module for module, _ in frequency_tables(self.decoder.children())))

    @cached_property
    def language(self) -> list[Any]:
        # Some decoders hold the vision tower too, which is known by a stack of its own.
        small = [child for child in self.decoder.children() if not _largest_stack(child.modules())]
        return within([*self.layers, *small, *self._heads])

    @cached_property
    def sight(self) -> list[Any]:
        """All that is not the language model: the vision tower and the projector."""
        language = set(self.language)
        apart = (module for module in self.model.modules() if language.isdisjoint(module.modules()))
        return list(apart) if self.layers else []

    @cached_property
    def vision_blocks(self) -> list[Any]:
        return _largest_stack(self.sight)

    def named(self, part: str) -> list[Any]:
        if part == "projector":
            in_blocks = set(within(self.vision_blocks))
            return [module for module in self.sight if module not in in_blocks]
        return within({"language": self.layers, "vision": self.vision_blocks, "head": self._heads}[part])

    @property
    def config(self) -> Any:
        return getattr(self.decoder, "config", None)

    @property
    def rope(self) -> dict[str, Any]:
        return dict(
            getattr(self.config, "rope_parameters", None) or getattr(self.config, "rope_scaling", None) or {}
        )
