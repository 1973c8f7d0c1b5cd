"""Ollama's OpenAI route, and the evidence of its _debug_render_only."""

import re
from contextlib import suppress

from backends import ggml, mtmd
from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.events import storable
from backends.chat.exchange import ONE_TOKEN, Exchange
from backends.chat.known import KnownServerBackend, different, page, short_text, unsupported
from backends.ollama import fixes
from backends.ollama.setup import Shown
from backends.ollama.switches import SWITCHES
from backends.quantised import named
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Evidence, observed
from vlmdiff.sentences import say

_MARKER = re.compile(r"\[img-\d+\]|<__media_\w*_>")
_IN_MODELFILE = unsupported(
    say("Ollama's OpenAI route ignores it. Only a PARAMETER in the Modelfile sets it.")
)
_BY_RUNNER = different(say("Sent, but unconfirmed: for some models, Ollama's own sampler ignores it."))
_NO_FIELD = unsupported(say("Ollama has no such field."))
_SPLITS_PARTS = say(
    "Ollama makes a message of each part, and then joins those of one role with a blank line. Its own "
    "/api/chat takes a message's images and text together."
)


class OllamaBackend(KnownServerBackend):
    capabilities = Capabilities(
        title="Ollama",
        evidence={
            "prompt": "",
            "token_ids": say("reconstructed, from the names in its logprobs"),
            "logprobs": say("if it lists every token: its parsers leave some out"),
        },
        settings=dict.fromkeys(SETTINGS, Support())
        | dict.fromkeys(("top_k", "min_p", "repetition_penalty"), _IN_MODELFILE)
        | dict.fromkeys(("presence_penalty", "frequency_penalty"), _BY_RUNNER)
        | dict.fromkeys(("stop_token_ids", "processor", "ignore_eos", "tool_choice"), _NO_FIELD)
        | dict.fromkeys(("chat_template_kwargs", "mm_processor_kwargs", "logit_bias", "n"), _NO_FIELD)
        | {
            "skip_special_tokens": different(say("Ollama has no such field, and may keep them in the text.")),
            "chat_template": unsupported(say("Only TEMPLATE in the Modelfile sets it.")),
            "tools": Support(note=say("If the model's template has them.")),
        },
        fixes=fixes.FOR_ANY_MODEL,
        switches=SWITCHES,
        habits=mtmd.HABITS,
        roundings=ggml.ROUNDINGS,
    )
    withheld = {
        "prompt_token_ids": say("Ollama returns only the prompt's text and its length."),
        "pixels": say("Ollama does not return pixels."),
        "settings": say("Ollama does not return the settings it used. `ollama show` lists the model's own."),
        "token_ids": say("This Ollama gave no logprobs, which name the tokens. Upgrade it."),
        "logprobs": say("This Ollama gave no logprobs. Upgrade it."),
    }
    _shown = Shown()

    async def describe(self, info: EngineInfo) -> EngineInfo:
        version, level = short_text((await self.about("/api/version")).get("version")), None
        with suppress(TypeError, LookupError):
            names = self.served().name, f"{self.served().name}:latest"
            models = (await self.about("/api/tags"))["models"]
            level = next(
                (one["details"]["quantization_level"] for one in models if one["name"] in names), None
            )
        self._shown = Shown.read(await page(self, "/api/show", {"model": self.served().name}))
        return info.replace(version=version, quantised=named(level), setup=self._shown.setup)

    async def load_vocabulary(self) -> None:
        await super().load_vocabulary()
        self.capabilities = self.capabilities.replace(fixes=fixes.for_model(self._shown, self.vocabulary))

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        split = any(len(message.parts) > 1 for message in job.conversation.messages)
        prompt = await second_requests.attempt(exchange, self._prompt(exchange), "prompt")
        return [*prompt, observed(notes=(_SPLITS_PARTS,) * split)]

    async def _prompt(self, exchange: Exchange) -> list[Evidence]:
        """A release that does not know the field answers instead, so it is allowed one token."""
        reply = await exchange.reply(exchange.url, **ONE_TOKEN, _debug_render_only=True)
        if not (shown := reply.get("_debug_info")):
            raise EngineError(say("This Ollama does not know _debug_render_only. Upgrade it."))
        prompt = storable(shown["rendered_template"])
        return [observed(prompt=prompt, image_markers=_MARKER.findall(prompt))]
