"""Any server that speaks OpenAI's chat-completions API."""

import re

from backends.chat.backend import STREAMING, ChatBackend
from backends.chat.refusals import Fields
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, TOP_LOGPROBS, Support
from vlmdiff.inputs.openai_format import write_decoding
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job

_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty", "stop_token_ids", "skip_special_tokens", "ignore_eos")
_ASK_FOR_IDS = {"return_token_ids": True, "return_tokens_as_token_ids": True, "return_prompt_text": True}
_UNCONFIRMED = Support(
    how="different", note="Sent, but unconfirmed: OpenAI's API lacks it, and a server may ignore it silently."
)
_NO_FIELD = Support(how="unsupported", note="OpenAI's API has no such field. Set it on the server.")
_OTHER_ENGINE = "If a proxy hides which server it is, name that in engine to get more."


class OpenAIBackend(ChatBackend):
    capabilities = Capabilities(
        title="the OpenAI-compatible server",
        evidence={
            "prompt": "if the server returns it",
            "prompt_token_ids": "if the server returns it",
            "token_ids": "if the server returns them, or logprobs to reconstruct them from",
            "logprobs": "if the server returns it",
        },
        settings=dict.fromkeys((*SETTINGS, *EXTRAS), Support())
        | dict.fromkeys((*_NOT_OPENAIS, "chat_template_kwargs", "mm_processor_kwargs"), _UNCONFIRMED)
        | {"chat_template": _NO_FIELD, "processor": _NO_FIELD},
        fixes={
            "chat_template": "Give the server the model's own template (SGLang: --chat-template; llama.cpp: "
            "--jinja --chat-template-file; Ollama: TEMPLATE in the Modelfile).",
            "image_order": "The server moves or drops parts: send images before the text, in one message.",
            "image_size": "Give the server's image processor {value}.",
            "image_pixels": "Servers differ in what they do with EXIF, transparency and 16 bits.",
            "tokenizer": "Serve the tokenizer of the same model and revision; convert a GGUF again.",
            "truncation": "Raise the context length (SGLang: --context-length; llama.cpp: --ctx-size; "
            "Ollama: num_ctx).",
            "stale_cache": "Turn off the server's prompt cache (SGLang: --disable-radix-cache; llama.cpp: "
            "cache_prompt = false in the request).",
            "model": "Check which weights, revision, quantisation and adapter the server loaded.",
            "sampling": "Remove the temperature that it forces (llama.cpp: --temp 0), or send top_k=1.",
            "decoding": "Set {value} on the server (llama.cpp: a sampling flag, such as "
            "--repeat-penalty; Ollama: PARAMETER in the Modelfile).",
            "stop_tokens": "Send stop_token_ids={value}, or the token's text in stop.",
            "structured_output": "Drop response_format and ask for JSON in the prompt.",
            "detokenization": "Set {value} on the server (llama.cpp: --special shows them).",
        },
    )
    withheld = {
        "prompt": f"The server does not return its prompt. {_OTHER_ENGINE}",
        "prompt_token_ids": f"The server does not return its prompt's IDs. {_OTHER_ENGINE}",
        "pixels": f"OpenAI's API does not return pixels. {_OTHER_ENGINE}",
        "settings": f"OpenAI's API does not return the settings it used. {_OTHER_ENGINE}",
        "token_ids": "The server returns neither token IDs nor logprobs. Turn logprobs on there, if it can.",
        "logprobs": "The server refuses or ignores logprobs. Turn them on there, if it can.",
    }
    optional_fields = frozenset((*_NOT_OPENAIS, *_ASK_FOR_IDS, "repeat_penalty", "stream_options"))
    usual_concurrency = 16
    answers_whole = True

    @property
    def api(self) -> str:
        """Hosted APIs end in /v1beta/openai, /api/v3 and the like."""
        url = self.endpoint.url
        return url if re.search(r"[^/]/v\d+[a-z\d]*(/openai)?$", url) else f"{url}/v1"

    def fields(self, job: Job) -> Fields:
        # One more than is kept, since vLLM gives one place to the chosen token, whatever its rank.
        evidence = {"logprobs": True, "top_logprobs": TOP_LOGPROBS + 1, **_ASK_FOR_IDS}
        fields = STREAMING | evidence | self.extra_fields() | write_decoding(job.decoding)
        fields["repeat_penalty"] = job.decoding.repetition_penalty  # llama.cpp's spelling
        if not fields["stop"]:  # some servers fail on an empty list
            del fields["stop"]
        return fields | ({"ignore_eos": True} if job.ignore_eos else {})
