"""The reference's model as another config would build it, on the same weights."""

import copy
from typing import Any

from ...workers.server import Json, Refused


def with_config(model: Any, changes: Json) -> Any:
    """`changes` has dotted keys. No weight is copied, and `model` is left as it is."""
    from accelerate import init_empty_weights  # a worker in the user's own environment may lack it

    config = copy.deepcopy(model.config)
    for key, value in changes.items():
        *path, last = key.split(".")
        owner = config
        for step in path:
            owner = owner[step] if isinstance(owner, dict) else getattr(owner, step)
        (owner if isinstance(owner, dict) else vars(owner))[last] = value
    with init_empty_weights(include_buffers=False):
        twin = type(model)(config)
    own = dict(model.named_parameters(remove_duplicate=False))
    for name, empty in list(twin.named_parameters(remove_duplicate=False)):
        if name not in own or own[name].shape != empty.shape:
            raise Refused("With that config the model takes other weights than the reference has.")
        parent, _, leaf = name.rpartition(".")
        setattr(twin.get_submodule(parent), leaf, own[name])
    stored = dict(model.named_buffers()).keys() & model.state_dict().keys()
    for name, buffer in list(twin.named_buffers()):
        parent, _, leaf = name.rpartition(".")
        setattr(
            twin.get_submodule(parent),
            leaf,
            model.get_buffer(name) if name in stored else buffer.to(model.device),
        )
    if any(key.endswith("tie_word_embeddings") and value for key, value in changes.items()):
        twin.get_output_embeddings().weight = twin.get_input_embeddings().weight
    return twin.eval()
