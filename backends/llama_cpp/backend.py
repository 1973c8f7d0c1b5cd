"""llama-server, and the evidence of its /apply-template, /tokenize, /props and /slots."""

import re
from urllib.parse import quote

from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.events import storable
from backends.chat.exchange import Exchange
from backends.chat.known import SEND_A_PLAIN_PNG, KnownServerBackend, different, short_text, unsupported
from backends.chat.refusals import Fields
from backends.chat.tokens import token_ids
from backends.llama_cpp import slots
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Evidence, observed

_USUAL_MARKER = r"<__media_\w*_>"
_WINDOW = different("llama.cpp counts the last 64 tokens (--repeat-last-n), the prompt's among them.")
_NO_IMAGE_OPTIONS = unsupported("Only the server's --image-min-tokens and --image-max-tokens set it.")
_IDS_OF_TEXT_ONLY = "llama.cpp does not show the tokens of an image, so only a prompt without one has IDs."
_FIXES = {
    "chat_template": "Start llama-server with --jinja, and with the model's own template in "
    "--chat-template-file. It joins a message's text parts with a newline, so send them as one.",
    "image_order": "Start llama-server with --jinja, and with the model's own template in "
    "--chat-template-file.",
    "image_size": "Set --image-min-tokens and --image-max-tokens to match {value}.",
    "image_pixels": f"llama.cpp decodes and resizes images with its own code. {SEND_A_PLAIN_PNG}",
    "tokenizer": "Convert the GGUF again from the same model and revision, and remove any --override-kv "
    "for tokenizer.ggml.",
    "truncation": "Raise --ctx-size, which --parallel slots share, and pass --no-context-shift.",
    "stale_cache": "Start llama-server with --no-cache-prompt --cache-ram 0.",
    "model": "Try F16 files for --model and --mmproj, and check --lora, --cache-type-k and --cache-type-v.",
    "sampling": "Remove --mirostat, --xtc-probability and --dynatemp-range, and any proxy's temperature.",
    "decoding": "Remove --dry-multiplier and --logit-bias, and check that no proxy replaces {value}.",
    "stop_tokens": "Make {value} an end token, with --override-kv tokenizer.ggml.eot_token_id=int:ID.",
    "structured_output": "Drop response_format, and remove --grammar and --json-schema from the server.",
    "detokenization": "llama.cpp ignores {value}: it shows special tokens only if started with --special.",
}


class LlamaCppBackend(KnownServerBackend):
    capabilities = Capabilities(
        title="llama.cpp",
        evidence={
            "prompt": "",
            "prompt_token_ids": "for a prompt without images",
            "settings": "if /slots is on, and still holds the request",
            "token_ids": "if it lists every token: it leaves out one that ends inside a character",
            "logprobs": "if it lists every token: it leaves out one that ends inside a character",
        },
        settings=dict.fromkeys(SETTINGS, Support())
        | dict.fromkeys(("repetition_penalty", "presence_penalty", "frequency_penalty"), _WINDOW)
        | {
            "json_mode": Support(note="Some builds ignore it, and keep only to a json_schema."),
            "stop_token_ids": unsupported("llama.cpp stops only at the GGUF's own end tokens."),
            "skip_special_tokens": unsupported("Only the server's --special shows them."),
            "chat_template": unsupported("Only the server's --chat-template-file sets it."),
            "processor": _NO_IMAGE_OPTIONS,
            "ignore_eos": different("llama.cpp bans the end tokens instead of passing them."),
            "tools": Support(note="If the server has --jinja. The answer is then not streamed."),
            "tool_choice": Support(note="If the server has --jinja. It cannot name one function."),
            "chat_template_kwargs": Support(),
            "mm_processor_kwargs": _NO_IMAGE_OPTIONS,
            "logit_bias": Support(),
            "n": Support(note="Up to the server's --parallel."),
        },
        fixes=_FIXES,
    )
    withheld = {
        "prompt_token_ids": _IDS_OF_TEXT_ONLY,
        "pixels": "llama.cpp does not return pixels.",
        "token_ids": "This llama.cpp gave no logprobs, which name the tokens. Upgrade it.",
        "logprobs": "This llama.cpp gave no logprobs. Upgrade it.",
    }
    _marker = _USUAL_MARKER

    def fields(self, job: Job) -> Fields:
        fields = super().fields(job)
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
        if job.decoding.tools:  # it refuses logprobs in a stream that may hold a call
            del fields["stream"], fields["stream_options"]
        return fields

    def _of_the_model(self, route: str) -> str:
        """A server with several models has these routes for each."""
        return f"{route}?model={quote(self.served().name)}"

    async def describe(self, info: EngineInfo) -> EngineInfo:
        props = await self.about(self._of_the_model("/props"))
        marker = short_text(props.get("media_marker"))
        self._marker = f"{re.escape(marker)}|{_USUAL_MARKER}" if marker else _USUAL_MARKER
        return info.replace(version=short_text(props.get("build_info")))

    async def complete_tokens(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """A stream has no entry for a token that adds no text, such as a special one."""
        missing = (reader.answer_count or 0) - len(reader.ids)
        may_be_the_end = not (reader.has_gaps or job.decoding.stop)
        if missing <= 0 or may_be_the_end or not (exchange.streamed and exchange.fields.get("logprobs")):
            return []
        again = second_requests.read_again(exchange, reader, self.reader(job))
        return await second_requests.attempt(exchange, again)

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        evidence = await second_requests.attempt(exchange, self._settings(exchange, reader), "settings")
        evidence += await second_requests.attempt(exchange, self._prompt(exchange), "prompt")
        shown = evidence[-1].fields
        if "prompt" not in shown:
            evidence.append(observed(withheld={"prompt_token_ids": shown["withheld"]["prompt"]}))
        elif not shown["image_markers"]:
            ids = self._prompt_ids(shown["prompt"], exchange, reader)
            evidence += await second_requests.attempt(exchange, ids, "prompt_token_ids")
        return evidence

    async def _settings(self, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        listed = await self.get(self.root + self._of_the_model("/slots"))
        if not isinstance(listed, list):
            raise EngineError("The server has no /slots. Start it with --slots.")
        return [slots.settings_used(listed, exchange.fields, reader.answer_count)]

    async def _prompt(self, exchange: Exchange) -> list[Evidence]:
        prompt = storable((await exchange.reply(f"{self.root}/apply-template"))["prompt"])
        return [observed(prompt=prompt, image_markers=re.findall(self._marker, prompt))]

    async def _prompt_ids(self, prompt: str, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        body = {"model": self.served().name, "content": prompt, "add_special": True, "parse_special": True}
        reply = await exchange.with_body(body).reply(f"{self.root}/tokenize")
        return [observed(prompt_token_ids=second_requests.checked_ids(token_ids(reply["tokens"]), reader))]
