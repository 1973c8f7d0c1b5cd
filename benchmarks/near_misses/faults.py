"""Faults for the toy that resemble a mechanism that the reference can imitate, and are not that mechanism."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Spoil = Callable[[Any], object]
LANGUAGE, VISION = "model.language_model", "model.visual"


class Fault(NamedTuple):
    places: str
    """The right values of `where`, apart by spaces."""
    spoil: Spoil
    kind: str = ""
    """The mechanism that it is another form of, and that may be named."""


def output(name: str, change: Callable[[Any], Any]) -> Spoil:
    return lambda model: model.get_submodule(name).register_forward_hook(lambda _, __, made: change(made))


def weights(name: str, change: Callable[[Any], Any]) -> Spoil:
    def spoil(model: Any) -> None:
        torch.manual_seed(0)
        for weight in model.get_submodule(name).parameters():
            if weight.ndim > 1:
                weight.copy_(change(weight.float()))

    return spoil


def setting(name: str, attribute: str, change: Callable[[Any], Any]) -> Spoil:
    def spoil(model: Any) -> None:
        module = model.get_submodule(name)
        setattr(module, attribute, change(getattr(module, attribute)))

    return spoil


def positions(change: Callable[[Any], Any]) -> Spoil:
    def spoil(model: Any) -> None:
        rotary = model.get_submodule(f"{LANGUAGE}.rotary_emb")
        rotary.register_forward_pre_hook(lambda _, given: (given[0], change(given[1])))

    return spoil


def prefill_mask(change: Callable[[Any, Any], Any], layers: slice = slice(None)) -> Spoil:
    """`change` is given a column of query positions and a row of key positions."""

    def hook(_: Any, args: Any, kwargs: Any) -> Any:
        keys = torch.arange((args[0] if args else kwargs["hidden_states"]).shape[1])
        if len(keys) > 1:
            return args, kwargs | {"attention_mask": change(keys[:, None], keys)[None, None]}
        return None

    return lambda model: [
        layer.register_forward_pre_hook(hook, with_kwargs=True)
        for layer in model.get_submodule(LANGUAGE).layers[layers]
    ]


def mask(change: Callable[[Any, Any], Any]) -> Spoil:
    """As `prefill_mask`, and in decoding too."""

    def hook(layer: Any, args: Any, kwargs: Any) -> Any:
        new = kwargs["hidden_states"].shape[1]
        keys = torch.arange(new + kwargs["cache"].get_seq_length(layer.layer_idx))
        return args, kwargs | {"attention_mask": change(keys[-new:, None], keys)[None, None]}

    return lambda model: [
        layer.self_attn.register_forward_pre_hook(hook, with_kwargs=True)
        for layer in model.get_submodule(LANGUAGE).layers
    ]


def at_step(step: int, name: str, change: Callable[[Any], Any]) -> Spoil:
    """In one decoding step of each answer."""

    def spoil(model: Any) -> None:
        steps = [0]

        def count(_: Any, __: Any, kwargs: Any) -> None:
            steps[0] = steps[0] + 1 if kwargs["inputs_embeds"].shape[1] == 1 else 0

        model.get_submodule(LANGUAGE).register_forward_pre_hook(count, with_kwargs=True)
        output(name, lambda made: change(made) if steps[0] == step else made)(model)

    return spoil


def in_decoding(change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda made: change(made) if made.shape[-2] == 1 else made


def at_times(name: str, change: Callable[[Any], Any]) -> Spoil:
    def spoil(model: Any) -> None:
        dice = random.Random(1)
        output(name, lambda made: change(made) if dice.random() < 0.15 else made)(model)

    return spoil


def best_two_swapped(logits: Any) -> Any:
    best = logits.topk(2).indices
    return logits.scatter(-1, best, logits.gather(-1, best.flip(-1)))


def cache(part: str, change: Callable[[Any], Any]) -> Spoil:
    def spoil(made: Any) -> None:
        for layer in made.cache.layers:
            setattr(layer, part, change(getattr(layer, part).float()).to(layer.keys.dtype))

    return output(LANGUAGE, spoil)


def noisy(share: float) -> Callable[[Any], Any]:
    return lambda values: values + share * values.std() * torch.randn_like(values)


def levels(count: int) -> Callable[[Any], Any]:
    def rounded(values: Any) -> Any:
        step = values.abs().amax(-1, keepdim=True) / count
        return (values / step).round() * step

    return rounded


def half_tied(model: Any) -> None:
    model.lm_head.weight.lerp_(model.get_input_embeddings().weight, 0.5)


def base(theta: float) -> Spoil:
    return setting(f"{LANGUAGE}.rotary_emb", "inv_freq", lambda own: theta ** -(torch.arange(16) / 16))


def every_layer(spoil: Callable[[str], Spoil]) -> Spoil:
    return lambda model: [spoil(f"{LANGUAGE}.layers.{number}")(model) for number in range(3)]


FAULTS = {
    "half-tied-head": Fault("head", half_tied),
    "scaled-logits": Fault("head", output("lm_head", lambda logits: logits * 0.97)),
    "capped-logits": Fault("head", output("lm_head", lambda logits: 30 * torch.tanh(logits / 30))),
    "noisy-head": Fault("head", weights("lm_head", noisy(0.1))),
    "final-epsilon": Fault("head language", setting(f"{LANGUAGE}.norm", "variance_epsilon", lambda _: 0.05)),
    "other-epsilon": Fault(
        "language",
        every_layer(lambda at: setting(f"{at}.input_layernorm", "variance_epsilon", lambda _: 1e-3)),
        "norm_epsilon",
    ),
    "base-8000": Fault("positions", base(8000), "rope_base"),
    "base-2000": Fault("positions", base(2000), "rope_base"),
    "halved-positions": Fault("positions", positions(lambda ids: ids // 2)),
    "no-columns": Fault("positions", positions(lambda ids: ids[[0, 1, 1]])),
    "answer-two-ahead": Fault(
        "positions", positions(lambda ids: ids + 2 * (ids.shape[-1] == 1)), "answer_positions"
    ),
    "one-layer-sees-ahead": Fault(
        "attention_mask language", prefill_mask(lambda queries, keys: keys + queries >= 0, slice(2, 3))
    ),
    "sees-one-ahead": Fault("attention_mask", prefill_mask(lambda queries, keys: keys <= queries + 1)),
    "first-token-unseen": Fault(
        "attention_mask",
        prefill_mask(lambda queries, keys: (keys <= queries) & ((keys > 0) | (queries == 0))),
    ),
    "prefill-window": Fault(
        "attention_mask",
        prefill_mask(lambda queries, keys: (keys <= queries) & (queries - keys < 9)),
        "window",
    ),
    "no-causal-mask": Fault(
        "attention_mask", mask(lambda queries, keys: keys + queries >= 0), "prompt_sees_ahead"
    ),
    "window-of-11": Fault(
        "attention_mask", mask(lambda queries, keys: (keys <= queries) & (queries - keys < 11)), "window"
    ),
    "window-in-decoding": Fault(
        "attention_mask kv_cache",
        mask(lambda queries, keys: (keys <= queries) & ((len(queries) > 1) | (queries - keys < 7))),
        "window",
    ),
    "answer-far-ahead": Fault(
        "positions", positions(lambda ids: ids + 12 * (ids.shape[-1] == 1)), "answer_positions"
    ),
    "answer-turned-back": Fault("positions", positions(lambda ids: -ids if ids.shape[-1] == 1 else ids)),
    "flaky-mlp": Fault("language", at_times(f"{LANGUAGE}.layers.1.mlp", lambda made: made * -2)),
    "mlp-in-decoding": Fault(
        "language", output(f"{LANGUAGE}.layers.1.mlp", in_decoding(lambda made: made / 2))
    ),
    "last-mlp-at-one-step": Fault("language", at_step(1, f"{LANGUAGE}.layers.2.mlp", lambda made: made * -4)),
    "swap-at-one-step": Fault("head", at_step(1, "lm_head", best_two_swapped)),
    "biased-logits": Fault(
        "head", output("lm_head", lambda logits: logits + 3 * (torch.arange(logits.shape[-1]) % 2))
    ),
    "very-noisy-layer": Fault("language", weights(f"{LANGUAGE}.layers.0", noisy(0.8))),
    "wild-layer": Fault("language", weights(f"{LANGUAGE}.layers.0", noisy(2))),
    "coarse-keys": Fault("kv_cache precision", cache("keys", levels(7)), "coarse_cache"),
    "coarse-values": Fault("kv_cache precision", cache("values", levels(7)), "coarse_cache"),
    "fading-values": Fault("kv_cache", cache("values", lambda values: values * 0.97)),
    "five-bit-weights": Fault(
        "precision language", weights(f"{LANGUAGE}.layers", levels(15)), "coarse_weights"
    ),
    "one-coarse-layer": Fault(
        "precision language", weights(f"{LANGUAGE}.layers.0", levels(7)), "coarse_weights"
    ),
    "noisy-layer": Fault("language", weights(f"{LANGUAGE}.layers.1", noisy(0.1))),
    "weak-last-mlp": Fault("language", output(f"{LANGUAGE}.layers.2.mlp", lambda made: made * 0.8)),
    "scaled-embeddings": Fault("language", output(f"{LANGUAGE}.embed_tokens", lambda made: made * 1.2)),
    "softer-attention": Fault(
        "language",
        every_layer(lambda at: setting(f"{at}.self_attn", "scaling", lambda own: own * 0.75)),
        "attention_scale",
    ),
    "one-layer-gelu": Fault(
        "language", setting(f"{LANGUAGE}.layers.0.mlp", "act_fn", lambda _: torch.nn.GELU()), "activation"
    ),
    "hardswish": Fault(
        "language",
        every_layer(lambda at: setting(f"{at}.mlp", "act_fn", lambda _: torch.nn.Hardswish())),
        "activation",
    ),
    "weak-features": Fault("projector vision", output(f"{VISION}.merger", lambda made: made * 0.5)),
    "faint-features": Fault(
        "projector vision", output(f"{VISION}.merger", lambda made: made * 0.11), "scaled_features"
    ),
    "last-feature-lost": Fault(
        "projector vision", output(f"{VISION}.merger", lambda made: torch.cat([made[:-1], made[-1:] * 0]))
    ),
    "noisy-projector": Fault("projector vision", weights(f"{VISION}.merger", noisy(0.3))),
    "noisy-vision-block": Fault("vision", weights(f"{VISION}.blocks.0", noisy(0.3))),
    "weak-last-vision-mlp": Fault("vision", output(f"{VISION}.blocks.1.mlp", lambda made: made * 0.2)),
    "no-vision-attention": Fault("vision", output(f"{VISION}.blocks.1.attn", torch.zeros_like)),
    "slow-vision-rope": Fault(
        "vision positions", setting(f"{VISION}.rotary_emb", "inv_freq", lambda f: f / 8)
    ),
}
