"""What the adapters of llama.cpp, ms-swift, SGLang, Ollama and transformers serve share."""

from contextlib import suppress
from typing import Any

import httpx

from backends.chat.backend import STREAMING, ChatBackend
from backends.chat.refusals import Fields
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import TOP_LOGPROBS, Support
from vlmdiff.inputs.openai_format import write_decoding
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say

LOGPROBS = {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
SEND_A_PLAIN_PNG = say(
    "For the same pixels everywhere, send an upright RGB PNG at the size that the model takes."
)
_DECLARED_AS = {"response_format": "json_mode"}


def different(note: str) -> Support:
    return Support(how="different", note=note)


def unsupported(note: str) -> Support:
    return Support(how="unsupported", note=note)


def short_text(value: Any) -> str | None:
    """A version or a name from a server's description of itself."""
    return value[:60] if isinstance(value, str) and value.isprintable() and value else None


async def page(server: ChatBackend, route: str, body: Fields | None = None) -> str:
    """The text of one of a server's own routes, posted to if there is a body. Empty if it is hidden."""
    method, url = "GET" if body is None else "POST", server.root + route
    with suppress(httpx.HTTPError, EngineError):
        reply = await server.client.request(method, url, json=body, headers=server.credentials(), timeout=10)
        return reply.text if reply.is_success else ""
    return ""


class KnownServerBackend(ChatBackend):
    """It is sent each setting that it does not declare unsupported."""

    evidence_fields: Fields = LOGPROBS
    usual_concurrency = 16

    def fields(self, job: Job) -> Fields:
        declared = self.capabilities.settings
        asked = write_decoding(job.decoding) | ({"ignore_eos": True} if job.ignore_eos else {})
        taken = {
            name: value
            for name, value in asked.items()
            if value != [] and declared.get(_DECLARED_AS.get(name, name), Support()).how != "unsupported"
        }
        return STREAMING | self.evidence_fields | self.extra_fields() | taken
