"""/v1/models and /v1/chat/completions."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from ui.access.refusals import as_openai_error, status_of
from ui.compare.visibility import about_backends
from ui.identity import allowance_of, message_for, viewer_of
from ui.traffic.completion import Completion
from ui.traffic.relayed import RelayedResponse, headers_to_send_on
from vlmdiff.errors import EngineError, InputError, NotFoundError, VlmdiffError
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.runs.traffic import Traffic
from vlmdiff.runs.traffic.answer import Answer
from vlmdiff.runs.traffic.server_answer import ServerAnswer
from vlmdiff.runs.traffic.worker_answer import WorkerAnswer
from vlmdiff.runtime.relay import AppRequest, Head
from vlmdiff.sentences import say

RUN_HEADER = "x-vlmdiff-run"
_LARGE = 500_000
"""Bytes of JSON. Less is read on the event loop, where it takes less time than a thread would."""
Refuse = Callable[[VlmdiffError], Response]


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

    async def read(request: Request, visitor: bool) -> AppRequest:
        data = await request.body()
        body = await asyncio.to_thread(load_json, data) if len(data) > _LARGE else load_json(data)
        if not isinstance(body, dict):
            raise InputError(say("The request must be a JSON object."))
        headers = () if visitor else headers_to_send_on(request, config.access.user_header)
        return AppRequest(body, headers, len(data), visitor)

    def refuse(request: Request, error: VlmdiffError) -> Response:
        if not isinstance(error, EngineError):
            return as_openai_error(status_of(error), message_for(request, error))
        return as_openai_error(502, about_backends(traffic.pool, viewer_of(request), str(error)))

    @routes.post("/chat/completions")
    async def completions(request: Request) -> Response:
        try:
            viewer = viewer_of(request, "compare")
            asked = await read(request, viewer.role == "visitor")
            answer = await traffic.answer(asked, viewer.name, allowance_of(request).upload)
        except VlmdiffError as error:
            return refuse(request, error)
        return _Answering(answer, partial(refuse, request), partial(about_backends, traffic.pool, viewer))

    return routes


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "vlmdiff"}


class _Answering(Response):
    """Its status is not known until the answer begins. A client that gives up frees the engine."""

    def __init__(self, answer: Answer, refuse: Refuse, for_a_visitor: Callable[[str], str]) -> None:
        super().__init__()
        self._answer, self._refuse, self._for_a_visitor = answer, refuse, for_a_visitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = asyncio.Event()

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._answer.abandon()
            gone.set()

        async def until_gone() -> Message:
            await gone.wait()
            return {"type": "http.disconnect"}

        watching = asyncio.create_task(watch())
        try:
            response = await self._response()
            response.raw_headers.append((RUN_HEADER.encode(), self._answer.run_id.encode()))
            await response(scope, until_gone, send)
        finally:
            watching.cancel()
            self._answer.abandon()

    async def _response(self) -> Response:
        try:
            if isinstance(self._answer, WorkerAnswer):
                return await self._of_a_worker(self._answer)
            assert isinstance(self._answer, ServerAnswer)
            return await self._of_a_server(self._answer)
        except VlmdiffError as error:
            return self._refuse(error)

    async def _of_a_server(self, answer: ServerAnswer) -> Response:
        if isinstance(head := await answer.next_part(), Head):
            return RelayedResponse(answer, head, self._for_a_visitor)
        if isinstance(answer.failure, VlmdiffError):
            raise answer.failure
        raise EngineError(say("The request could not be sent. The details are in vlmdiff's own log."))

    async def _of_a_worker(self, answer: WorkerAnswer) -> Response:
        body, completion = answer.request.body, Completion(answer)
        if not body.get("stream"):
            return JSONResponse(await completion.whole())
        options = body.get("stream_options")
        chunks = completion.chunks(isinstance(options, dict) and bool(options.get("include_usage")))
        first = await anext(chunks)  # so that an early failure has its status
        return StreamingResponse(self._events(first, chunks), media_type="text/event-stream")

    async def _events(
        self, first: dict[str, Any], chunks: AsyncIterator[dict[str, Any]]
    ) -> AsyncIterator[str]:
        yield f"data: {json.dumps(first)}\n\n"
        try:
            async for chunk in chunks:
                yield f"data: {json.dumps(chunk)}\n\n"
        except VlmdiffError as error:
            yield f"data: {bytes(self._refuse(error).body).decode()}\n\n"
        else:
            yield "data: [DONE]\n\n"
