"""Sentences for what was found inside a model."""

import json
from typing import Any

from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import Sentence, joined, listed, say

_NAMED = 3
_LONGEST_VALUE = 60
_BLOCKS = {
    "vision": say("computes another output in its vision model, in {modules}"),
    "projector": say("computes other image features from the same vision output, in {modules}"),
    "placement": say(
        "gives its language model other image features than its projector made, or puts them in other places"
    ),
    "features": say(
        "computes other image features from the same pixels. The cause is in its vision model or its "
        "projector; which block is unknown"
    ),
    "embedding": say("gives the same tokens other embeddings, in {modules}"),
    "positions": say("gives tokens other position IDs than {other} does"),
    "angles": say("turns the same position IDs into other rotary angles, which changes {modules}"),
    "language": say("computes another output in its language model, in {modules}"),
    "quantised": say("is quantised, and computes other outputs in {modules}"),
    "attention": say(
        "attends otherwise in {modules}. The cause is in positions, the mask, the cache, or the attention's "
        "own code; which is unknown"
    ),
    "cache": say(
        "reads the prompt rightly, and then attends wrongly in decode steps, in {modules}. The cause is in "
        "its KV cache, or in how a decode step reads it"
    ),
    "adapter": say("has an adapter that {other} lacks, which changes {modules}"),
    "depth": say("runs {actual} blocks in its vision model, where {other} has {expected}"),
    "decode": say("reads the prompt rightly, and computes another output in decode steps, in {modules}"),
    "overflow": say("overflows float16 in {modules}"),
    "not_numbers": say("gives values that are not numbers, first in {modules}"),
    "head": say("computes other logits from the same last layer, in {modules}"),
    "logits": say(
        "agrees with {other} up to its last layer, and reports other logprobs. The cause is in its head, or "
        "in a penalty, bias or scale that comes before the logprobs"
    ),
}
_FIXES = {
    "positions": say("Compute position IDs as the model's own code does, for images and for decode steps."),
    "angles": say("Check the rotary settings that it uses, and keep the rotary frequencies in float32."),
    "placement": say(
        "Check how its code puts image features into the language model, also between layers. If that looks "
        "right, turn off its chunked prefill and its image cache."
    ),
    "attention": say(
        "Check its attention mask and any sliding window. Try another attention backend, and an unquantised "
        "KV cache."
    ),
    "depth": say("Check the number of vision layers in its config, and which one gives the image features."),
    "cache": say("Try an unquantised KV cache, and another attention backend."),
    "overflow": say("Use bfloat16 or float32."),
    "quantised": say("Use the unquantised weights, or more bits."),
    "logits": say(
        "Have it report raw logprobs, and check its logits processors and the head's scale or cap."
    ),
}
_OTHER_WEIGHTS = say(
    "It loaded other weights there. Check the checkpoint, its revision, and any merged adapter."
)
_SAME_WEIGHTS = say(
    "The weights there are the same, so the engine's code or kernel for that block differs. Try another "
    "version or backend of the engine, and give its maintainers this report."
)


def _value(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _values(table: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {_value(value)}" for key, value in table.items())


def block(d: Difference) -> Sentence:
    more = len(d.candidate) - _NAMED
    names = [*d.candidate[:_NAMED], *[say("{count} more", count=more)] * (more > 0)]
    if d.name == "depth":
        return _BLOCKS[d.name].format(expected=d.reference[0], actual=d.reference[1])
    return _BLOCKS[d.name].format(modules=listed(names) or say("the steps between its blocks"))


def config_keys(d: Difference) -> Sentence:
    own = joined(map(_value, d.reference.values()), " and ")
    return say(
        "loaded its model with {values}, where {other} has {own}", values=_values(d.candidate), own=own
    )


def evidence(d: Difference) -> str:
    if d.kind == "config_value":
        return say(
            "Its config has {name} = {candidate}, against {reference}.",
            name=d.name,
            candidate=_value(d.candidate),
            reference=_value(d.reference),
        )
    if d.candidate:
        return say(
            "Its weights differ in {name}: {candidate}.", name=d.name, candidate=", ".join(d.candidate)
        )
    return say("Its weights in {name} have the same fingerprints.", name=d.name)


def fix(d: Difference, details: tuple[Difference, ...]) -> str:
    """Empty if what was found inside the model points to nothing."""
    if d.kind == "only_compiled":
        return say("Run the engine in eager mode, and report the fault.")
    if d.kind == "config_keys":
        return say(
            "Give its model {reference}: check its config.json, and any hf_overrides.",
            reference=_values(d.reference),
        )
    if d.name == "adapter" or any(one.kind == "engine_fact" and one.name == "adapter" for one in details):
        return say("Give both the same adapter, or neither, and compare again.")
    if d.name in _FIXES:
        return _FIXES[d.name]
    weights = [one.candidate for one in details if one.kind == "weights"]
    if any(weights):
        return _OTHER_WEIGHTS
    return _SAME_WEIGHTS if weights else ""
