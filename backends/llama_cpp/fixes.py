"""What to change in llama.cpp. A build's number says little, so its /props say which flags it has."""

from dataclasses import dataclass

from backends.chat.known import SEND_A_PLAIN_PNG
from backends.llama_cpp import template
from backends.turns import WITHOUT_TOOLS, turns_of
from vlmdiff.runtime.backend import Fixes, Vocabulary
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import joined, say

_FLAGS = Remedy(program="llama-server")
_CACHE = ("--cache-type-k", "--cache-type-v")
_ROPE = ("--rope-freq-base", "--rope-freq-scale", "--rope-scale", "--rope-scaling")
_OWN_TEMPLATE = say(
    "Start llama-server with --jinja, and with the model's own template in --chat-template-file."
)
_MAY_NEED_ANOTHER = say(
    "If it has that already, it needs a template written for llama.cpp, which gives a template each message "
    "as one string. `vlmdiff run` with --model NAME prints such a template where it can."
)
_FELL_BACK = say(
    "It is using ChatML, as llama.cpp does when told to, and when it cannot parse the model's template."
)
_CONVERT_AGAIN = say(
    "No flag changes this model's tiles. Convert the mmproj file again, with a recent build."
)
_IN_FIXED_TILES = ("idefics3", "smolvlm")

FOR_ANY_BUILD: Fixes = {
    "chat_template": _OWN_TEMPLATE,
    "image_order": _OWN_TEMPLATE,
    "image_size": Remedy(note=say("This build has no flag for an image's size."), no_setting=True),
    "image_pixels": joined([say("llama.cpp decodes images with its own code."), SEND_A_PLAIN_PNG]),
    "own_resizing": Remedy(no_setting=True),
    "tokenizer": say(
        "Convert the GGUF again from the same model and revision, and remove any --override-kv for "
        "tokenizer.ggml."
    ),
    "truncation": say("Raise --ctx-size, which --parallel slots share, and pass --no-context-shift."),
    "stale_cache": say('Send "cache_prompt": false with each request.'),
    "model": _FLAGS.replace(note=say("It does not say which flags it has."), remove=(*_CACHE, *_ROPE)),
    "coarse_cache": _FLAGS.replace(remove=_CACHE),
    "rope_base": _FLAGS.replace(remove=_ROPE),
    "coarse_weights": Remedy(unquantised="weights"),
    "coarse_projector": Remedy(unquantised="projector"),
    "own_adapter": _FLAGS.replace(remove=("--lora", "--lora-scaled")),
    "sampling": _FLAGS.replace(remove=("--mirostat", "--xtc-probability", "--dynatemp-range")),
    "decoding": _FLAGS.replace(remove=("--dry-multiplier", "--logit-bias")),
    "stop_tokens": say("Make {value} an end token, with --override-kv tokenizer.ggml.eot_token_id=int:ID."),
    "structured_output": say("Drop response_format, and remove --grammar and --json-schema from the server."),
    "detokenization": say(
        "llama.cpp ignores {value}: it shows special tokens only if started with --special."
    ),
}


@dataclass(frozen=True)
class Build:
    """What a running server has shown of itself."""

    sizes_images: bool = False
    """It has --image-min-tokens and --image-max-tokens, and makes tiles. 6999 does, and 6441 does not."""
    uses_chatml: bool = False
    newline_at_images: bool = False


def for_server(build: Build, vocabulary: Vocabulary | None) -> Fixes:
    fixes = FOR_ANY_BUILD | {"chat_template": _template(build, vocabulary)}
    if vocabulary and vocabulary.model_type in _IN_FIXED_TILES:
        fixes["image_size"] = _CONVERT_AGAIN
        if not build.sizes_images:
            note = say("A later build makes tiles, from an mmproj file that was converted with it.")
            fixes["size_step:not_tiled"] = Remedy(note=note, release="b6999")
    elif build.sizes_images:
        fixes["image_size"] = say("Set --image-min-tokens and --image-max-tokens to match {value}.")
    return fixes


def _template(build: Build, vocabulary: Vocabulary | None) -> str | Remedy:
    """The model's own has its tools, and so is kept wherever this build renders it rightly."""
    turns = turns_of(vocabulary) if vocabulary else None
    fell_back = _FELL_BACK if build.uses_chatml else ""
    if turns is None:
        return joined([fell_back, _OWN_TEMPLATE, _MAY_NEED_ANOTHER])
    reads_parts = turns.opening_an_image != turns.opening["user"] or turns.after_image
    if not (reads_parts or build.uses_chatml or build.newline_at_images):
        return _OWN_TEMPLATE
    return _FLAGS.replace(
        note=joined([fell_back, WITHOUT_TOOLS]),
        add=("--jinja", "--chat-template-file FILE"),
        remove=("--chat-template",),
        template=template.written(turns, build.newline_at_images),
    )
