"""Closes the Gradio routes that the pages do not use, and keeps each person's events private.

Gradio trusts whoever names a session or an event, and has routes that serve files and fetch URLs.
"""

import hashlib
import inspect
import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import gradio as gr
from cachetools import LRUCache
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ui.access.middleware import STATIC_PATHS
from ui.access.refusals import refusal, refuse_malformed, route_of, status_of
from ui.identity import viewer_of
from ui.page import Page
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.mistakes import explain
from vlmdiff.sentences import listed, say

_READ_ONLY = ("/config", "/gradio_api/info", "/gradio_api/app_id")
_EVENT_FIELDS = ("data", "event_data", "fn_index", "trigger_id")
_CALL = re.compile(r"/gradio_api/call(?P<by_name>/v2)?/(?P<name>\w+)(?:/(?P<event>\w+))?")
_HEARTBEAT = "/gradio_api/heartbeat/"
_NOT_FOUND = say("There is no such page or event.")


def guard_gradio(app: FastAPI, pages: Sequence[Page]) -> None:
    mount = app.routes[-1]
    assert isinstance(mount, Mount)
    gradio: Any = mount.app
    gradio.add_exception_handler(RequestValidationError, refuse_malformed)
    mount.app = GradioGuard(gradio, gradio.get_blocks(), pages)


def names_a_file(data: object) -> bool:
    """Gradio opens or fetches whatever such an object names, in any event's input or output."""
    waiting = [data]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            if item.get("_type") == "gradio.FileData":
                return True
            waiting.extend(item.values())
        elif isinstance(item, list):
            waiting.extend(item)
    return False


class GradioGuard:
    def __init__(self, app: ASGIApp, blocks: gr.Blocks, pages: Sequence[Page]) -> None:
        self.gradio = app
        self._pages = {f"/{page.path}" for page in pages}
        permissions = {page.path: page.permission for page in pages}
        self._needs = {index: permissions[event.page] for index, event in blocks.fns.items()}
        self._public = {e.api_name: index for index, e in blocks.fns.items() if e.api_visibility == "public"}
        self._functions = {name: blocks.fns[index].fn for name, index in self._public.items()}
        self._owners: LRUCache[str, str] = LRUCache(10_000)
        """Who made each session and event."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            if request.method in ("GET", "HEAD"):
                scope = {**scope, **self._check_get(request)}
            else:
                scope, receive = _with_body(request, await self._check_post(request))
                send = self._recording_owner(send, viewer_of(request))
        except ClientDisconnect:
            return
        except (InputError, ForbiddenError, NotFoundError) as error:
            await refusal(request, status_of(error), str(error))(scope, receive, send)
        else:
            await self.gradio(scope, receive, send)

    def _check_get(self, request: Request) -> Scope:
        """Raise, or return the changes to make to the scope."""
        route = route_of(request)
        if route.startswith(STATIC_PATHS):
            return {}
        viewer = viewer_of(request)
        if route in self._pages or route in _READ_ONLY:  # `deep_link` and `all_endpoints` are dropped
            page = {"page": request.query_params["page"]} if "page" in request.query_params else {}
            return {"query_string": b"" if route in self._pages else urlencode(page).encode()}
        if route == "/gradio_api/queue/data":
            session = _session(viewer, request.query_params.get("session_hash"))
            if session in self._owners:
                return {"query_string": f"session_hash={session}".encode()}
        if route.startswith(_HEARTBEAT):
            named = route.removeprefix(_HEARTBEAT)
            return {"path": request.scope["path"].removesuffix(named) + _session(viewer, named)}
        if (call := _CALL.fullmatch(route)) and self._owners.get(call["event"]) == viewer.name:
            return {}
        raise NotFoundError(_NOT_FOUND)

    async def _check_post(self, request: Request) -> dict[str, Any]:
        """Raise, or return the body to pass on."""
        route, viewer = route_of(request), viewer_of(request)
        call = _CALL.fullmatch(route)
        if request.method != "POST":
            raise NotFoundError(_NOT_FOUND)
        if call and not call["event"]:
            self._require(viewer, self._public.get(call["name"]))
            body = await _body(request)
            _check_arguments(self._functions[call["name"]], body, bool(call["by_name"]))
            return body if call["by_name"] else {"data": body["data"]}
        if route == "/gradio_api/queue/join":
            body = await _body(request)
            self._require(viewer, body.get("fn_index"))
            kept = {key: body[key] for key in _EVENT_FIELDS if key in body}
            session = _session(viewer, body.get("session_hash"))
            self._owners[session] = viewer.name
            return kept | {"session_hash": session}
        if route == "/gradio_api/cancel":
            body = await _body(request)
            if self._owners.get(str(body.get("event_id"))) == viewer.name:
                return body | {"session_hash": _session(viewer, body.get("session_hash"))}
        raise NotFoundError(_NOT_FOUND)

    def _require(self, viewer: Viewer, event: object) -> None:
        """An event needs its page's permission, even if its own code forgot to ask."""
        if not isinstance(event, int) or event not in self._needs:
            raise NotFoundError(_NOT_FOUND)
        viewer.require(self._needs[event])

    def _recording_owner(self, send: Send, viewer: Viewer) -> Send:
        async def sending(message: Message) -> None:
            if found := re.fullmatch(rb'\{"event_id": ?"(\w+)"\}', message.get("body", b"")):
                self._owners[found[1].decode()] = viewer.name
            await send(message)

        return sending


def _check_arguments(function: Any, body: dict[str, Any], by_name: bool) -> None:
    """Gradio would answer with HTTP 500, or with an error that has no words."""
    taken = {name: one for name, one in inspect.signature(function).parameters.items() if name != "request"}
    if not by_name:
        if not isinstance(body.get("data"), list) or len(body["data"]) < len(taken):
            raise InputError(say("data must be a list of {names}.", names=listed(list(taken))))
        return
    wrong = [
        ("missing", name) for name, one in taken.items() if one.default is one.empty and name not in body
    ]
    wrong += [("extra_forbidden", name[:60]) for name in body if name not in taken]
    if wrong:
        raise InputError(explain({"type": kind, "loc": [name]} for kind, name in wrong))


def _session(viewer: Viewer, named: object) -> str:
    """The same session hash means a different session for each person."""
    return hashlib.sha256(json.dumps([viewer.name, named]).encode()).hexdigest()[:32]


async def _body(request: Request) -> dict[str, Any]:
    body = load_json(await request.body())
    if not isinstance(body, dict):
        raise InputError(say("The request must be a JSON object."))
    if names_a_file(body):
        raise InputError(say("vlmdiff takes no file references. Put an image in the request as a data URL."))
    return body


def _with_body(request: Request, body: dict[str, Any]) -> tuple[Scope, Receive]:
    data = json.dumps(body).encode()
    replaced = (b"content-length", b"content-type", b"transfer-encoding", b"accept-encoding")
    headers = [header for header in request.scope["headers"] if header[0] not in replaced]
    headers += [(b"content-length", b"%d" % len(data)), (b"content-type", b"application/json")]
    unread, receive = [{"type": "http.request", "body": data}], request.receive

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return {**request.scope, "headers": headers}, replay
