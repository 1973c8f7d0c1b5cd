"""Faults to plant inside a real engine's model, whichever engine built it. It imports only torch.

Each is a function of the model, which returns the hooks to remove. They name no family's layers.
"""

import contextlib
from types import SimpleNamespace

import torch


def stacks(model):
    """The vision model's blocks and the language model's."""
    lists = [(n, m) for n, m in model.named_modules() if isinstance(m, torch.nn.ModuleList)]
    lists = [(n, m) for n, m in lists if n.endswith(("layers", "blocks", "layer"))]
    vision = next(pair for pair in lists if "vis" in pair[0])
    return vision, next(pair for pair in lists if "vis" not in pair[0])


def named(model, *endings):
    return next((n, m) for ending in endings for n, m in model.named_modules() if n.endswith(ending))


def projector(model):
    return named(model, "multi_modal_projector", "connector", "visual.merger", "embed_vision", "merger.mlp.0")


def _part(block, *names):
    return next(getattr(block, name) for name in names if hasattr(block, name))


def bent(module, by):
    """Some of its channels are scaled, as by a wrong kernel. Some of vLLM's modules would skip a hook."""
    own = module.forward

    def forward(*args, **kwargs):
        output = own(*args, **kwargs)
        if (tensor := output[0] if isinstance(output, tuple) else output) is not None:
            tensor[..., ::3] *= by
        return output

    module.forward = forward
    return [SimpleNamespace(remove=lambda: delattr(module, "forward"))]


def vision(model):
    return bent(_part(stacks(model)[0][1][0], "mlp", "feed_forward"), -1)


def in_projector(model):
    return bent(projector(model)[1], -1)


def language(model, index=1):
    return bent(_part(stacks(model)[1][1][index], "mlp", "feed_forward"), 0.2)


def head(model):
    return bent(named(model, "logits_processor", "lm_head")[1], 1.25)


def decoder_of(model):
    return model.get_submodule(stacks(model)[1][0].rpartition(".")[0])


def positions(model, change=lambda ids: ids // 2):
    """Every position ID is halved, on its way to the rotary embedding."""

    def halve(_, args, kwargs):
        def one(value):
            return change(value) if torch.is_tensor(value) and not value.is_floating_point() else value

        return tuple(map(one, args)), {name: one(value) for name, value in kwargs.items()}

    rotaries = (one for name, one in decoder_of(model).named_modules() if name.endswith("rotary_emb"))
    return [rotary.register_forward_pre_hook(halve, with_kwargs=True) for rotary in rotaries]


def cache(model):
    """One layer's values go into the cache wrongly in decode steps, where there is one token."""
    attention = stacks(model)[1][1][-1].self_attn
    joined = hasattr(attention, "qkv_proj")

    def spoil(_, __, output):
        tensor = output[0] if isinstance(output, tuple) else output
        if tensor.shape[:-1].numel() == 1:
            tensor[..., -32 if joined else 0 :] *= -2

    return [(attention.qkv_proj if joined else attention.v_proj).register_forward_hook(spoil)]


FAULTS = {
    "vision": vision,
    "projector": in_projector,
    "language": language,
    "head": head,
    "positions": positions,
    "kv_cache": cache,
}


def module_of(where, reference):
    """The reference's name for the module that a fault is planted in."""
    (eyes, _), (layers, blocks) = stacks(reference)
    return {
        "vision": f"{eyes}.0",
        "projector": projector(reference)[0],
        "language": f"{layers}.1",
        "head": named(reference, "lm_head")[0],
        "kv_cache": f"{layers}.{len(blocks) - 1}",
    }.get(where)


@contextlib.contextmanager
def planted(model, *faults):
    hooks = [hook for fault in faults for hook in fault(model)]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
