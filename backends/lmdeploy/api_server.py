"""LMDeploy's api_server, attached by URL."""

import asyncio
from contextlib import suppress

from backends.chat.answer import AFTER_SAMPLING, AnswerReader, withdrawn
from backends.chat.backend import STREAMING, ChatBackend
from backends.chat.exchange import Exchange
from backends.chat.refusals import Fields
from backends.chat.tokens import TokenReader
from backends.lmdeploy.model_fixes import MODEL_FIXES
from backends.lmdeploy.pipeline import LMDeployWorkerBackend
from backends.lmdeploy.switches import SWITCHES
from backends.workers.server import content_parts
from backends.workers.text_stream import TextStream
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import TOP_LOGPROBS, Decoding, Support
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.openai_format import write_decoding
from vlmdiff.runtime.backend import Capabilities, Vocabulary
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Delta, Evidence, observed
from vlmdiff.sentences import joined, say

_EVIDENCE_FIELDS = {
    "logprobs": True,
    "top_logprobs": TOP_LOGPROBS,
    "return_token_ids": True,
    "include_stop_str_in_output": True,  # else the end token's ID and logprob are left out
    "spaces_between_special_tokens": False,  # as the tokenizer itself decodes
}
_NOT_SENT = ("stop", "stop_token_ids", "presence_penalty", "frequency_penalty")
_IMAGE_OPTIONS = ("min_pixels", "max_pixels", "max_dynamic_patch")
_LAUNCH = say("Remove url, and vlmdiff launches LMDeploy and reads it there.")
_FIXES = {
    "chat_template": say(
        "Pass --chat-template with the model's own: otherwise the folder's name can select a built-in one. "
        "Send system and assistant content as strings, not lists."
    ),
    "image_order": say(
        "Send the images first and one text part after them, or put <IMAGE_TOKEN> in the text where each "
        "belongs."
    ),
    "image_size": say("Set {value} in each image_url part, or under image in mm_processor_kwargs."),
    "image_pixels": say(
        "LMDeploy ignores EXIF orientation and drops transparency. Send an upright RGB PNG: "
        "ImageOps.exif_transpose(image), pasted on white."
    ),
    "tokenizer": say("Serve the same model and --revision, with the same version of transformers."),
    "truncation": say("Raise --session-len."),
    "stale_cache": say("Start the server without --enable-prefix-caching, and send no session_id."),
    "model": say("Try --quant-policy 0, and the other --backend."),
    "only_compiled:": say("Start the server with --eager-mode."),
    "no_adapter": say(
        "Start the server with --backend pytorch --adapters NAME=FOLDER, and send NAME as the request's "
        "model (served_name in vlmdiff.toml)."
    ),
    "coarse_cache": say("Start the server with --quant-policy 0."),
    "sampling": say("Send top_k=1."),
    "decoding": say("Set {value} in generation_config.json, and check that no proxy drops the field."),
    "stop_tokens": say(
        "Add {value} to eos_token_id in generation_config.json, or send the token's text in stop. The chat "
        "route ignores stop_token_ids."
    ),
    "structured_output": say("Drop response_format and ask for JSON in the prompt."),
    "detokenization": say("Check that no proxy drops {value}, which is not one of OpenAI's fields."),
}


class LMDeployServerBackend(ChatBackend):
    capabilities = Capabilities(
        title="LMDeploy",
        evidence={"token_ids": "", "logprobs": say("if the server has --logprobs-mode raw_logprobs")},
        settings=LMDeployWorkerBackend.capabilities.settings
        | {
            "stop_token_ids": Support(
                how="emulated", note=say("The chat route ignores it, so vlmdiff cuts the stream.")
            ),
            "processor": Support(
                how="different",
                note=say(
                    "Sent, but unconfirmed: LMDeploy reads only min_pixels with max_pixels, or "
                    "max_dynamic_patch, and only for some models."
                ),
            ),
            "chat_template": Support(
                how="unsupported", note=say("Only the server's --chat-template sets it.")
            ),
            "tools": Support(note=say("If the server has a --tool-call-parser.")),
            "tool_choice": Support(note=say("If the server has a --tool-call-parser.")),
            "logit_bias": Support(note=say("With the PyTorch backend only.")),
            "n": Support(note=say("If the server's release has it.")),
        },
        fixes=_FIXES,
        switches=SWITCHES,
        model_fixes=MODEL_FIXES,
    )
    withheld = {
        "prompt": joined([say("An api_server does not return its prompt."), _LAUNCH]),
        "prompt_token_ids": joined([say("An api_server returns only the prompt's length."), _LAUNCH]),
        "pixels": joined([say("An api_server does not return pixels."), _LAUNCH]),
        "settings": joined([say("An api_server does not return the settings it used."), _LAUNCH]),
        "token_ids": say("This LMDeploy does not know return_token_ids. Upgrade it."),
        "logprobs": say("The server gave no logprobs. Start it with --logprobs-mode raw_logprobs."),
    }
    _pytorch: bool | None = None

    def fields(self, job: Job) -> Fields:
        settings = {
            name: value for name, value in write_decoding(job.decoding).items() if name not in _NOT_SENT
        }
        if job.decoding.temperature == 0:  # greedy in LMDeploy's own terms, for both of its engines
            settings |= {"temperature": 1.0, "top_k": 1}
        processor = {"mm_processor_kwargs": {"image": self.processor(job)}} if self.processor(job) else {}
        settings |= {"ignore_eos": job.ignore_eos, **processor}
        return STREAMING | _EVIDENCE_FIELDS | self.extra_fields() | settings

    def messages(self, job: Job, blobs: Blobs | None) -> list[Fields]:
        """Newer models read size options from mm_processor_kwargs, older ones from each image's part."""
        messages = super().messages(job, blobs)
        options = {name: value for name, value in self.processor(job).items() if name in _IMAGE_OPTIONS}
        for part in content_parts(messages, "image_url"):
            part["image_url"].update(options)
        return messages

    def reader(self, job: Job) -> AnswerReader:
        return StoppingReader(job.decoding, SpellingReader(self.vocabulary))

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        evidence = []
        if reader.cut_short:  # the prompt's length comes at the end of a stream
            with suppress(TimeoutError):
                async with asyncio.timeout(exchange.max_wait):
                    evidence.append(observed(prompt_token_count=await exchange.prompt_length()))
        if job.decoding.temperature > 0 and "logprobs" in reader.seen and not await self._is_pytorch():
            evidence.append(withdrawn("logprobs", AFTER_SAMPLING))
        return evidence

    async def _is_pytorch(self) -> bool:
        """TurboMind's logprobs are scaled by the temperature. It fails on this route, so ask only once."""
        if self._pytorch is None:
            with suppress(EngineError):
                url = f"{self.api.removesuffix('/v1')}/distserve/engine_info"
                self._pytorch = await self.get(url) is not None
        return bool(self._pytorch)


class SpellingReader(TokenReader):
    """LMDeploy names a token as the vocabulary file spells it, in `bytes` too."""

    def look_up(self, vocabulary: Vocabulary, piece: bytes) -> int | None:
        return vocabulary.spelled(piece.decode(errors="replace"))


class StoppingReader(AnswerReader):
    """Ends the answer at a stop string or stop token, as other engines do by themselves."""

    def __init__(self, decoding: Decoding, tokens: TokenReader) -> None:
        super().__init__(decoding, tokens)
        self._stream = TextStream(decoding.stop)

    def adjusted(self, delta: Delta) -> Delta:
        stops = [i for i, token in enumerate(delta.token_ids) if token in self.decoding.stop_token_ids]
        if self.finish_reason == "stop" and len(delta.token_ids) == 1:  # the end token, spelled out
            delta = delta._replace(text="", reasoning="")
        if stops:
            unwanted = self._decoded(delta.token_ids[stops[0] :])
            text = delta.text.removesuffix(unwanted) if stops[0] else ""
            delta = self._cut(delta._replace(text=text), stops[0] + 1, delta.token_ids[stops[0]])
        if self.decoding.stop:
            delta = delta._replace(text=self._stream.extend(delta.text))
            if (stop := self._stream.stopped_by) is not None:
                delta = self._cut(delta, self._tokens_up_to(stop, delta.token_ids), stop)
        return delta

    def held_back(self) -> str:
        return self._stream.flush() + ("" if self.cut_short else super().held_back())

    def _cut(self, delta: Delta, tokens: int, reason: int | str) -> Delta:
        self.cut_short = True
        self.finish_reason, self.stop_reason = "stop", reason
        self.answer_count = len(self.ids) + tokens or None
        return delta._replace(token_ids=delta.token_ids[:tokens], steps=delta.steps[:tokens])

    def _tokens_up_to(self, stop: str, new: tuple[int, ...]) -> int:
        """A chunk holds several tokens when the server is ahead of its client."""
        return next((n for n in range(1, len(new)) if stop in self._decoded((*self.ids, *new[:n]))), len(new))

    def _decoded(self, ids: tuple[int, ...]) -> str:
        vocabulary = self.tokens.vocabulary
        return vocabulary.decode(ids, self.decoding.skip_special_tokens) if vocabulary else ""
