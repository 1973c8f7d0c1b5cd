"""The image models that LMDeploy's default release runs, from its archs.py and vl/model/."""

from typing import Any

from vlmdiff.sentences import say

_ARCHITECTURES = """
    CogVLMForCausalLM Gemma3ForConditionalGeneration Glm4vForConditionalGeneration
    InternS1ForConditionalGeneration InternS1ProForConditionalGeneration InternS1_1_ForConditionalGeneration
    InternS2MobiusForCausalLM InternS2MobiusForConditionalGeneration InternS2PreviewForCausalLM
    InternS2PreviewForConditionalGeneration InternVLChatModel InternVLForConditionalGeneration
    KimiK25ForConditionalGeneration Kimi_K25ForConditionalGeneration Llama4ForConditionalGeneration
    LlavaForConditionalGeneration LlavaLlamaForCausalLM LlavaMistralForCausalLM
    LlavaNextForConditionalGeneration MiniCPMV MolmoForCausalLM Phi3VForCausalLM
    Qwen2VLForConditionalGeneration Qwen2_5_VLForConditionalGeneration Qwen3OmniMoeForConditionalGeneration
    Qwen3VLForConditionalGeneration Qwen3VLMoeForConditionalGeneration Qwen3_5ForConditionalGeneration
    Qwen3_5MoeForConditionalGeneration
    ChatGLMForConditionalGeneration ChatGLMModel MultiModalityCausalLM
"""
ARCHITECTURES = frozenset(_ARCHITECTURES.split())
_MINICPM_VERSIONS = ("2.5", "2.6")
_QUANT_METHODS = ("awq", "gptq", "fp8", "mxfp4", "compressed-tensors", "smooth_quant")
"""Those that either of its two engines loads."""


def obstacle(config: dict[str, Any]) -> str | None:
    """Why it cannot run the model with this config.json. None also where the config does not settle that."""
    architecture = next(map(str, config.get("architectures") or ()), None)
    method = (config.get("quantization_config") or {}).get("quant_method")
    # DeepSeek-VL2 is known by its language model.
    if architecture and architecture not in ARCHITECTURES and "language_config" not in config:
        return say("it has no image model of the architecture {architecture}", architecture=architecture)
    if architecture == "MiniCPMV" and str(config.get("version")) not in _MINICPM_VERSIONS:
        return say("of MiniCPM-V it has only the versions 2.5 and 2.6")
    if method and method not in _QUANT_METHODS:
        return say("it does not load weights that are quantised with {method}", method=method)
    return None
