"""Bounding a request's body, stated or streamed. Starlette's own limiter cannot say which limit was hit."""

from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Send

from ui.access.refusals import refusal
from vlmdiff.sentences import say


@dataclass(frozen=True)
class BodyLimit:
    megabytes: float
    key: str = ""
    """Its name in the config, if it has one."""

    @property
    def message(self) -> str:
        return say(
            "The request is larger than the limit of {megabytes:g} MB ({key}). Send less at once."
            if self.key
            else "The request is larger than the limit of {megabytes:g} MB. Send less at once.",
            megabytes=self.megabytes,
            key=self.key,
        )


async def bounded(
    app: ASGIApp, limit: BodyLimit, request: HTTPConnection, receive: Receive, send: Send
) -> None:
    """Past the limit, `app` is told that the client has gone, and the client is told why."""
    left, started = limit.megabytes * 1e6, False

    async def receiving() -> Message:
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        return {"type": "http.disconnect"} if left < 0 else message

    async def sending(message: Message) -> None:
        nonlocal started
        if started or left >= 0:
            started = True
            await send(message)

    if int(request.headers.get("content-length", 0)) <= left:
        try:
            await app(request.scope, receiving, sending)
        except Exception:
            if left >= 0:
                raise
        if started or left >= 0:
            return
    await refusal(request, 413, limit.message)(request.scope, receive, send)
