"""Logging in and out, and a person's own account page. Plain forms, outside Gradio."""

import asyncio
import re
from typing import Annotated, Any
from urllib.parse import quote, unquote

from cachetools import TTLCache
from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from ui.access import network
from ui.access.authentication import (
    COOKIE_DAYS,
    SESSION_COOKIE,
    Authenticator,
    api_key,
    has_session,
    set_cookie,
)
from ui.i18n import _
from ui.identity import VIEWER, viewer_of
from ui.rendering import render
from vlmdiff.auth.accounts import PASSWORD_REALM, SECRET_PREFIX, VISITOR_PREFIX, Throttle
from vlmdiff.auth.viewer import LOCAL, Viewer
from vlmdiff.config.server import RetentionConfig
from vlmdiff.errors import BusyError, ForbiddenError, InputError
from vlmdiff.sentences import say

TICKET_COOKIE = "vlmdiff_ticket"
TICKET_SECONDS = 900
Field = Annotated[str, Form()]


class AccountPages:
    def __init__(self, auth: Authenticator, retention: RetentionConfig) -> None:
        self._auth, self._accounts, self._config = auth, auth.accounts, auth.config
        self._retention = retention
        self._throttle = Throttle()
        self._hashing = asyncio.Semaphore(1)  # each check of a password takes 64 MB
        self._claims: TTLCache[str, str] = TTLCache(10_000, TICKET_SECONDS)
        """Who logged in for a frame that has not yet collected its session, by the frame's secret."""
        self.routes = routes = APIRouter(prefix="/account")
        routes.get("/me")(self.show)
        if self._config.mode != "local":
            routes.post("/token")(self.make_token)
        if self._config.mode in ("accounts", "public", "huggingface"):
            routes.get("/login")(self.log_in_page)
            routes.post("/logout")(self.log_out)
        if self._config.mode in ("accounts", "public"):
            routes.post("/login")(self.log_in)
            routes.post("/password")(self.change_password)
        if self._config.mode == "huggingface":
            from ui.access.huggingface import HubLogin  # authlib is slow to import

            self._hub = HubLogin.from_environment(memberships=bool(self._config.organization))
            routes.get("/huggingface")(self.start_oauth)
            routes.post("/huggingface")(self.start_oauth_for_frame)
            routes.post("/claim")(self.claim_session)
            routes.get("/callback")(self.finish_oauth)

    async def show(self, request: Request) -> Response:
        return self._account_page(viewer_of(request))

    def _account_page(self, viewer: Viewer, status: int = 200, **shown: Any) -> Response:
        page = render(
            "access/account.html",
            **{"root": "../", "error": "", "token": "", "changed": False, **shown},
            viewer=viewer,
            config=self._config,
            retention=self._retention,
            logged_in=_is_logged_in(viewer),
            has_password=self._auth.realm == PASSWORD_REALM,
        )
        return HTMLResponse(page, status)

    async def log_in_page(self, request: Request, then: str = "") -> Response:
        if not has_session(request) or VIEWER in request.scope:
            return self._log_in_page(then)
        response = self._log_in_page(then, error=_("Your log-in has ended. Log in again."))
        set_cookie(response, request, SESSION_COOKIE, "", 0)  # having been told, they may go on as a visitor
        return response

    def _log_in_page(self, then: str, status: int = 200, error: str = "", name: str = "") -> Response:
        shown = {"then": then, "page": _own_page(then), "error": error, "name": name, "config": self._config}
        return HTMLResponse(render("access/login.html", root="../", **shown), status)

    async def log_in(
        self, request: Request, name: Field = "", password: Field = "", then: Field = ""
    ) -> Response:
        try:
            account = await self._verify(request, name, password)
        except BusyError as error:
            return self._log_in_page(then, 429, str(error), name)
        if account is None:
            return self._log_in_page(then, 401, say("The name or the password is wrong."), name)
        return await self._begin_session(request, account, then)

    async def _verify(self, request: Request, name: str, password: str) -> str | None:
        address = network.address_of(request, self._config)
        self._throttle.attempt(name, address)
        async with self._hashing:
            account = await asyncio.to_thread(self._accounts.verify, name, password)
        if account:
            self._throttle.succeeded(name, address)
        return account

    async def _begin_session(self, request: Request, name: str, then: str) -> Response:
        return await self._with_session(RedirectResponse(_own_page(then), 303), request, name)

    async def _with_session(self, response: Response, request: Request, name: str) -> Response:
        days = self._config.session_days
        secret = await asyncio.to_thread(self._accounts.issue, self._auth.realm, name, "session", days)
        set_cookie(response, request, SESSION_COOKIE, secret, max(days, COOKIE_DAYS) * 86_400)
        return response

    async def log_out(self, request: Request) -> Response:
        await asyncio.to_thread(self._accounts.forget, request.cookies.get(SESSION_COOKIE, ""))
        response = RedirectResponse(
            "login", 303, {"Clear-Site-Data": '"storage"'}
        )  # the Compare page's draft
        set_cookie(response, request, SESSION_COOKIE, "", 0)
        return response

    async def change_password(
        self, request: Request, password: Field = "", new: Field = "", repeated: Field = ""
    ) -> Response:
        viewer = _logged_in_viewer(request)
        try:
            if repeated and repeated != new:
                raise InputError(say("The two new passwords differ. Type them again."))
            if not await self._verify(request, viewer.name, password):
                raise InputError(say("The current password is wrong."))
            async with self._hashing:
                await asyncio.to_thread(self._accounts.set_password, viewer.name, new)
        except (InputError, BusyError) as error:
            return self._account_page(viewer, 400, error=str(error))
        return await self._with_session(self._account_page(viewer, changed=True), request, viewer.name)

    async def make_token(self, request: Request) -> Response:
        viewer, realm, days = _logged_in_viewer(request), self._auth.realm, self._config.token_days
        if api_key(request).startswith(SECRET_PREFIX):  # Otherwise a token could renew itself for ever.
            raise ForbiddenError(say("A token cannot make another. Use the account page in a browser."))
        await asyncio.to_thread(self._accounts.revoke, viewer.name, "token")
        token = await asyncio.to_thread(self._accounts.issue, realm, viewer.name, "token", days)
        return self._account_page(viewer, token=token)

    async def start_oauth(self, request: Request, then: str = "") -> Response:
        return await self._to_the_hub(request, then, "")

    async def start_oauth_for_frame(self, request: Request, then: str = "", claim: Field = "") -> Response:
        """A claim comes only by POST, which no other site can send: whoever knows it gets the session."""
        if claim and not re.fullmatch(r"[0-9a-f-]{36}", claim):
            raise InputError(say("The claim must be a UUID."))
        return await self._to_the_hub(request, then, claim)

    async def _to_the_hub(self, request: Request, then: str, claim: str) -> Response:
        try:
            url, ticket = await self._hub.begin(_callback(request))
        except ForbiddenError as error:
            return self._log_in_page(then, 502, str(error))
        response = RedirectResponse(url, 303)
        kept = f"{ticket}:{claim}:{quote(then[:500], '')}"
        set_cookie(response, request, TICKET_COOKIE, kept, TICKET_SECONDS)
        return response

    async def finish_oauth(self, request: Request, state: str = "", code: str = "") -> Response:
        ticket, claim, then, *_ = f"{request.cookies.get(TICKET_COOKIE, '')}::".split(":")
        organization = self._config.organization
        try:
            user = await self._hub.finish(_callback(request), ticket, state, code)
            if organization and organization.lower() not in user.organizations:
                raise ForbiddenError(
                    say(
                        "{username} is not in the organisation {organization}, or did not share that "
                        "membership when logging in.",
                        username=user.username,
                        organization=organization,
                    )
                )
        except ForbiddenError as error:
            response = self._log_in_page(unquote(then), 403, str(error))
        else:
            name = self._auth.hub_name(user.username, user.subject)
            if claim:
                self._claims[claim] = name
                response = HTMLResponse(render("access/handed_over.html", root="../", error=""))
            else:
                response = await self._begin_session(request, name, unquote(then))
        set_cookie(response, request, TICKET_COOKIE, "", 0)
        return response

    async def claim_session(self, request: Request, claim: Field = "") -> Response:
        """202 until the log-in in the other tab is done."""
        name = self._claims.pop(claim, None)
        return await self._with_session(Response(), request, name) if name else Response(status_code=202)


def _own_page(then: str) -> str:
    """Never another site's."""
    return f"../{then}" if re.fullmatch(r"[a-z]*(\?[!-~]*)?", then) else "../"


def _callback(request: Request) -> str:
    return str(request.url.replace(path=f"{request.scope['root_path']}/account/callback", query=""))


def _is_logged_in(viewer: Viewer) -> bool:
    return viewer != LOCAL and not viewer.name.startswith(VISITOR_PREFIX)


def _logged_in_viewer(request: Request) -> Viewer:
    viewer = viewer_of(request)
    if not _is_logged_in(viewer):
        raise ForbiddenError(say("Log in first."))
    return viewer
