"""SGLang's server, and the evidence of its token IDs and its /server_info."""

import msgspec

from backends.chat.answer import AnswerReader, withdrawn
from backends.chat.exchange import Exchange
from backends.chat.known import LOGPROBS, SEND_A_PLAIN_PNG, different, short_text, unsupported
from backends.chat.refusals import Fields
from backends.chat.reply import Choice, Reply, TokenId
from backends.chat.tokens import TokenReader
from backends.chat.unstreamed_ids import UnstreamedIdsBackend
from backends.sglang.switches import SWITCHES
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Evidence, Setup, Update, observed
from vlmdiff.sentences import say

_DTYPES = {"half": "float16", "float": "float32"} | {one: one for one in ("float16", "bfloat16", "float32")}
_FACTS = ("quantization", "kv_cache_dtype", "attention_backend")
_IF_NEW = different(say("Sent, but unconfirmed: older releases read only --mm-process-config."))
_FIXES = {
    "chat_template": say(
        "Start SGLang with the model's own Jinja file in --chat-template: otherwise the model's name can "
        "select a built-in one."
    ),
    "image_order": say("Start SGLang with the model's own Jinja file in --chat-template."),
    "image_size": say("Set {value} under image in the JSON of --mm-process-config."),
    "image_pixels": SEND_A_PLAIN_PNG,
    "file_decoding:JPEG": say(
        "On CUDA, SGLang decodes a JPEG with nvJPEG for most models, which may be the cause. No flag turns "
        "that off. Decode the file yourself, and send it as an RGB PNG."
    ),
    "tokenizer": say("Check --tokenizer-path, --tokenizer-mode and --revision."),
    "truncation": say("Raise --context-length, and remove --allow-auto-truncate."),
    "stale_cache": say("Start SGLang with --disable-radix-cache."),
    "model": say("Try another --attention-backend."),
    "no_adapter": say("Load the adapter with --lora-paths, and set served_name to BASE:ADAPTER."),
    "causal_throughout": say(
        "Start SGLang with --attention-backend triton --chunked-prefill-size -1. On CUDA, its other "
        "backends give Gemma 3's image tokens a causal mask. In SGLang 1.0, that backend's sliding window "
        "is one token too short."
    ),
    "sampling": say(
        "Remove temperature from --preferred-sampling-params, and from any proxy in front of SGLang."
    ),
    "decoding": say(
        "Start SGLang with --sampling-defaults openai and no --preferred-sampling-params, and check that no "
        "proxy replaces {value}."
    ),
    "stop_tokens": say("Send stop_token_ids={value}, or add it to eos_token_id in generation_config.json."),
    "structured_output": say("Drop response_format, or pass --constrained-json-disable-any-whitespace."),
    "detokenization": say("Check that no proxy or --reasoning-parser replaces {value}."),
}
_NO_ANTIALIASING = say(
    "SGLang 1.0 resizes InternVL's tiles without antialiasing, which may be the cause. No setting changes "
    "that. For the reference's pixels, serve InternVL with another engine."
)
_INTERNVL_FIXES = {
    "chat_template": say(
        "Start SGLang with --chat-template and a Jinja file that writes <image> for each image. For "
        "InternVL, its built-in template adds a system prompt, and can leave a stray placeholder in the "
        "prompt."
    ),
    "image_size": say(
        "For InternVL, SGLang 1.0 takes the largest grid of tiles that has the image's shape, even for a "
        "small image, and no flag changes that. Send max_dynamic_patch with the reference's number of "
        "tiles, not counting the thumbnail."
    ),
    **dict.fromkeys(("no_antialiasing:", "resize_filter:", "resizing:", "hidden_pixels:"), _NO_ANTIALIASING),
    "file_decoding:JPEG": say("Decode the file yourself, and send it as an RGB PNG."),
}
_GEMMA_FIXES = {
    "mechanism:vision_activation": say(
        "SGLang 1.0 has QuickGELU in Gemma 3's vision tower, whatever config.json says. No setting changes "
        "that: serve Gemma 3 with another engine."
    ),
    "other_logprobs:images_only_unseen": say(
        "SGLang 1.0 has QuickGELU in Gemma 3's vision tower and, without --attention-backend triton, a "
        "causal mask on its image tokens. Either may be the cause. No setting changes the first."
    ),
}
_LLAVA_FIXES = {
    "image_order": say(
        'For LLaVA, SGLang 1.0 reads only the first image unless each image_url part has "modalities": '
        '"multi-images". It then pads each image to a square, so crop them to squares first.'
    ),
    "file_decoding:JPEG": _INTERNVL_FIXES["file_decoding:JPEG"],
}
_UNEXPANDED = say("For this model, SGLang returns them with one token in place of each image.")


class SglangBackend(UnstreamedIdsBackend):
    capabilities = Capabilities(
        title="SGLang",
        evidence={
            "prompt": say("reconstructed, as its IDs spell it"),
            "prompt_token_ids": say("if its release has return_prompt_token_ids"),
            "token_ids": say("if its release returns them; else they are reconstructed"),
            "logprobs": "",
        },
        settings=dict.fromkeys((*SETTINGS, "ignore_eos"), Support())
        | dict.fromkeys(("tool_choice", "chat_template_kwargs", "logit_bias", "n"), Support())
        | dict.fromkeys(("processor", "mm_processor_kwargs"), _IF_NEW)
        | {
            "repetition_penalty": different(
                say("SGLang penalises the answer's tokens only, not the prompt's.")
            ),
            "seed": Support(note=say("Older releases need --enable-deterministic-inference.")),
            "chat_template": unsupported(say("Only the server's --chat-template sets it.")),
            "tools": Support(note=say("Calls are parsed if the server has a --tool-call-parser.")),
        },
        fixes=_FIXES,
        switches=SWITCHES,
        model_fixes={"gemma3": _GEMMA_FIXES, "llava": _LLAVA_FIXES}
        | dict.fromkeys(("internvl", "internvl_chat"), _INTERNVL_FIXES),
    )
    withheld = {
        "pixels": say("SGLang does not return pixels."),
        "settings": say("SGLang does not return the settings it used."),
        "token_ids": say("The server gave neither token IDs nor logprobs. Upgrade it."),
        "logprobs": say("The server gave no logprobs. Try it without --speculative-algorithm."),
    }
    evidence_fields = LOGPROBS | {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
    id_fields = {"return_prompt_token_ids": True, "return_token_ids": True}

    def fields(self, job: Job) -> Fields:
        fields = super().fields(job) | {"top_k": job.decoding.top_k or -1}
        if "prefix" in job.bypass_caches:
            fields["cache_salt"] = job.cache_key
        return fields | ({"mm_processor_kwargs": self.processor(job)} if self.processor(job) else {})

    def request_extras(self, job: Job, fields: Fields) -> Fields:
        """`fields` has the request's mm_processor_kwargs already, under the column's own."""
        extras = super().request_extras(job, fields)
        return {name: value for name, value in extras.items() if name != "mm_processor_kwargs"}

    def reader(self, job: Job) -> AnswerReader:
        return SglangReader(job.decoding, TokenReader(self.vocabulary))

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        return [*await super().further_evidence(job, exchange, reader), *_as_the_model_read_them(reader)]

    async def describe(self, info: EngineInfo) -> EngineInfo:
        """Its device is left out: even on a CPU, its kernels do not compute in float32."""
        about = await self.about("/server_info") or await self.about("/get_server_info")
        facts = {name: fact for name in _FACTS if (fact := short_text(about.get(name))) and fact != "auto"}
        stated = None if self.config.dtype == "auto" else self.config.dtype
        return info.replace(
            version=short_text(about.get("version")),
            dtype=_DTYPES.get(str(about.get("dtype")), stated),
            libraries=info.libraries | facts,
            setup=Setup(kv_cache=short_text(about.get("kv_cache_dtype"))),
        )


def _as_the_model_read_them(reader: AnswerReader) -> list[Evidence]:
    """For LLaVA, SGLang expands the images after it has taken the prompt's IDs, and before it counts them."""
    ids, vocabulary = reader.prompt_ids or (), reader.tokens.vocabulary
    added = (reader.prompt_count or 0) - len(ids)
    if not ids or added <= 0:
        return []
    places = [at for at, token in enumerate(ids) if vocabulary and token in vocabulary.image_token_ids]
    if len(places) != 1:  # the count does not say how the images share the tokens
        return [withdrawn("prompt_token_ids", _UNEXPANDED)]
    (at,) = places
    return [observed(prompt_token_ids=(*ids[:at], *[ids[at]] * added, *ids[at:]))]


class _Extension(msgspec.Struct):
    input_ids: list[TokenId] | None = None
    output_ids: list[list[TokenId]] | None = None


class _SglangReply(Reply):
    sglext: _Extension | None = None


class SglangReader(AnswerReader):
    """The IDs come in `sglext`, after the answer, or in the choice of a whole reply."""

    shape = _SglangReply

    def _read(self, reply: Reply) -> list[Update]:
        assert isinstance(reply, _SglangReply)
        own, first = reply.sglext or _Extension(), reply.choices[0] if reply.choices else Choice()
        reply.prompt_token_ids = own.input_ids or first.prompt_token_ids
        updates = super()._read(reply)
        if own.output_ids:
            self.take_ids(own.output_ids[0])
        return updates

    def _finish(self, choice: Choice) -> None:
        """`matched_stop` has the model's own end token too, which is no stop reason."""
        matched, vocabulary = choice.matched_stop, self.tokens.vocabulary
        own = type(matched) is int and (vocabulary is None or matched in vocabulary.end_ids)
        asked = matched in self.decoding.stop_token_ids
        choice.stop_reason = None if own and not asked else matched
        super()._finish(choice)
