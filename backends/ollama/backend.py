"""Ollama's OpenAI route, and the evidence of its _debug_render_only."""

import re

from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.events import storable
from backends.chat.exchange import ONE_TOKEN, Exchange
from backends.chat.known import SEND_A_PLAIN_PNG, KnownServerBackend, different, short_text, unsupported
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Evidence, observed

_MARKER = re.compile(r"\[img-\d+\]|<__media_\w*_>")
_IN_MODELFILE = unsupported("Ollama's OpenAI route ignores it. Only a PARAMETER in the Modelfile sets it.")
_BY_RUNNER = different("Sent, but unconfirmed: for some models, Ollama's own sampler ignores it.")
_NO_FIELD = unsupported("Ollama has no such field.")
_SPLITS_PARTS = (
    "Ollama makes a message of each part, and then joins those of one role with a blank line. "
    "Its own /api/chat takes a message's images and text together."
)
_FIXES = {
    "chat_template": "Check TEMPLATE and SYSTEM in `ollama show --modelfile`. Its OpenAI route puts a blank "
    "line between a message's parts, and its own /api/chat does not.",
    "image_order": "Send the images first, or use /api/chat with [img] in the text where each belongs.",
    "image_size": "Ollama has no setting for {value}. Resize the image before sending it.",
    "image_pixels": f"Ollama decodes and resizes images with its own code. {SEND_A_PLAIN_PNG}",
    "tokenizer": "Run `ollama create` again from the same model and revision.",
    "truncation": "Raise OLLAMA_CONTEXT_LENGTH, or PARAMETER num_ctx in the Modelfile.",
    "stale_cache": "Unload the model between requests, with OLLAMA_KEEP_ALIVE=0.",
    "model": "Ollama's usual tags have 4-bit weights: try an fp16 one. Check OLLAMA_KV_CACHE_TYPE, and "
    "ADAPTER in the Modelfile.",
    "sampling": "Set PARAMETER top_k 1 in the Modelfile, and check that no proxy replaces the temperature.",
    "decoding": "Set {value} with PARAMETER in the Modelfile, where the penalty is called repeat_penalty.",
    "stop_tokens": "Put the text of {value} in a PARAMETER stop of the Modelfile.",
    "structured_output": "Drop response_format, and ask for JSON in the prompt.",
    "detokenization": "Ollama ignores {value}. Add or remove the special tokens in its text yourself.",
}


class OllamaBackend(KnownServerBackend):
    capabilities = Capabilities(
        title="Ollama",
        evidence={
            "prompt": "",
            "token_ids": "reconstructed, from the names in its logprobs",
            "logprobs": "if it lists every token: its parsers leave some out",
        },
        settings=dict.fromkeys(SETTINGS, Support())
        | dict.fromkeys(("top_k", "min_p", "repetition_penalty"), _IN_MODELFILE)
        | dict.fromkeys(("presence_penalty", "frequency_penalty"), _BY_RUNNER)
        | dict.fromkeys(("stop_token_ids", "processor", "ignore_eos", "tool_choice"), _NO_FIELD)
        | dict.fromkeys(("chat_template_kwargs", "mm_processor_kwargs", "logit_bias", "n"), _NO_FIELD)
        | {
            "skip_special_tokens": different("Ollama has no such field, and may keep them in the text."),
            "chat_template": unsupported("Only TEMPLATE in the Modelfile sets it."),
            "tools": Support(note="If the model's template has them."),
        },
        fixes=_FIXES,
    )
    withheld = {
        "prompt_token_ids": "Ollama returns only the prompt's text and its length.",
        "pixels": "Ollama does not return pixels.",
        "settings": "Ollama does not return the settings it used. `ollama show` lists the model's own.",
        "token_ids": "This Ollama gave no logprobs, which name the tokens. Upgrade it.",
        "logprobs": "This Ollama gave no logprobs. Upgrade it.",
    }

    async def describe(self, info: EngineInfo) -> EngineInfo:
        return info.replace(version=short_text((await self.about("/api/version")).get("version")))

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        split = any(len(message.parts) > 1 for message in job.conversation.messages)
        prompt = await second_requests.attempt(exchange, self._prompt(exchange), "prompt")
        return [*prompt, observed(notes=(_SPLITS_PARTS,) * split)]

    async def _prompt(self, exchange: Exchange) -> list[Evidence]:
        """A release that does not know the field answers instead, so it is allowed one token."""
        reply = await exchange.reply(exchange.url, **ONE_TOKEN, _debug_render_only=True)
        if not (shown := reply.get("_debug_info")):
            raise EngineError("This Ollama does not know _debug_render_only. Upgrade it.")
        prompt = storable(shown["rendered_template"])
        return [observed(prompt=prompt, image_markers=_MARKER.findall(prompt))]
