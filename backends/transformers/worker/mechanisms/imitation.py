"""The changes made to a model for one replay, each with the way to undo it."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import torch

from ....workers.server import Json
from .parts import Parts

Mode = TypeVar("Mode")


class Imitation(ExitStack):
    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.parts = parts
        self.modes: list[Any] = []
        """To be entered around each forward pass."""
        self.changes_sight = False
        """The image features are then not the model's own."""
        self.length = self.prompt_length = 0
        """In tokens. A pass of another length is not the replay's, and is left alone."""
        self.in_image = torch.zeros(0, dtype=torch.bool)

    def read(self, inputs: Json, answered: int) -> None:
        """`inputs` hold the prompt, and then `answered` tokens of the answer."""
        ids = inputs.get("input_ids")
        self.length = (inputs["inputs_embeds"] if ids is None else ids).shape[1]
        self.prompt_length = self.length - answered
        if ids is not None:
            self.in_image = torch.isin(
                ids[0].cpu(), torch.tensor(self.parts.image_token_ids, dtype=ids.dtype)
            )

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def before(self, module: Any, hook: Callable[[tuple[Any, ...], Json], Any]) -> None:
        handle = module.register_forward_pre_hook(lambda _, *given: hook(*given), with_kwargs=True)
        self.callback(handle.remove)

    def after(self, module: Any, hook: Callable[[Any, Any], Any]) -> None:
        """`hook` is given the module's first input, and its output."""

        def call(_: Any, args: tuple[Any, ...], kwargs: Json, output: Any) -> Any:
            return hook(next(iter((*args, *kwargs.values()))), output)

        self.callback(module.register_forward_hook(call, with_kwargs=True).remove)

    def mode(self, kind: Callable[["Imitation"], Mode]) -> Mode:
        """The one mode of that class, which several mechanisms may share."""
        if not any(type(mode) is kind for mode in self.modes):
            self.modes.append(kind(self))
        found: Mode = next(mode for mode in self.modes if type(mode) is kind)
        return found


class Mechanism(NamedTuple):
    install: Callable[..., None]
    """Is given the Imitation, and the arguments as strings."""
    applies: Callable[[Parts], object]


def mechanism(applies: Callable[[Parts], object]) -> Callable[[Callable[..., None]], Mechanism]:
    return lambda install: Mechanism(install, applies)
