"""What an engine does, and what to do about it, for each mechanism that the reference can imitate.

The difference has the mechanism in `name` and its arguments in `candidate`. Where others fit as well it has
no arguments, or no name.
"""

from collections.abc import Mapping
from typing import NamedTuple

from vlmdiff.diagnosis.explain.remedies import Advice
from vlmdiff.runtime.backend import Fixes
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import Sentence, joined, say


class _Wording(NamedTuple):
    action: Sentence
    fix: str
    detail: Sentence | Mapping[str, str] = {}
    """The action with the first argument as {how}, or a clause to follow it for each of its values."""


_PORT = say("Correct that in the engine's code for this model, or try a later release of the engine.")
_ASK_FOR_THE_ADAPTER = say(
    "Load the adapter in the server, and ask for it by its name: set served_name on this backend. If that "
    "is so already, check that its keys match the server's names for the modules."
)
_MERGE = say("Or merge the adapter into the weights, with PEFT's merge_and_unload(), and serve the result.")
_ROPE = say(
    "Have it read rope_parameters (rope_theta, rope_scaling) from the text model's part of config.json."
)
_ACTIVATION = say("Have it read that part's activation function from config.json.")
_BIASES = say("Have it build those layers with biases, and check its log for weights that it did not load.")
_FORMATS = {
    "q4_0": say("llama.cpp's Q4_0"),
    "nf4": "NF4",
    "fp8": say("8-bit floats"),
    "e4m3": say("8-bit floats (E4M3)"),
    "e5m2": say("8-bit floats (E5M2)"),
}
_PARTS = {
    "language": say("language layers"),
    "vision": say("vision blocks"),
    "projector": say("projector"),
    "head": say("head"),
}

_WORDINGS = {
    "no_adapter": _Wording(
        say("is answering with the base model: the adapter is not applied"), _ASK_FOR_THE_ADAPTER
    ),
    "no_vision_adapter": _Wording(
        say("dropped the adapter's vision part, and applies only its language part"),
        say("Have the server apply the adapter to the vision tower and the projector too."),
    ),
    "no_language_adapter": _Wording(
        say("dropped the adapter's language part, and applies only its vision part"),
        say("Check that the adapter's keys match the server's names for the language layers."),
    ),
    "no_saved_modules": _Wording(
        say("dropped the modules that the adapter holds whole (modules_to_save)"),
        say("Have the server load those modules from the adapter."),
    ),
    "adapter_scale": _Wording(
        say("applies the adapter with another strength"),
        say(
            "Have it read lora_alpha, r and use_rslora from adapter_config.json, and give it the base "
            "model's weights, without the adapter merged in."
        ),
        {
            "twice": say("twice its own"),
            "half": say("half its own"),
            "one": say("1, whatever lora_alpha is"),
            "no_rslora": say("its own over the root of its rank, as when use_rslora is ignored"),
        },
    ),
    "tied_head": _Wording(
        say("uses the token embeddings as its output head, although the model has a head of its own"),
        say(
            "Set tie_word_embeddings to false in config.json, both at the top and for the text model, and "
            "check that the engine loads the head's weights."
        ),
    ),
    "no_final_norm": _Wording(say("leaves out the normalisation before the output head"), _PORT),
    "flat_positions": _Wording(
        say("numbers an image's tokens in one line, like text, and not by row and column"),
        say(
            "Have it use the model's three-axis position IDs (M-RoPE), and check that mrope_section reaches "
            "it."
        ),
    ),
    "swapped_axes": _Wording(say("swaps the rows and the columns in an image's position IDs"), _PORT),
    "lost_offset": _Wording(
        say("loses the image's offset in its position IDs once it starts to decode"),
        say(
            "Have it keep the prompt's position offset (rope_deltas) for each request, and add it at every "
            "step."
        ),
    ),
    "answer_positions": _Wording(
        say("gives the answer's tokens other position IDs"),
        say("Have each decoding step take the position after that of the token before it."),
        {
            "ahead": say("each is one too high"),
            "behind": say("each is one too low"),
            "restart": say("they start again from 0"),
            "stuck": say("they do not advance"),
            "zero": say("all are 0"),
        },
    ),
    "rope_base": _Wording(
        say("uses other rotary frequencies"),
        _ROPE,
        say("uses other rotary frequencies, those of an unscaled rope_theta of {how}"),
    ),
    "rope_layout": _Wording(
        say("shares the rotary frequencies among time, row and column in another way"),
        say("Have it read mrope_section and mrope_interleaved from config.json."),
        {
            "sections": say("in three sections"),
            "interleaved": say("interleaved"),
            "alternating": say("rows and columns in turn, and time last"),
            "time": say("all go to time"),
        },
    ),
    "rope_pairs": _Wording(
        say("rotates neighbouring values of each head together, where the model pairs the head's two halves"),
        say("Use the NeoX style of rotary embedding for this model, and not GPT-J's."),
    ),
    "image_sees_ahead": _Wording(
        say("lets an image's tokens attend to each other both ways, where the model is causal"),
        say("Have it use the causal mask for image tokens too."),
    ),
    "causal_throughout": _Wording(
        say("uses a causal mask throughout, where the model lets an image's or a prompt's tokens see ahead"),
        say(
            "Use an attention backend that supports the model's own mask, and keep each image in one chunk "
            "of the prefill."
        ),
    ),
    "prompt_sees_ahead": _Wording(
        say("lets the prompt's tokens attend to later ones"),
        say("Have it apply the causal mask in the prefill."),
    ),
    "window": _Wording(
        say("attends only to the latest tokens"),
        say(
            "Turn off its sliding window, or have it read use_sliding_window and layer_types from "
            "config.json."
        ),
        say("attends only to the latest tokens, {how} of them"),
    ),
    "no_window": _Wording(
        say("attends past the model's sliding window"),
        say("Use an attention backend that supports a sliding window."),
    ),
    "coarse_cache": _Wording(
        say("rounds the keys and values in its KV cache"), say("Keep the KV cache in the model's own dtype.")
    ),
    "coarse_weights": _Wording(
        say("runs quantised weights"),
        say("Load the weights unquantised, or with more bits, if this costs too much."),
    ),
    "attention_scale": _Wording(
        say("scales its attention scores by another factor"),
        _PORT,
        {
            "none": "1",
            "head": say("one over the root of the head's size"),
            "twice": say("one over the head's size"),
            "hidden": say("one over the root of all heads' size"),
        },
    ),
    "no_biases": _Wording(say("leaves out the biases in its language layers"), _BIASES),
    "no_vision_biases": _Wording(say("leaves out the biases in its vision blocks"), _BIASES),
    "no_projector_biases": _Wording(say("leaves out the biases in its projector"), _BIASES),
    "activation": _Wording(
        say("uses another activation in its language layers"),
        _ACTIVATION,
        say("uses another activation in its language layers: {how}"),
    ),
    "vision_activation": _Wording(
        say("uses another activation in its vision blocks"),
        _ACTIVATION,
        say("uses another activation in its vision blocks: {how}"),
    ),
    "projector_activation": _Wording(
        say("uses another activation in its projector"),
        _ACTIVATION,
        say("uses another activation in its projector: {how}"),
    ),
    "norm_epsilon": _Wording(
        say("uses another epsilon in its language model's norms"),
        say("Have it read the epsilon (rms_norm_eps) from the text model's part of config.json."),
        say("uses another epsilon in its language model's norms: {how}"),
    ),
    "no_last_layer": _Wording(
        say("leaves out the last language layer"), say("Have it read num_hidden_layers from config.json.")
    ),
    "no_last_vision_block": _Wording(
        say("takes the image features from before the last vision block"),
        say("Have it take them from the block that the model does (vision_feature_layer)."),
    ),
    "no_vision_rope": _Wording(say("leaves out the rotary embedding in its vision tower"), _PORT),
    "causal_vision": _Wording(
        say("uses a causal mask in its vision tower"),
        say("Turn off the causal mask in the vision tower's attention."),
    ),
    "no_vision_windows": _Wording(
        say("lets every patch attend to every other in its vision tower, across windows and images"),
        say("Use a vision attention backend that keeps to the bounds of windows and images (cu_seqlens)."),
    ),
    "chunk_restarts": _Wording(
        say("takes image features from the start again in each chunk of the prompt"),
        say("Turn off chunked prefill, or make a chunk longer than the prompt."),
        say(
            "takes image features from the start again in each chunk of the prompt, as with chunks of {how} "
            "tokens"
        ),
    ),
    "no_features": _Wording(
        say("does not give the image's features to its language model"),
        say("Check that it loads the vision tower and the projector, and knows the model's image token."),
        {"zeros": say("it gets zeros"), "placeholder": say("it gets the image token's own embedding")},
    ),
    "scaled_features": _Wording(
        say("scales the image's features by the root of the hidden size"),
        say("Have it put the embeddings' scale on the text's tokens alone."),
        {"up": say("upwards"), "down": say("downwards")},
    ),
    "moved_features": _Wording(
        say("puts the image's features in other places of the prompt"),
        _PORT,
        {"reversed": say("in reverse order"), "late": say("one token late"), "early": say("one token early")},
    ),
    "no_deep_features": _Wording(
        say("leaves out the image features that the model adds to its first language layers (DeepStack)"),
        _PORT,
    ),
    "float16_overflow": _Wording(
        say(
            "overflows float16, and gives logprobs that are not numbers. So does {other} in float16, and "
            "not in float32"
        ),
        say("Use bfloat16 or float32."),
    ),
}
_PLACES = {
    "attention_mask": say("attention mask"),
    "kv_cache": say("KV cache"),
    "language": say("language layers"),
    "positions": say("position IDs or their embedding"),
    "vision": say("vision tower"),
}


def in_words(where: str) -> str:
    return _PLACES.get(where, say(where))


def _rounding(name: str, form: str, group: str, of: str, *_: str) -> Sentence:
    numbers = _FORMATS.get(form, say("{bits}-bit integers", bits=form[-1]))
    if form not in ("q4_0", "nf4", "e4m3", "e5m2"):
        groups = {"tensor": say("each tensor"), "row": say("each row")}
        numbers = say(
            "{numbers} with a scale and a zero point for {group}"
            if form.startswith("affine")
            else "{numbers} with a scale for {group}",
            numbers=numbers,
            group=groups.get(group, say("every {count} values", count=group)),
        )
    if name == "coarse_cache":
        return say("rounds the keys and values in its KV cache, to {numbers}", numbers=numbers)
    parts = joined((_PARTS[part] for part in of.split("+")), " and ")
    return say(
        "runs quantised weights: those of its {parts} are rounded to {numbers}", parts=parts, numbers=numbers
    )


def action(d: Difference) -> Sentence:
    if d.name not in _WORDINGS:
        part = in_words(d.reference or "model")
        return say(
            "differs from {other} in its {part}, in one of several ways that fit equally well", part=part
        )
    wording, arguments = _WORDINGS[d.name], d.candidate
    if not arguments:
        return wording.action
    if d.name in ("coarse_cache", "coarse_weights"):
        return _rounding(d.name, *arguments)
    if isinstance(wording.detail, Sentence):
        return wording.detail.format(how=arguments[0])
    if how := wording.detail.get(arguments[0]):
        return say("{did}: {how}", did=wording.action, how=how)
    return wording.action


def fix(d: Difference, of_the_engine: Fixes) -> tuple[Advice, ...]:
    """In the engine's own terms, where it has advice under the mechanism's name."""
    if d.name not in _WORDINGS:
        return ()
    return of_the_engine.get(d.name, _WORDINGS[d.name].fix), _MERGE if "adapter" in d.name else ""
