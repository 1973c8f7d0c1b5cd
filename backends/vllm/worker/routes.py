"""The plugin's side in vLLM's server. Its routes answer only on loopback, and to the server's own key.

GET  /vlmdiff                              says that the plugin is there
GET  /vlmdiff/loaded                       the config and the weights' fingerprints
POST /vlmdiff/KEY/v1/chat/completions      answers alone, and records
GET  /vlmdiff/KEY/recording                that recording, once
"""

import asyncio
import hmac
import ipaddress
import json
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import IO, Any

from fastapi import FastAPI
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, StreamingResponse

from ...workers.idle import pauses
from ...workers.server import Json, Refused

App = Callable[[Json, Any, Any], Awaitable[None]]
_KEPT_SECONDS = 600


def install() -> None:
    own, routes = FastAPI.__call__, Routes(os.environ.get("VLLM_API_KEY", ""))

    async def call(app: Any, scope: Json, receive: Any, send: Any) -> None:
        engine = getattr(app.state, "engine_client", None)
        if scope["type"] != "http" or engine is None:
            await own(app, scope, receive, send)
        else:
            await routes.serve(engine, partial(own, app), scope, receive, send)

    FastAPI.__call__ = call  # type: ignore[method-assign,assignment]


class Routes:
    def __init__(self, key: str) -> None:
        self._key, self._running = key, 0
        self._alone = asyncio.Lock()
        self._files: dict[str, IO[bytes]] = {}

    async def serve(self, engine: Any, app: App, scope: Json, receive: Any, send: Any) -> None:
        _, first, key, rest = [*scope["path"].split("/", 3), "", "", ""][:4]
        if first != "vlmdiff":
            return await self._shared(app, scope, receive, send)
        reply: Any
        try:
            if not self._may_ask(scope):
                reply = JSONResponse({"error": "Unauthorized"}, 401)
            elif not key:
                reply = JSONResponse({"record": True})
            elif key == "loaded":
                reply = JSONResponse(await _call(engine, "loaded"))
            elif rest == "recording":
                reply = await self._recording(key)
            elif rest == "v1/chat/completions":
                return await self._record(engine, key, partial(app, _at(scope, rest), receive, send))
            else:
                return await self._shared(app, _at(scope, rest), receive, send)
        except Refused as error:
            reply = JSONResponse({"error": {"message": str(error)}}, 409)
        await reply(scope, receive, send)
        return None

    def _may_ask(self, scope: Json) -> bool:
        given = Headers(scope=scope).get("authorization", "").encode()
        local = bool(scope.get("client")) and ipaddress.ip_address(scope["client"][0]).is_loopback
        return bool(self._key) and local and hmac.compare_digest(given, f"Bearer {self._key}".encode())

    async def _shared(self, app: App, scope: Json, receive: Any, send: Any) -> None:
        if scope["method"] != "POST":
            return await app(scope, receive, send)
        async with self._alone:
            self._running += 1
        try:
            await app(scope, receive, send)
        finally:
            self._running -= 1

    async def _record(self, engine: Any, key: str, answer: Callable[[], Awaitable[None]]) -> None:
        """It waits for a moment with no other request, and those that come meanwhile wait for it."""
        for pause in pauses():
            async with self._alone:
                if not self._running:
                    await self._record_now(engine, key, answer)
                    return
            await asyncio.sleep(pause)

    async def _record_now(self, engine: Any, key: str, answer: Callable[[], Awaitable[None]]) -> None:
        descriptor, path = tempfile.mkstemp(prefix="vlmdiff-")
        file = self._files[key] = os.fdopen(descriptor, "rb")
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, key, file)
        try:
            try:
                await _call(engine, "start", path)
            finally:
                os.unlink(path)  # both processes have it open, and a crash leaves nothing behind
            await answer()
        finally:
            await asyncio.shield(_call(engine, "stop"))

    def _forget(self, key: str, file: IO[bytes]) -> None:
        if self._files.get(key) is file:
            self._files.pop(key).close()

    async def _recording(self, key: str) -> Any:
        async with self._alone:  # it may still be being closed
            if (file := self._files.pop(key, None)) is None:
                raise Refused("There is no such recording.")

        def chunks() -> Iterator[bytes]:
            with file:
                yield from iter(partial(file.read, 2**20), b"")

        return StreamingResponse(chunks(), media_type="application/x-ndjson")


def _at(scope: Json, path: str) -> Json:
    return scope | {"path": f"/{path}", "raw_path": f"/{path}".encode()}


async def _call(engine: Any, *arguments: str) -> Any:
    replies = list(map(json.loads, await engine.collective_rpc("vlmdiff_call", args=arguments)))
    if failed := [reply["error"] for reply in replies if "error" in reply]:
        raise Refused(failed[0])
    return replies[0]["result"]
