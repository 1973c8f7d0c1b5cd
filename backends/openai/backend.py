"""Any server that speaks OpenAI's chat-completions API."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from backends.chat.answer import AnswerReader
from backends.chat.backend import STREAMING, ChatBackend
from backends.chat.refusals import Fields
from backends.chat.tokens import TokenReader
from backends.openai.providers import OtherProviderError, Pin, ProviderReader
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError, RefusedError
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, TOP_LOGPROBS, Support
from vlmdiff.inputs.openai_format import write_decoding
from vlmdiff.runtime.backend import Capabilities, Vocabularies
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Delta, Update
from vlmdiff.sentences import joined, say

_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty", "stop_token_ids", "skip_special_tokens", "ignore_eos")
_ASK_FOR_IDS = {"return_token_ids": True, "return_tokens_as_token_ids": True, "return_prompt_text": True}
_UNCONFIRMED = Support(
    how="different",
    note=say("Sent, but unconfirmed: OpenAI's API lacks it, and a server may ignore it silently."),
)
_NO_FIELD = Support(how="unsupported", note=say("OpenAI's API has no such field. Set it on the server."))
_OTHER_ENGINE = say("If a proxy hides which server it is, name that in engine to get more.")


class OpenAIBackend(ChatBackend):
    capabilities = Capabilities(
        title=say("the OpenAI-compatible server"),
        evidence={
            "prompt": say("if the server returns it"),
            "prompt_token_ids": say("if the server returns it"),
            "token_ids": say("if the server returns them, or logprobs to reconstruct them from"),
            "logprobs": say("if the server returns it"),
        },
        settings=dict.fromkeys((*SETTINGS, *EXTRAS), Support())
        | dict.fromkeys((*_NOT_OPENAIS, "chat_template_kwargs", "mm_processor_kwargs"), _UNCONFIRMED)
        | {"chat_template": _NO_FIELD, "processor": _NO_FIELD},
        fixes={
            "chat_template": say("Give the server the model's own chat template."),
            "image_order": say(
                "The server moves or drops parts: send images before the text, in one message."
            ),
            "image_size": say("Give the server's image processor {value}."),
            "image_pixels": say("Load the image as the reference does."),
            "tokenizer": say("Serve the tokenizer of the same model and revision."),
            "truncation": say("Raise the server's context length."),
            "stale_cache": say("Turn off the server's prompt cache."),
            "model": say("The server does not say how it runs the model, so no setting can be named."),
            "sampling": say("Remove the temperature that it forces, or send top_k=1."),
            "decoding": say("Set {value} on the server."),
            "stop_tokens": say("Send stop_token_ids={value}, or the token's text in stop."),
            "structured_output": say("Drop response_format and ask for JSON in the prompt."),
            "detokenization": say("Set {value} on the server."),
        },
    )
    withheld = {
        "prompt": joined([say("The server does not return its prompt."), _OTHER_ENGINE]),
        "prompt_token_ids": joined([say("The server does not return its prompt's IDs."), _OTHER_ENGINE]),
        "pixels": joined([say("OpenAI's API does not return pixels."), _OTHER_ENGINE]),
        "settings": joined([say("OpenAI's API does not return the settings it used."), _OTHER_ENGINE]),
        "token_ids": say(
            "The server returns neither token IDs nor logprobs. Turn logprobs on there, if it can."
        ),
        "logprobs": say("The server refuses or ignores logprobs. Turn them on there, if it can."),
    }
    optional_fields = frozenset((*_NOT_OPENAIS, *_ASK_FOR_IDS, "repeat_penalty", "stream_options"))
    usual_concurrency = 16
    answers_whole = True

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies) -> None:
        super().__init__(name, config, vocabularies)
        self._pin = Pin(config.options)

    @property
    def api(self) -> str:
        """Hosted APIs end in /v1beta/openai, /api/v3 and the like."""
        url = self.endpoint.url
        return url if re.search(r"[^/]/v\d+[a-z\d]*(/openai)?$", url) else f"{url}/v1"

    def fields(self, job: Job) -> Fields:
        # One more than is kept, since vLLM gives one place to the chosen token, whatever its rank.
        evidence = {"logprobs": True, "top_logprobs": TOP_LOGPROBS + 1, **_ASK_FOR_IDS}
        fields = (
            STREAMING | evidence | self.extra_fields() | self._pin.fields() | write_decoding(job.decoding)
        )
        fields["repeat_penalty"] = job.decoding.repetition_penalty  # llama.cpp's spelling
        if not fields["stop"]:  # some servers fail on an empty list
            del fields["stop"]
        return fields | ({"ignore_eos": True} if job.ignore_eos else {})

    def reader(self, job: Job) -> AnswerReader:
        return ProviderReader(job.decoding, TokenReader(self.vocabulary), self._pin, self.info)

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        """A request that was sent before the first answer pinned a provider may have to be sent again."""
        while True:
            pinned, began = self._pin.name, False
            try:
                async with aclosing(super().stream(job)) as updates:
                    async for update in updates:
                        began |= isinstance(update, Delta)
                        yield update
                return
            except OtherProviderError as other:
                if pinned or began:
                    raise EngineError(
                        say(
                            "{other} answered in place of {pinned}, so the answers cannot be compared. Name "
                            "one provider in options.provider, or set allow_fallbacks = true there.",
                            other=other,
                            pinned=self._pin.name,
                        )
                    ) from None
            except EngineError as error:
                if not pinned or isinstance(error, RefusedError):
                    raise
                raise EngineError(
                    joined(
                        [
                            str(error),
                            say(
                                "It was sent only to {pinned}, which answered first: name another in "
                                "options.provider.",
                                pinned=pinned,
                            ),
                        ]
                    )
                ) from None
