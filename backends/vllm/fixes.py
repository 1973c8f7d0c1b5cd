"""What to change in vLLM, with the flags that its release has."""

import re

from vlmdiff.runtime.backend import Fixes
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import joined, say

_FLAGS = Remedy(program="vLLM")
_SINCE = {
    "--enable-tower-connector-lora": "0.14.0",
    "--attention-backend": "0.13.0",
    "--structured-outputs-config": "0.11.0",
    "--media-io-kwargs": "0.10.0",
    "--interleave-mm-strings": "0.10.0",
}
"""From the newest: a release that has each flag which 0.8.5 lacks."""
_CACHE_SIZE_SINCE = "0.10.1"
_INTERNLM_TOKENS = say(
    "With an image, vLLM decodes the prompt and encodes it again, and InternLM2's own tokenizer then adds "
    "spaces. If this model has that one, save a fast copy with TokenizersBackend.from_pretrained(MODEL, "
    "auto_map={}).save_pretrained(FOLDER), and pass --tokenizer FOLDER."
)
FOR_ANY_MODEL: Fixes = {
    "chat_template": _FLAGS.replace(
        note=say(
            "vLLM uses the model's own template unless it is given another. If it flattens the parts or "
            "adds a newline after an image, add --chat-template-content-format openai."
        ),
        remove=("--chat-template",),
    ),
    "image_order": say(
        "Start vLLM with --chat-template-content-format openai, or with --interleave-mm-strings if the "
        "template takes only strings."
    ),
    "image_size": _FLAGS.replace(add=("--mm-processor-kwargs {json}",)),
    "own_size": _FLAGS.replace(remove=("--mm-processor-kwargs",)),
    "image_pixels": say(
        "vLLM applies EXIF orientation and puts transparency on white (rgba_background_color in "
        "--media-io-kwargs). For the same pixels everywhere, send an upright RGB PNG."
    ),
    "video": say(
        "vLLM takes 2 frames a second for Qwen-VL, and 32 frames for a model with no loader of its own. Set "
        "video.fps or video.num_frames in --media-io-kwargs, and the frames' size in --mm-processor-kwargs."
    ),
    "tokenizer": _FLAGS.replace(remove=("--tokenizer", "--tokenizer-revision")),
    "truncation": say("Raise --max-model-len, and send no truncate_prompt_tokens."),
    "stale_cache": _FLAGS.replace(add=("--no-enable-prefix-caching", "--mm-processor-cache-gb 0")),
    "model": _FLAGS.replace(
        note=say("It does not say which flags it has."), remove=("--quantization", "--hf-overrides")
    ),
    "other_model": say("Serve the reference's model."),
    "only_compiled:": _FLAGS.replace(add=("--enforce-eager",)),
    "no_adapter": say(
        "Start vLLM with --enable-lora --lora-modules NAME=FOLDER, and send NAME as the request's model "
        "(served_name in vlmdiff.toml): the base model's name gets the base model. If that is so already, "
        "check that the adapter's keys match vLLM's modules, and add --enable-tower-connector-lora for "
        "those in the vision tower."
    ),
    "no_vision_adapter": say("Start vLLM with --enable-tower-connector-lora, which some models support."),
    "coarse_cache": _FLAGS.replace(add=("--kv-cache-dtype auto",)),
    "coarse_weights": say("Serve an unquantised checkpoint, with no --quantization, if this costs too much."),
    "chunk_restarts": say("Start vLLM with --disable-chunked-mm-input, or raise --max-num-batched-tokens."),
    "causal_throughout": say(
        "On a CPU, no setting gives vLLM the model's own mask. On CUDA, --attention-backend TRITON_ATTN has "
        "it."
    ),
    "tied_head": say(
        "Start vLLM with --hf-overrides '{\"tie_word_embeddings\": false}', and set that for the text model "
        "in config.json too."
    ),
    "sampling": _FLAGS.replace(remove=("--override-generation-config",)),
    "decoding": _FLAGS.replace(add=("--generation-config vllm",), remove=("--override-generation-config",)),
    "stop_tokens": say("Send stop_token_ids={value}, or add it to eos_token_id in generation_config.json."),
    "structured_output": say(
        "Drop response_format, or set disable_any_whitespace to true, with the backend xgrammar, in "
        "--structured-outputs-config."
    ),
    "detokenization": say("Check that no proxy or --reasoning-parser replaces {value}."),
}
BY_MODEL: dict[str, Fixes] = {"internvl_chat": {"other_tokens:": _INTERNLM_TOKENS}}


def for_release(version: str | None) -> Fixes:
    """A build from source is taken to be new, since it can call itself 0.1.dev1."""

    def is_before(release: str) -> bool:
        return version is not None and "dev" not in version and () < _numbers(version) < _numbers(release)

    fixes = dict(FOR_ANY_MODEL)
    if is_before(_CACHE_SIZE_SINCE):
        flags = ("--no-enable-prefix-caching", "--disable-mm-preprocessor-cache")
        fixes["stale_cache"] = _FLAGS.replace(add=flags)
    for key, fix in FOR_ANY_MODEL.items():
        lacking = [flag for flag, since in _SINCE.items() if is_before(since) and flag in str(fix)]
        if lacking and isinstance(fix, str):
            fixes[key] = joined(
                [
                    fix,
                    say(
                        "For {flag}, upgrade to vLLM {release} or later.",
                        flag=lacking[0],
                        release=_SINCE[lacking[0]],
                    ),
                ]
            )
    return fixes


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()
