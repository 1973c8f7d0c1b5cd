"""transformers, in a vlmdiff worker."""

from collections.abc import Sequence
from typing import Any

from backends.transformers import chat_fixes
from backends.vocabulary import CodeTokens, ModelFiles
from backends.worker_backend import BY_REPEATING, WorkerBackend
from vlmdiff.config.backend import BackendConfig
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities, Vocabularies
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import say

_BY_PROCESSOR = Support(
    how="emulated", note=say("transformers has no such penalty; a logits processor applies it.")
)
_BY_GRAMMAR = Support(how="emulated", note=say("transformers has no JSON mode; llguidance masks the logits."))
_OF_THE_INPUTS = ("chat_template", "processor", "tools", "chat_template_kwargs")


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
            "stop": Support(how="emulated", note=say("Matched in the text and cut from it, as servers do.")),
            "tools": Support(),
            "tool_choice": Support(
                how="unsupported", note=say("transformers neither forces nor forbids a call.")
            ),
            "chat_template_kwargs": Support(),
            "logit_bias": Support(),
            "n": BY_REPEATING,
        },
        prepare=True,
        score=True,
        transplant=True,
        fixes={
            "chat_template": say("Pass the intended template to apply_chat_template(chat_template=...)."),
            "image_order": say("Keep the parts in order in the messages given to apply_chat_template."),
            "image_size": say("Pass the same size options to the processor: processor(..., {value})."),
            "tokenizer": say(
                "Load the processor from the same model and revision, and check add_special_tokens."
            ),
            "truncation": say("Do not pass truncation or max_length to the processor."),
            "decoding": say("Pass it explicitly: model.generate(..., {value})."),
            "sampling": say("Pass do_sample=False to model.generate."),
            "stop_tokens": say("Pass eos_token_id={value} to generate, or add it to generation_config.json."),
            "detokenization": say("Decode the whole answer at once: tokenizer.decode(ids, {value})."),
            "structured_output": say("Drop the JSON constraint and ask for JSON in the prompt."),
            "no_adapter": say(
                "Give it the adapter's folder as its model, or call model.load_adapter(FOLDER)."
            ),
            "model": say("Try another attn_implementation in from_pretrained."),
        },
    )

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies | None = None) -> None:
        super().__init__(name, config)
        self._vocabularies = vocabularies
        if not config.weights:  # a run chooses its reference before any worker has started
            self._without_weights()

    def _without_weights(self) -> None:
        own = self.capabilities
        self.capabilities = own.replace(
            evidence=dict.fromkeys(("prompt", "prompt_token_ids", "pixels"), ""),
            settings={name: own.settings[name] for name in _OF_THE_INPUTS},
            score=False,
            transplant=False,
        )

    def _on_ready(self, state: dict[str, Any]) -> None:
        declared = {name: Support.model_validate(claim) for name, claim in state["declared"].items()}
        self.capabilities = type(self).capabilities.replace(
            settings=type(self).capabilities.settings | declared,
            fixes=type(self).capabilities.fixes
            | chat_fixes.FIXES.get(self.info.libraries.get("chat", ""), {}),
            reroute="reroute" in state["methods"],
            mechanisms=tuple(state.get("mechanisms", ())),
            variations=tuple(state.get("variations", ())),
        )
        if state.get("tokens") and self.info.model and isinstance(self._vocabularies, ModelFiles):
            self._vocabularies.learn(
                self.info.model, self.info.revision, CodeTokens.model_validate(state["tokens"])
            )
        if "score" not in state["methods"]:
            self._without_weights()

    async def reroute(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        return await self._force("reroute", job, token_ids, candidates, precision)
