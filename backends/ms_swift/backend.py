"""`swift deploy`, and the evidence of its return_details."""

from backends.chat.known import SEND_A_PLAIN_PNG, different, unsupported
from backends.chat.unstreamed_ids import UnstreamedIdsBackend
from vlmdiff.inputs.decoding import SETTINGS, TOP_LOGPROBS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.sentences import joined, say

_BY_BACKEND = different(say("Sent, but ms-swift ignores it with --infer_backend transformers."))
_NO_FIELD = unsupported(say("ms-swift ignores this field."))
_NO_IMAGE_OPTIONS = unsupported(say("Only the server's --max_pixels and its environment set it."))
_FIXES = {
    "chat_template": say(
        "ms-swift has templates of its own, with a default system prompt. Pass --system '' to remove that, "
        "and check --template, or pass --template_backend jinja."
    ),
    "image_order": say("Check --template, and write no <image> in the text: each image part adds its own."),
    "image_size": say(
        "Match {value} with --max_pixels, or for Qwen-VL with the variables IMAGE_MIN_TOKEN_NUM and "
        "IMAGE_MAX_TOKEN_NUM."
    ),
    "image_pixels": joined(
        [say("ms-swift loads and resizes images before the model's processor."), SEND_A_PLAIN_PNG]
    ),
    "tokenizer": say("Check --model and --model_revision, and pass --use_hf true for Hugging Face's copy."),
    "truncation": say("Raise --max_length, and the backend's own limit, such as --vllm_max_model_len."),
    "stale_cache": say("Pass --vllm_enable_prefix_caching false --vllm_mm_processor_cache_gb 0."),
    "model": say("Try another --infer_backend."),
    "other_tools:": say("Set --agent_template to the one for this model, or pass --template_backend jinja."),
    "sampling": say("Pass --temperature 0, and check that no proxy replaces it."),
    "decoding": say("Check that no proxy replaces {value}, and try --infer_backend vllm."),
    "stop_tokens": say("Pass the text of {value} in --stop_words."),
    "structured_output": say("ms-swift ignores response_format. Ask for JSON in the prompt."),
    "detokenization": say(
        "ms-swift ignores {value}, and keeps special tokens in its text. Remove them yourself."
    ),
}


class MsSwiftBackend(UnstreamedIdsBackend):
    capabilities = Capabilities(
        title="ms-swift",
        evidence={
            "prompt": say("reconstructed, as its IDs spell it"),
            "prompt_token_ids": "",
            "token_ids": say("if a token's text leaves its ID in doubt; else they are reconstructed"),
            "logprobs": say("if its --infer_backend has them"),
        },
        settings=dict.fromkeys(SETTINGS, Support())
        | dict.fromkeys(("min_p", "presence_penalty", "frequency_penalty", "seed"), _BY_BACKEND)
        | dict.fromkeys(("stop_token_ids", "json_mode", "json_schema", "ignore_eos", "logit_bias"), _NO_FIELD)
        | dict.fromkeys(("processor", "mm_processor_kwargs"), _NO_IMAGE_OPTIONS)
        | {
            "stop": different(say("With --infer_backend transformers, the stop string stays in the text.")),
            "skip_special_tokens": different(say("ms-swift always keeps them in the text.")),
            "chat_template": unsupported(say("Only the server's --template sets it.")),
            "tools": Support(note=say("In the words of the server's --agent_template.")),
            "tool_choice": different(say("ms-swift only leaves the other tools out of the prompt.")),
            "chat_template_kwargs": different(
                say("ms-swift's own templates read only the keys that they know.")
            ),
            "n": unsupported(
                say("With --infer_backend transformers, ms-swift cannot stream several answers.")
            ),
        },
        fixes=_FIXES,
    )
    withheld = {
        "pixels": say("ms-swift does not return pixels."),
        "settings": say("ms-swift does not return the settings it used."),
        "token_ids": say("The server gave no logprobs, which name the tokens. Try another --infer_backend."),
        "logprobs": say(
            "The server gave none. Pass --max_logprobs {top_logprobs}, or another --infer_backend.",
            top_logprobs=TOP_LOGPROBS,
        ),
    }
    id_fields = {"return_details": True}
