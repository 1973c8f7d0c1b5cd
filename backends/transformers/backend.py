"""transformers, in a vlmdiff worker."""

from backends.worker_backend import WorkerBackend
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.trace import EVIDENCE

_BY_PROCESSOR = Support(
    how="emulated", note="transformers has no such penalty; a logits processor applies it."
)
_BY_GRAMMAR = Support(how="emulated", note="transformers has no JSON mode; llguidance masks the logits.")


class TransformersBackend(WorkerBackend):
    capabilities = Capabilities(
        title="transformers",
        evidence=dict.fromkeys(EVIDENCE, ""),
        settings=dict.fromkeys((*SETTINGS, "chat_template", "processor", "ignore_eos"), Support())
        | {
            "presence_penalty": _BY_PROCESSOR,
            "frequency_penalty": _BY_PROCESSOR,
            "json_mode": _BY_GRAMMAR,
            "json_schema": _BY_GRAMMAR,
            "stop": Support(how="emulated", note="Matched in the text and cut from it, as servers do."),
        },
        prepare=True,
        score=True,
        transplant=True,
        fixes={
            "chat_template": "Pass the intended template to apply_chat_template(chat_template=...).",
            "image_order": "Keep the parts in order in the messages given to apply_chat_template.",
            "image_size": "Pass the same size options to the processor: processor(..., {value}).",
            "tokenizer": "Load the processor from the same model and revision, and check add_special_tokens.",
            "truncation": "Do not pass truncation or max_length to the processor.",
            "decoding": "Pass it explicitly: model.generate(..., {value}).",
            "sampling": "Pass do_sample=False to model.generate.",
            "stop_tokens": "Pass eos_token_id={value} to generate, or add it to generation_config.json.",
            "detokenization": "Decode the whole answer at once: tokenizer.decode(ids, {value}).",
            "structured_output": "Drop the JSON constraint and ask for JSON in the prompt.",
            "model": "Check revision, dtype, quantization_config and attn_implementation in from_pretrained.",
        },
    )
