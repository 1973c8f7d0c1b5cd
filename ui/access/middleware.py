"""The middleware in front of everything: it refuses a request, or passes it on with a Viewer."""

import os
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Message, Receive, Scope, Send

from ui.access import network
from ui.access.authentication import (
    COOKIE_DAYS,
    VISITOR_COOKIE,
    Authenticator,
    has_session,
    new_visitor_key,
    set_cookie,
    visitor_with,
)
from ui.access.bodies import BodyLimit, bounded
from ui.access.owner import Owner, token_cookie
from ui.access.refusals import refusal, route_of, to_root, wants_page
from ui.i18n import _, speak
from ui.identity import ALLOWANCE, VIEWER, spend_gpu_quota_of
from ui.page import Page
from ui.rendering import render
from vlmdiff.auth.accounts import VISITOR_PREFIX
from vlmdiff.auth.quotas import Quotas
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import StorageError
from vlmdiff.sentences import joined, say

STATIC_PATHS = ("/ui/", "/assets/", "/static/", "/svelte/", "/theme.css", "/favicon.ico")
"""Static files, which are served without a log-in."""
BEFORE_LOG_IN = ("/account/login", "/account/huggingface", "/account/callback", "/account/claim")
_LOG_IN_FIRST = {
    "local": say(
        "Only the user who started vlmdiff gets in without a token. Send the token that it printed when "
        "it started as `Authorization: Bearer TOKEN`, which is an OpenAI client's api_key."
    ),
    "accounts": say("Log in first. A program sends an API token as `Authorization: Bearer TOKEN`."),
    "huggingface": say("Log in first. A program sends an API token as `Authorization: Bearer TOKEN`."),
    "proxy": say(
        "Open vlmdiff through its proxy. No trusted proxy said who you are (access.trusted_proxies, "
        "access.user_header, access.proxy_secret_env)."
    ),
    "public": say(
        "Your browser sent no cookie: open this page in a tab of its own. A program sends `Authorization: "
        "Bearer KEY`, with a valid API token or 24 or more random characters of its own."
    ),
}


class AccessMiddleware:
    def __init__(self, app: FastAPI, auth: Authenticator, quotas: Quotas, pages: Sequence[Page]) -> None:
        self.app, self.auth, self._quotas, self._config = app, auth, quotas, auth.config
        self._pages = {f"/{page.path}": page for page in pages}
        self._headers = _security_headers(self._config.mode == "local")
        # A proxy may strip root_path or not. If it is also the start of a route, assume it is stripped.
        own = [*STATIC_PATHS, *(f"{route.path}/" for route in iter_route_contexts(app.routes))]
        self._always_stripped = any(path.startswith(f"{self._config.root_path}/") for path in own)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            request, extra = HTTPConnection(self._public_scope(scope)), Response()
            speak(request)
            try:
                answer = await self._admit(request, Headers(scope=scope), extra)
            except StorageError:
                answer = refusal(request, 503, say("The database cannot be read. Retry in a minute."))
            send = self._adding_headers(send, request, extra)
            await bounded(answer or self.app, self._body_limit(request), request, receive, send)

    def _public_scope(self, scope: Scope) -> Scope:
        """Use the browser's scheme, host and path, for Gradio's URLs. Forging them gains nothing."""
        sent, root = Headers(scope=scope), self._config.root_path
        dropped = (b"host", b"x-forwarded-host", b"x-gradio-server")
        headers = [header for header in scope["headers"] if header[0] not in dropped]
        headers.append((b"host", network.public_host(sent).encode("latin-1")))
        scheme = "https" if network.first_value(sent, "x-forwarded-proto") == "https" else scope["scheme"]
        seen = {**scope, "headers": headers, "scheme": scheme, "root_path": root}
        if root and (self._always_stripped or not f"{scope['path']}/".startswith(f"{root}/")):
            seen |= {"path": root + scope["path"], "raw_path": quote(root).encode() + scope["raw_path"]}
        return seen

    async def _admit(self, request: HTTPConnection, sent: Headers, extra: Response) -> Response | None:
        """A response that ends the request here, or None to pass it on. Cookies to set go in `extra`."""
        route, config = route_of(request), self._config
        if route == "/health":
            return None
        if config.mode == "local" and not network.is_for_this_machine(sent, config):
            message = say(
                "vlmdiff has no log-in, so it answers only to this machine's own name and no proxy."
            )
            return refusal(
                request, 403, joined([message, say("Set access.mode, or list the name in access.hosts.")])
            )
        if network.is_from_another_site(request):
            return refusal(request, 403, say("vlmdiff takes no requests from the pages of other sites."))
        if not route:
            return RedirectResponse(f"{config.root_path}/?{request.url.query}".rstrip("?"))
        if route.startswith(STATIC_PATHS):
            return None
        viewer = await self.auth.identify(request)
        if self.auth.owner and wants_page(request) and (viewer is None or "token" in request.query_params):
            return await _token_page(request, self.auth.owner, viewer)
        if viewer is None and config.mode == "public" and wants_page(request) and not has_session(request):
            viewer = visitor_with(key := new_visitor_key())
            set_cookie(extra, request, VISITOR_COOKIE, key, COOKIE_DAYS * 86_400)
        if viewer is None:
            return None if route in BEFORE_LOG_IN and not self.auth.owner else self._ask_to_log_in(request)
        request.scope[VIEWER] = viewer
        spend_gpu_quota_of(request)
        if viewer.role == "visitor":
            request.scope[ALLOWANCE] = self._quotas.visitor(viewer.name, network.address_of(request, config))
        return self._check_page_permission(request, viewer)

    def _ask_to_log_in(self, request: HTTPConnection) -> Response:
        if wants_page(request) and self._config.mode != "proxy":
            wanted = f"{route_of(request)[1:]}?{request.url.query}".rstrip("?")
            return RedirectResponse(f"{to_root(request)}account/login?{urlencode({'then': wanted})}")
        if has_session(request) and self._config.mode not in ("local", "proxy"):
            return refusal(request, 401, _("Your log-in has ended. Log in again."))
        return refusal(request, 401, _LOG_IN_FIRST[self._config.mode])

    def _check_page_permission(self, request: HTTPConnection, viewer: Viewer) -> Response | None:
        page = self._pages.get(route_of(request))
        if page is None or viewer.may(page.permission):
            return None
        allowed = next((page for page in self._pages.values() if viewer.may(page.permission)), None)
        if allowed and not page.path:
            return RedirectResponse(f"./{allowed.path}")
        if viewer.role == "visitor" and self._config.mode == "public" and wants_page(request):
            return self._ask_to_log_in(request)  # perhaps a member who has not logged in yet
        return refusal(
            request, 403, say("Your role ({role}) does not allow this page. Ask an admin.", role=viewer.role)
        )

    def _body_limit(self, request: HTTPConnection) -> BodyLimit:
        viewer, config = request.scope.get(VIEWER), self._config
        if viewer is None or not viewer.may("compare"):
            return BodyLimit(1)
        if viewer.role == "visitor":
            return BodyLimit(config.visitors.request_megabytes)
        if route_of(request).startswith(("/gradio_api/", "/v1/")):
            return BodyLimit(config.event_megabytes, "access.event_megabytes")
        return BodyLimit(config.request_megabytes, "access.request_megabytes")

    def _adding_headers(self, send: Send, request: HTTPConnection, extra: Response) -> Send:
        route, viewer = route_of(request), request.scope.get(VIEWER)
        anonymous = viewer is None or viewer.name.startswith(VISITOR_PREFIX)
        could_log_in = anonymous and self._config.mode in ("accounts", "public", "huggingface")
        # Gradio's assets have hashed names, so they can be cached. Other files are revalidated.
        caching = "max-age=31536000" if route.startswith("/assets/") else "no-cache"

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                shared = route.startswith(STATIC_PATHS) and message["status"] < 400
                headers.setdefault("cache-control", caching if shared else "no-store")
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
                if could_log_in and message["status"] in (401, 403):  # ui/static/http.js then offers it
                    headers["x-log-in"] = "account/login"
                for cookie in extra.headers.getlist("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        return sending


async def _token_page(request: HTTPConnection, owner: Owner, viewer: Viewer | None) -> Response:
    """Ask for the token, or move it from the address into a cookie."""
    query = [(name, value) for name, value in request.query_params.multi_items() if name != "token"]
    if viewer is None:
        wrong = _("That is not this server's token. It makes a new one each time that it starts.")
        error = wrong if "token" in request.query_params else ""
        return HTMLResponse(render("access/token.html", root=to_root(request), query=query, error=error), 401)
    address = f"{to_root(request)}{quote(route_of(request)[1:])}?{urlencode(query)}".rstrip("?")
    response = RedirectResponse(address, 303)
    # Every server on this host is sent the cookie, so a browser that can do without it gets none.
    if not await owner.made(request):
        set_cookie(response, request, token_cookie(request), owner.token, COOKIE_DAYS * 86_400)
    return response


def _security_headers(local: bool) -> dict[str, str]:
    framers = "'self' https://huggingface.co" if "SPACE_HOST" in os.environ and not local else "'self'"
    sources = "'self' data: blob: 'unsafe-inline' 'unsafe-eval'"  # Gradio needs the last two
    return {
        "content-security-policy": f"default-src {sources}; object-src 'none'; frame-ancestors {framers}",
        "x-content-type-options": "nosniff",
        "referrer-policy": "same-origin",
        "cross-origin-resource-policy": "same-origin",
        "x-accel-buffering": "no",  # Otherwise nginx buffers the token stream.
    }
