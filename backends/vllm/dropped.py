"""Image models that vLLM has dropped, from _PREVIOUSLY_SUPPORTED_MODELS in its model registry."""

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
