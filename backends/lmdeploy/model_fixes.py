"""Where LMDeploy's own code for a family departs from the model's. docs/engines.md has the evidence."""

from vlmdiff.sentences import say

_GEMMA_MARKERS = say(
    "With an image, LMDeploy 0.18 leaves out Gemma 3's markers around it, and has no setting for that. Edit "
    "the chat template to write each <IMAGE_TOKEN> in a message between <start_of_image> and <end_of_image>."
)
_GEMMA_ATTENTION = say(
    "LMDeploy 0.18 has faults of its own in Gemma 3's attention, which may be the cause. With an image it "
    "drops attention weights at random, and lets an image see later ones. Its sliding window is one token "
    "too long. No setting changes these: serve Gemma 3 with another engine."
)
_RECURRENT_STATE = say(
    "LMDeploy keeps Qwen3.5's recurrent state in 16 bits, where transformers has float32, which may be the "
    "cause. Start it with LMDEPLOY_FP32_MAMBA_SSM_DTYPE=1 in its environment."
)
_IN_THE_PROMPT = ("other_prompt:", "prompt_edit:", "prompt_length:", "prompt_length:counted")
_UNPLACED = tuple(
    f"other_logprobs:{scope}" for scope in ("same_inputs", "text_alone", "text_alone_unseen", "unknown")
)
_WITH_IMAGES = ("other_logprobs:images_only", "other_logprobs:images_only_unseen")

MODEL_FIXES = {
    "gemma3": dict.fromkeys(_IN_THE_PROMPT, _GEMMA_MARKERS)
    | dict.fromkeys(("block:attention", "block:cache", *_UNPLACED, *_WITH_IMAGES), _GEMMA_ATTENTION),
    **dict.fromkeys(
        ("qwen3_5", "qwen3_5_moe"),
        dict.fromkeys(("block:attention", "block:cache", "block:decode", *_UNPLACED), _RECURRENT_STATE),
    ),
}
