"""llama-server, and the evidence of its /apply-template, /tokenize, /props and /slots."""

import re
from urllib.parse import quote

from backends import ggml, mtmd
from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.events import storable
from backends.chat.exchange import Exchange
from backends.chat.known import KnownServerBackend, different, page, short_text, unsupported
from backends.chat.refusals import Fields
from backends.chat.reply import token_ids
from backends.llama_cpp import fixes, setup, slots
from backends.llama_cpp.switches import SWITCHES
from backends.quantised import named
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Evidence, observed
from vlmdiff.sentences import say

_USUAL_MARKER = r"<__media_\w*_>"
_WINDOW = different(say("llama.cpp counts the last 64 tokens (--repeat-last-n), the prompt's among them."))
_NO_IMAGE_OPTIONS = unsupported(say("Only the server's --image-min-tokens and --image-max-tokens set it."))
_IDS_OF_TEXT_ONLY = say(
    "llama.cpp does not show the tokens of an image, so only a prompt without one has IDs."
)


class LlamaCppBackend(KnownServerBackend):
    capabilities = Capabilities(
        title="llama.cpp",
        evidence={
            "prompt": "",
            "prompt_token_ids": say("for a prompt without images"),
            "settings": say("if /slots is on, and still holds the request"),
            "token_ids": say("if it lists every token: it leaves out one that ends inside a character"),
            "logprobs": say("if it lists every token: it leaves out one that ends inside a character"),
        },
        settings=dict.fromkeys(SETTINGS, Support())
        | dict.fromkeys(("repetition_penalty", "presence_penalty", "frequency_penalty"), _WINDOW)
        | {
            "json_mode": Support(note=say("Some builds ignore it, and keep only to a json_schema.")),
            "stop_token_ids": unsupported(say("llama.cpp stops only at the GGUF's own end tokens.")),
            "skip_special_tokens": unsupported(say("Only the server's --special shows them.")),
            "chat_template": unsupported(say("Only the server's --chat-template-file sets it.")),
            "processor": _NO_IMAGE_OPTIONS,
            "ignore_eos": different(say("llama.cpp bans the end tokens instead of passing them.")),
            "tools": Support(note=say("If the server has --jinja. The answer is then not streamed.")),
            "tool_choice": Support(note=say("If the server has --jinja. It cannot name one function.")),
            "chat_template_kwargs": Support(),
            "mm_processor_kwargs": _NO_IMAGE_OPTIONS,
            "logit_bias": Support(),
            "n": Support(note=say("Up to the server's --parallel.")),
        },
        fixes=fixes.FOR_ANY_BUILD,
        switches=SWITCHES,
        habits=mtmd.HABITS,
        roundings=ggml.ROUNDINGS,
    )
    withheld = {
        "prompt_token_ids": _IDS_OF_TEXT_ONLY,
        "pixels": say("llama.cpp does not return pixels."),
        "token_ids": say("This llama.cpp gave no logprobs, which name the tokens. Upgrade it."),
        "logprobs": say("This llama.cpp gave no logprobs. Upgrade it."),
    }
    continuing = {}  # it always does, and add_generation_prompt would change its prompt
    _marker = _USUAL_MARKER
    _build = fixes.Build()

    def fields(self, job: Job) -> Fields:
        fields = super().fields(job)
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
        if "prefix" in job.bypass_caches:
            fields["cache_prompt"] = False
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
        listed = (await self.about("/v1/models")).get("data")
        own = (one for one in listed or () if isinstance(one, dict) and one.get("id") == self.served().name)
        meta = next(own, {}).get("meta")
        self._build = fixes.Build(
            sizes_images="model_alias" in props,  # the key came at about the same time
            uses_chatml="'<|im_start|>' + message.role + '" in str(props.get("chat_template")),
            newline_at_images=bool(props) and await self._puts_a_newline_at_images(),
        )
        return info.replace(
            version=short_text(props.get("build_info")),
            quantised=named(props.get("model_path")),
            setup=setup.read(meta, await page(self, self._of_the_model("/lora-adapters"))),
        )

    async def _puts_a_newline_at_images(self) -> bool:
        """The route only renders, and does not open the image."""
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        message = {"role": "user", "content": [image, {"type": "text", "text": "Hi"}]}
        rendered = await page(self, "/apply-template", {"model": self.served().name, "messages": [message]})
        return "__>\\nHi" in rendered

    async def load_vocabulary(self) -> None:
        await super().load_vocabulary()
        self.capabilities = self.capabilities.replace(fixes=fixes.for_server(self._build, self.vocabulary))

    async def complete_tokens(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """A stream has no entry for a token that adds no text, such as a special one."""
        missing = (reader.answer_count or 0) - len(reader.ids)
        may_be_the_end = not (reader.has_gaps or job.decoding.stop)
        if missing <= 0 or may_be_the_end or not (exchange.streamed and exchange.fields.get("logprobs")):
            return []
        again = second_requests.read_again(exchange, reader, self.reader(job))
        return await second_requests.attempt(exchange, again)

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        settings = await second_requests.attempt(exchange, self._settings(exchange, reader), "settings")
        return [*settings, *await self.inputs_shown(job, exchange, reader)]

    async def inputs_shown(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """Not the settings: a slot can only confirm those that were sent."""
        evidence = await second_requests.attempt(exchange, self._prompt(exchange), "prompt")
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
            raise EngineError(say("The server has no /slots. Start it with --slots."))
        return [slots.settings_used(listed, exchange.fields, reader.answer_count)]

    async def _prompt(self, exchange: Exchange) -> list[Evidence]:
        prompt = storable((await exchange.reply(f"{self.root}/apply-template"))["prompt"])
        return [observed(prompt=prompt, image_markers=re.findall(self._marker, prompt))]

    async def _prompt_ids(self, prompt: str, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        body = {"model": self.served().name, "content": prompt, "add_special": True, "parse_special": True}
        reply = await exchange.with_body(body).reply(f"{self.root}/tokenize")
        return [observed(prompt_token_ids=second_requests.checked_ids(token_ids(reply["tokens"]), reader))]
