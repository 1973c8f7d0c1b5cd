"""One pass of the reference, in which a visitor sees, and may replace, what goes between its blocks."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from ....workers import blocks
from ....workers.blocks import Call
from ....workers.server import Json, Refused
from .recording import Array, Key

Visit = Callable[[Key, int, Array], "Array | None"]
"""Is given a tensor's key, the number of its first row, and its rows. Returns the rows to use instead."""


class Layout:
    """The reference's parts, and which of them are its language model."""

    def __init__(self, model: Any, language_model: Any) -> None:
        self.parts = blocks.parts_of(model)
        names = {module: name for name, module in model.named_modules()}
        self.embedding = names.get(language_model.get_input_embeddings(), "")
        self.head = names.get(language_model.get_output_embeddings(), "")
        if not self.parts.stacks:
            raise Refused("The reference's model has no list of blocks.")
        self.language = max(self.parts.stacks, key=self._nearness_to_the_embedding)
        self.decoder = self.language.rpartition(".")[0]
        self.rotaries = blocks.rotaries_of(model.get_submodule(self.decoder))

    def kind_of(self, index: int) -> str:
        """Language layers of one kind share a mask, positions and a cache."""
        attention = blocks.attention_of(self.parts.stacks[self.language][index])
        traits = (getattr(attention, name, None) for name in ("layer_type", "sliding_window", "use_rope"))
        return " ".join(map(str, (type(attention).__name__, *traits)))

    def is_vision_norm(self, name: str, stack: str) -> bool:
        """A module with no matrix, inside the tower that has `stack`."""
        parent = f"{name.rpartition('.')[0]}."
        inside = stack.startswith(parent) and not self.language.startswith(parent)
        return inside and all(weight.ndim < 2 for weight in self.parts.others[name].parameters())

    def _nearness_to_the_embedding(self, stack: str) -> tuple[int, int]:
        pairs = zip(stack.split("."), self.embedding.split("."), strict=False)
        shared = next((at for at, (one, other) in enumerate(pairs) if one != other), 0)
        return shared, size_of(self.parts.stacks[stack])


def size_of(module: Any) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _array(tensor: Any) -> Array:
    rows: Array = blocks.as_rows(tensor).float().cpu().numpy().copy()
    return rows


def _like(rows: Array, tensor: Any) -> Any:
    return torch.from_numpy(np.ascontiguousarray(rows)).reshape(tensor.shape).to(tensor.device, tensor.dtype)


class Taps:
    def __init__(self, layout: Layout, visit: Visit) -> None:
        self._layout, self._visitor = layout, visit
        self._rows: Counter[Key] = Counter()
        self._angles: list[Any] = []
        self._began = self._ended = False

    @contextmanager
    def placed(self, vision: bool) -> Iterator[None]:
        """Without `vision`, only the language model is tapped."""
        layout = self._layout
        with ExitStack() as hooks:

            def tap(module: Any, around: Call, *known: Any) -> None:
                hooks.enter_context(blocks.intercepted(module, partial(around, *known)))

            for name, stack in layout.parts.stacks.items():
                for index, block in enumerate(stack if vision or name == layout.language else ()):
                    tap(block, self._block, block, name, index, index == len(stack) - 1)
                    if name == layout.language and (attention := blocks.attention_of(block)) is not None:
                        tap(attention, self._attention, attention, index)
            for name, module in layout.parts.others.items():
                if vision and size_of(module) and name not in (layout.head, layout.embedding):
                    tap(module, self._other, name)
            for rotary in layout.rotaries:
                tap(rotary, self._rotary)
            yield

    def _visit(self, key: Key, rows: Array) -> Array | None:
        start = self._rows[key]
        self._rows[key] += len(rows)
        return self._visitor(key, start, rows)

    def _block(
        self, block: Any, stack: str, index: int, last: bool, call: Call, args: Any, kwargs: Json
    ) -> Any:
        language = stack == self._layout.language
        hidden = blocks.hidden_in(block, args, kwargs)
        if self._ended or hidden is None:  # a large head takes more passes, of one token each
            return call(*args, **kwargs)
        if language and not self._began:
            self._began = True
            if self._angles:
                self._visit(Key("angles", stack), _array(torch.cat(self._angles, 1)))
        if (given := self._visit(Key("input", stack, index), _array(hidden))) is not None:
            args, kwargs = blocks.replaced(args, kwargs, hidden, _like(given, hidden))
        side = blocks.side_input(block, args, kwargs) if language else None
        if side is not None and (given := self._visit(Key("side", stack, index), _array(side))) is not None:
            args, kwargs = blocks.replaced(args, kwargs, side, _like(given, side))
        output = call(*args, **kwargs)
        hidden = blocks.first_tensor(output)
        if (given := self._visit(Key("output", stack, index), _array(hidden))) is not None:
            hidden.copy_(_like(given, hidden))  # in place, for a model that has already collected it
        self._ended = language and last
        return output

    def _attention(self, module: Any, index: int, call: Call, args: Any, kwargs: Json) -> Any:
        stack, output = self._layout.language, call(*args, **kwargs)
        if not self._ended:
            self._visit(Key("normed", stack, index), _array(blocks.hidden_in(module, args, kwargs))[:1])
            self._visit(Key("attention", stack, index), _array(blocks.first_tensor(output)))
        return output

    def _other(self, name: str, call: Call, args: Any, kwargs: Json) -> Any:
        output, key = call(*args, **kwargs), Key("other", name)
        tensor = blocks.first_tensor(output)
        if tensor is not None and not (self._ended and self._rows[key]):
            self._visit(key, _array(tensor))
        return output

    def _rotary(self, call: Call, args: Any, kwargs: Json) -> Any:
        ids = blocks.first_tensor((args, kwargs), floating=False)
        if ids is not None and not self._ended:
            rows = ids.reshape(-1, ids.shape[-1]).T.float().cpu().numpy()
            given = self._visitor(Key("positions", self._layout.language), 0, rows)
            if given is not None:
                args, kwargs = blocks.replaced(args, kwargs, ids, _like(given.T, ids))
        output = call(*args, **kwargs)
        if not self._began and (angles := blocks.angles_in(output)) is not None:
            self._angles.append(angles)
        return output
