"""Image models that vLLM has dropped, from its model registry and its list of quantisation methods."""

from typing import Any

from vlmdiff.sentences import say

_BY_VERSION = {
    "0.10.2": "MllamaForConditionalGeneration",
    "0.12.0": "Phi4MultimodalForCausalLM",
    "0.23.0": """QWenLMHeadModel QwenVLForConditionalGeneration MiniMaxVL01ForConditionalGeneration
        OpenPanguVLForConditionalGeneration Tarsier2ForConditionalGeneration""",
    "0.24.0": """AyaVisionForConditionalGeneration MantisForConditionalGeneration
        TarsierForConditionalGeneration""",
    "0.25.0": "FuyuForCausalLM",
    "0.28.0": "ChameleonForConditionalGeneration Cheers CheersForConditionalGeneration HCXVisionForCausalLM",
    "0.33.0": "KeyeForConditionalGeneration KeyeVL1_5ForConditionalGeneration",
}
LAST_VERSIONS = {name: version for version, names in _BY_VERSION.items() for name in names.split()}
IN_PLUGINS = ("Florence2ForConditionalGeneration",)
ABSENT_QUANT_METHODS = ("bitsandbytes", "hqq", "quanto")
"""Of those that transformers loads."""


def obstacle(config: dict[str, Any]) -> str | None:
    """An architecture that vLLM does not list is no obstacle, since it may run transformers' own code."""
    architectures = config.get("architectures") or ()
    if moved := next((name for name in architectures if name in IN_PLUGINS), None):
        return say("it has the architecture {moved} only through a plugin", moved=moved)
    method = (config.get("quantization_config") or {}).get("quant_method")
    if method in ABSENT_QUANT_METHODS and not any(name in LAST_VERSIONS for name in architectures):
        return say("it does not load weights that are quantised with {method}", method=method)
    return None
