"""/v1/models and /v1/chat/completions."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ui.access.refusals import as_openai_error, status_of
from ui.identity import allowance_of, viewer_of
from ui.traffic.completion import Completion
from vlmdiff.errors import EngineError, InputError, NotFoundError, VlmdiffError
from vlmdiff.inputs.openai_format import ParsedBody, load_json, parse_body
from vlmdiff.runs.traffic import Reply, Traffic


class _Stream(StreamingResponse):
    def __init__(self, events: AsyncIterator[str], reply: Reply) -> None:
        super().__init__(events, media_type="text/event-stream")
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._reply.abandon()


def traffic_routes(traffic: Traffic) -> APIRouter:
    routes, config = APIRouter(prefix="/v1"), traffic.pool.config

    @routes.get("/models")
    async def models(request: Request) -> dict[str, object]:
        viewer_of(request, "compare")
        return {"object": "list", "data": list(map(_model, traffic.pool.backends))}

    @routes.get("/models/{name:path}")
    async def model(request: Request, name: str) -> Response:
        viewer_of(request, "compare")
        try:
            return JSONResponse(_model(traffic.backend_for(name).name))
        except NotFoundError as error:
            return as_openai_error(404, str(error))

    def read(data: bytes, visitor: bool) -> tuple[dict[str, Any], ParsedBody]:
        body = load_json(data)
        parsed = parse_body(body, config.limits)
        if body.get("logprobs"):
            raise InputError("This route returns no logprobs. Leave them out, and read them in the run.")
        if "max_tokens" not in parsed.decoding.model_fields_set:
            most = min(config.traffic.max_tokens, config.access.visitors.max_tokens if visitor else 2**31)
            parsed.decoding = parsed.decoding.replace(max_tokens=most)
        if "seed" not in parsed.decoding.model_fields_set and not parsed.decoding.greedy:
            parsed.decoding = parsed.decoding.replace(seed=secrets.randbelow(2**31))  # or it would never vary
        return body, parsed

    async def complete(request: Request) -> Response:
        viewer = viewer_of(request, "compare")
        body, parsed = await asyncio.to_thread(read, await request.body(), viewer.role == "visitor")
        upload = partial(allowance_of(request).upload, sum(map(len, parsed.blobs.values())))
        reply = await traffic.answer(traffic.backend_for(body.get("model")), parsed, viewer.name, [upload])
        completion = Completion(reply)
        if not body.get("stream"):
            return JSONResponse(await _unless_gone(request, reply, completion.whole()))
        chunks = completion.chunks(
            isinstance(usage := body.get("stream_options"), dict) and bool(usage.get("include_usage"))
        )
        first = await _unless_gone(request, reply, anext(chunks))  # so that an early failure has its status
        return _Stream(_events(first, chunks), reply)

    @routes.post("/chat/completions")
    async def completions(request: Request) -> Response:
        try:
            return await complete(request)
        except VlmdiffError as error:
            return as_openai_error(502 if isinstance(error, EngineError) else status_of(error), str(error))

    return routes


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "vlmdiff"}


async def _unless_gone(request: Request, reply: Reply, work: Any) -> Any:
    """A client that gives up must not leave its request in the engine."""

    async def watch() -> None:
        if (await request.receive())["type"] == "http.disconnect":
            reply.abandon()

    watching = asyncio.create_task(watch())
    try:
        return await work
    finally:
        watching.cancel()


async def _events(first: dict[str, Any], chunks: AsyncIterator[dict[str, Any]]) -> AsyncIterator[str]:
    yield f"data: {json.dumps(first)}\n\n"
    try:
        async for chunk in chunks:
            yield f"data: {json.dumps(chunk)}\n\n"
    except VlmdiffError as error:
        yield f"data: {bytes(as_openai_error(502, str(error)).body).decode()}\n\n"
    else:
        yield "data: [DONE]\n\n"
