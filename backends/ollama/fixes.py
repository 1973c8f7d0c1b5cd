"""What to change in Ollama, most of it in the model's Modelfile."""

from backends.chat.known import SEND_A_PLAIN_PNG
from backends.ollama import template
from backends.ollama.setup import Shown
from backends.turns import WITHOUT_TOOLS, turns_of
from vlmdiff.runtime.backend import Fixes, Vocabulary
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import joined, say

_MODELFILE = Remedy(
    file="Modelfile",
    note=say(
        "`ollama show --modelfile MODEL` prints its Modelfile, and `ollama create MODEL` loads a new one."
    ),
)
_PARAMETERS = {"repetition_penalty": "repeat_penalty"} | {
    name: name for name in ("top_k", "min_p", "presence_penalty", "frequency_penalty")
}
_OWN_RENDERER = say("Ollama writes this model's prompt with its own code (RENDERER), and reads no TEMPLATE.")
_NO_CACHE_TYPE = say("Start Ollama without OLLAMA_KV_CACHE_TYPE.")
FOR_ANY_MODEL: Fixes = {
    "chat_template": say(
        "Check TEMPLATE in `ollama show --modelfile`. Its OpenAI route puts a blank line between a "
        "message's parts, and its own /api/chat does not."
    ),
    "own_system": _MODELFILE.replace(remove=("SYSTEM",)),
    "image_order": say("Send the images first, or use /api/chat with [img] in the text where each belongs."),
    "image_size": Remedy(no_setting=True),
    "image_pixels": joined([say("Ollama decodes and resizes images with its own code."), SEND_A_PLAIN_PNG]),
    "own_resizing": Remedy(no_setting=True),
    "tokenizer": say("Run `ollama create` again from the same model and revision."),
    "truncation": say("Raise OLLAMA_CONTEXT_LENGTH, or PARAMETER num_ctx in the Modelfile."),
    "stale_cache": say("Unload the model between requests, with OLLAMA_KEEP_ALIVE=0."),
    "model": joined([say("It does not say whether its KV cache is quantised."), _NO_CACHE_TYPE]),
    "coarse_cache": _NO_CACHE_TYPE,
    "coarse_weights": Remedy(unquantised="weights"),
    "coarse_projector": Remedy(unquantised="projector"),
    "own_adapter": _MODELFILE.replace(remove=("ADAPTER",)),
    "sampling": _MODELFILE.replace(add=("PARAMETER top_k 1",)),
    "decoding": say("Check that no proxy replaces {value}."),
    **{
        f"setting:{ours}": _MODELFILE.replace(add=(f"PARAMETER {its} {{value}}",))
        for ours, its in _PARAMETERS.items()
    },
    "stop_tokens": say("Put the text of {value} in a PARAMETER stop of the Modelfile."),
    "structured_output": say("Drop response_format, and ask for JSON in the prompt."),
    "detokenization": say("Ollama ignores {value}. Add or remove the special tokens in its text yourself."),
}


def for_model(shown: Shown, vocabulary: Vocabulary | None) -> Fixes:
    if shown.count("RENDERER"):
        return FOR_ANY_MODEL | {"chat_template": Remedy(note=_OWN_RENDERER, no_setting=True)}
    if not (vocabulary and (turns := turns_of(vocabulary))):
        return FOR_ANY_MODEL
    text = template.written(turns, (vocabulary.bos or "") * shown.adds_bos)
    remedy = _MODELFILE.replace(
        note=joined([_MODELFILE.note, WITHOUT_TOOLS]), add=(f'TEMPLATE """{text}"""',)
    )
    return FOR_ANY_MODEL | {"chat_template": remedy}
