"""A chat server that says what a test tells it to, for faults that real ones cannot be made to show."""

import json
from unittest import mock

import httpx

from backends.registry import ENGINES
from backends.vocabulary import ModelFiles
from tests.support.fakes import NoVocabularies
from tests.support.requests import ask
from vlmdiff.config.backend import BackendConfig
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority, Scheduler
from vlmdiff.schema.job import Job

URL = "http://127.0.0.1:1"
DONE = b"data: [DONE]\n\n"
_FILES = ModelFiles()


def event(data):
    return b"data: %s\n\n" % json.dumps(data).encode()


def chunk(text=None, delta=None, **choice):
    return event({"choices": [{"delta": delta or {"content": text}, **choice}]})


def finish(reason="stop", **usage):
    return chunk(finish_reason=reason) + (event({"choices": [], "usage": usage}) if usage else b"") + DONE


def token(text, logprob=-0.5, rivals=(), **more):
    """`logprobs` for one token, as OpenAI gives them. A token may be bytes."""

    def entry(piece, value):
        data = piece if isinstance(piece, bytes) else piece.encode()
        return {"token": data.decode(errors="backslashreplace"), "logprob": value, "bytes": list(data)}

    return {"content": [entry(text, logprob) | {"top_logprobs": [entry(*rival) for rival in rivals], **more}]}


def stream(*pieces):
    """A response that arrives in these pieces. An exception among them is raised there."""

    async def body():
        for piece in pieces:
            if isinstance(piece, Exception):
                raise piece
            yield piece

    return httpx.Response(200, content=body(), headers={"Content-Type": "text/event-stream"})


def hello(_=None):
    return stream(chunk("Hello"), finish())


def refusal(message, status=400, headers=None, **more):
    return httpx.Response(status, json={"error": {"message": message, **more}}, headers=headers)


class Scripted:
    """`reply` is given each chat request's body. `routes` answers other paths, with JSON or a function."""

    def __init__(self, reply, engine="openai", routes=None, **config):
        self.reply, self.bodies, self.requests = reply, [], []
        self.routes = {"/v1/models": {"data": [{"id": "served"}]}} | (routes or {})
        self.config = BackendConfig(**{"engine": engine, "url": URL} | config)
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._handle))
        with mock.patch("backends.chat.backend.http_client", return_value=client):
            self.backend = ENGINES[engine](
                "it", self.config, _FILES if self.config.model else NoVocabularies()
            )

    def _handle(self, request):
        self.requests.append(request)
        if request.url.path.endswith("/chat/completions"):
            self.bodies.append(json.loads(request.content))
            return self.reply(self.bodies[-1])
        found = self.routes.get(request.url.path)
        if callable(found):
            return found(request)
        return httpx.Response(404) if found is None else httpx.Response(200, json=found)

    async def result(self, *parts, job=None, **decoding):
        request, blobs = ask(*parts or ("Hi",), **decoding)
        answer = Generation("it", ConfiguredBackend("it", self.config, self.backend, Scheduler(1)))
        await answer.produce(
            Job(request.conversation, request.decoding, blobs, **job or {}), Priority.INTERACTIVE
        )
        result = answer.result()
        result.model_dump_json()  # whatever the server sent, it can be logged
        self.blobs = answer.builder.blobs
        return result

    async def answer(self, *parts, **options):
        result = await self.result(*parts, **options)
        assert (result.status, result.error) == ("ok", None)
        return result
