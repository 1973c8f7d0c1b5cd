"""LMDeploy's pipeline, in a vlmdiff worker."""

from typing import Any

from backends.lmdeploy.model_fixes import MODEL_FIXES
from backends.worker_backend import BY_REPEATING, WorkerBackend
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import say

_ABSENT = Support(how="unsupported", note=say("LMDeploy has no such penalty."))


class LMDeployWorkerBackend(WorkerBackend):
    capabilities = Capabilities(
        title="LMDeploy",
        evidence=dict.fromkeys(EVIDENCE, "")
        | {
            "pixels": say("on the PyTorch backend, and on TurboMind where it runs the vision model itself"),
        },
        settings=dict.fromkeys((*SETTINGS, "chat_template"), Support())
        | {
            "repetition_penalty": Support(
                how="different",
                note=say(
                    "LMDeploy's PyTorch backend penalises the answer's tokens only; transformers and vLLM "
                    "count the prompt's too."
                ),
            ),
            "presence_penalty": _ABSENT,
            "frequency_penalty": _ABSENT,
            "stop": Support(
                how="emulated", note=say("LMDeploy matches single tokens only, so vlmdiff matches the text.")
            ),
            "ignore_eos": Support(
                how="different", note=say("LMDeploy bans the end tokens instead of passing them.")
            ),
            "processor": Support(
                note=say("Only min_pixels and max_pixels, or max_dynamic_patch for InternVL-Chat.")
            ),
            "tools": Support(),
            "tool_choice": Support(
                how="unsupported", note=say("Its pipeline neither forces nor forbids a call.")
            ),
            "chat_template_kwargs": Support(),
            "logit_bias": Support(how="unsupported", note=say("Its pipeline has no such setting.")),
            "n": BY_REPEATING,
        },
        fixes={
            "chat_template": say(
                "Pass chat_template_config=ChatTemplateConfig('hf', model_path=...), since the folder's "
                "name can select a built-in template, and send history as plain strings."
            ),
            "image_order": say(
                "Send OpenAI-style messages, not (prompt, images) pairs, or put <IMAGE_TOKEN> in the text "
                "where each image belongs."
            ),
            "image_size": say(
                "Set it in each image_url part ({value}), or in mm_processor_kwargs={'image': ...} for "
                "Qwen3-VL and later."
            ),
            "image_pixels": say(
                "LMDeploy ignores EXIF and drops alpha: pass it a PIL image after ImageOps.exif_transpose, "
                "flattened to RGB."
            ),
            "tokenizer": say("Give pipeline the reference's tokenizer files; LMDeploy adds BOS itself."),
            "truncation": say("Raise session_len in the engine config."),
            "stale_cache": say("Set enable_prefix_caching=False in the engine config."),
            "model": say("Try quant_policy=0 in the engine config, and the other of TurboMind and PyTorch."),
            "only_compiled:": say("Set eager_mode=True in the engine config."),
            "no_adapter": say(
                "Pass PytorchEngineConfig(adapters={NAME: FOLDER}), and adapter_name=NAME with each request."
            ),
            "coarse_cache": say("Set quant_policy=0 in the engine config."),
            "sampling": say("Pass GenerationConfig(do_sample=True, top_k=1)."),
            "decoding": say(
                "Pass GenerationConfig(do_sample=True, {value}); without do_sample it is dropped."
            ),
            "stop_tokens": say("Pass GenerationConfig(stop_token_ids={value})."),
            "structured_output": say(
                "Drop GenerationConfig's response_format, and ask for JSON in the prompt."
            ),
            "detokenization": say("Pass GenerationConfig({value}), or decode Response.token_ids at once."),
        },
        model_fixes=MODEL_FIXES,
    )

    def _settings(self) -> dict[str, Any]:
        options, gpu_count = self.config.options, len(self.config.gpus or ())
        spread = {"tp": gpu_count} if gpu_count > 1 and not {"dp", "ep", "cp"} & set(options) else {}
        # LMDeploy's own default is up to 1,024, and a layer with linear attention has a state for each.
        batch = {"max_batch_size": self.concurrency}
        return super()._settings() | {"options": spread | batch | options}
