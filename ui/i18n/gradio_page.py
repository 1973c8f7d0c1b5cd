"""Gives Gradio's page its language.

Gradio picks its locale from `navigator.language` before it adds the `head` that it is given, and has no
setting for it. So the language goes into the HTML as it is served.
"""

import re
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ui.i18n.labels import LABELS
from ui.i18n.language import current
from ui.rendering import render

_OPENING = re.compile(rb'(<html\s+lang=")en("[^>]*>\s*<head>)')


def language_options() -> dict[str, Any]:
    """For `mount_gradio_app`."""
    return {"i18n": LABELS, "app_kwargs": {"middleware": [Middleware(_WithLanguage)]}}


class _WithLanguage:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: list[Message] = []

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start" and _is_page(message):
                held.append(message)
                return
            if held:
                start, body = held.pop(), message.get("body", b"")
                message = {**message, "body": _OPENING.sub(_opening, body, count=1)}
                headers = MutableHeaders(scope=start)
                if length := headers.get("content-length"):
                    headers["content-length"] = str(int(length) + len(message["body"]) - len(body))
                await send(start)
            await send(message)

        await self._app(scope, receive, sending)


def _is_page(start: Message) -> bool:
    return MutableHeaders(scope=start).get("content-type", "").startswith("text/html")


def _opening(found: re.Match[bytes]) -> bytes:
    return found[1] + current().encode() + found[2] + render("language/head.html", root="./").encode()
