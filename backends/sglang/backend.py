"""SGLang's server, and the evidence of its token IDs and its /server_info."""

from backends.chat.answer import AnswerReader, Json
from backends.chat.known import LOGPROBS, SEND_A_PLAIN_PNG, different, short_text, unsupported
from backends.chat.refusals import Fields
from backends.chat.tokens import TokenReader, token_ids
from backends.chat.unstreamed_ids import UnstreamedIdsBackend
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Update

_DTYPES = {"half": "float16", "float": "float32"} | {one: one for one in ("float16", "bfloat16", "float32")}
_FACTS = ("quantization", "kv_cache_dtype", "attention_backend")
_IF_NEW = different("Sent, but unconfirmed: older releases read only --mm-process-config.")
_FIXES = {
    "chat_template": "Start SGLang with the model's own Jinja file in --chat-template: otherwise the "
    "model's name can select a built-in one.",
    "image_order": "Start SGLang with the model's own Jinja file in --chat-template.",
    "image_size": "Set {value} under image in the JSON of --mm-process-config.",
    "image_pixels": f"Try --image-processor-backend pil. {SEND_A_PLAIN_PNG}",
    "tokenizer": "Check --tokenizer-path, --tokenizer-mode and --revision.",
    "truncation": "Raise --context-length, and remove --allow-auto-truncate.",
    "stale_cache": "Start SGLang with --disable-radix-cache.",
    "model": "Check --revision, --dtype, --quantization and --kv-cache-dtype. For LoRA, served_name must "
    "be BASE:ADAPTER.",
    "sampling": "Remove temperature from --preferred-sampling-params, and from any proxy in front of SGLang.",
    "decoding": "Start SGLang with --sampling-defaults openai and no --preferred-sampling-params, and check "
    "that no proxy replaces {value}.",
    "stop_tokens": "Send stop_token_ids={value}, or add it to eos_token_id in generation_config.json.",
    "structured_output": "Drop response_format, or pass --constrained-json-disable-any-whitespace.",
    "detokenization": "Check that no proxy or --reasoning-parser replaces {value}.",
}


class SglangBackend(UnstreamedIdsBackend):
    capabilities = Capabilities(
        title="SGLang",
        evidence={
            "prompt": "reconstructed, as its IDs spell it",
            "prompt_token_ids": "if its release has return_prompt_token_ids",
            "token_ids": "if its release returns them; else they are reconstructed",
            "logprobs": "",
        },
        settings=dict.fromkeys((*SETTINGS, "ignore_eos"), Support())
        | dict.fromkeys(("tool_choice", "chat_template_kwargs", "logit_bias", "n"), Support())
        | dict.fromkeys(("processor", "mm_processor_kwargs"), _IF_NEW)
        | {
            "repetition_penalty": different("SGLang penalises the answer's tokens only, not the prompt's."),
            "seed": Support(note="Older releases need --enable-deterministic-inference."),
            "chat_template": unsupported("Only the server's --chat-template sets it."),
            "tools": Support(note="Calls are parsed if the server has a --tool-call-parser."),
        },
        fixes=_FIXES,
    )
    withheld = {
        "pixels": "SGLang does not return pixels.",
        "settings": "SGLang does not return the settings it used.",
        "token_ids": "The server gave neither token IDs nor logprobs. Upgrade it.",
        "logprobs": "The server gave no logprobs. Try it without --speculative-algorithm.",
    }
    evidence_fields = LOGPROBS | {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
    id_fields = {"return_prompt_token_ids": True, "return_token_ids": True}

    def fields(self, job: Job) -> Fields:
        fields = super().fields(job) | {"top_k": job.decoding.top_k or -1}
        return fields | ({"mm_processor_kwargs": self.processor(job)} if self.processor(job) else {})

    def request_extras(self, job: Job, fields: Fields) -> Fields:
        """`fields` has the request's mm_processor_kwargs already, under the column's own."""
        extras = super().request_extras(job, fields)
        return {name: value for name, value in extras.items() if name != "mm_processor_kwargs"}

    def reader(self, job: Job) -> AnswerReader:
        return SglangReader(job.decoding, TokenReader(self.vocabulary))

    async def describe(self, info: EngineInfo) -> EngineInfo:
        """Its device is left out: even on a CPU, its kernels do not compute in float32."""
        about = await self.about("/server_info") or await self.about("/get_server_info")
        facts = {name: fact for name in _FACTS if (fact := short_text(about.get(name))) and fact != "auto"}
        stated = None if self.config.dtype == "auto" else self.config.dtype
        return info.replace(
            version=short_text(about.get("version")),
            dtype=_DTYPES.get(str(about.get("dtype")), stated),
            libraries=info.libraries | facts,
        )


class SglangReader(AnswerReader):
    """The IDs come in `sglext`, after the answer, or in the choice of a whole reply."""

    def _read(self, event: Json) -> list[Update]:
        own, first = event.get("sglext") or {}, (event.get("choices") or [{}])[0]
        prompt_ids = own.get("input_ids") or first.get("prompt_token_ids")
        updates = super()._read(event | {"prompt_token_ids": prompt_ids})
        if answers := own.get("output_ids"):
            self.take_ids(token_ids(answers[0]))
        return updates

    def _finish(self, choice: Json) -> None:
        """`matched_stop` has the model's own end token too, which is no stop reason."""
        matched, vocabulary = choice.get("matched_stop"), self.tokens.vocabulary
        own = type(matched) is int and (vocabulary is None or matched in vocabulary.end_ids)
        asked = matched in self.decoding.stop_token_ids
        super()._finish(choice | {"stop_reason": None if own and not asked else matched})
