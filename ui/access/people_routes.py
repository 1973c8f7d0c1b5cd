"""The page on which an admin manages accounts. Plain forms, outside Gradio."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Form, Request
from fastapi.responses import HTMLResponse, Response

from ui.access.authentication import api_key
from ui.i18n import _
from ui.identity import viewer_of
from ui.rendering import render
from vlmdiff.auth.accounts import SECRET_PREFIX, Accounts, account_name
from vlmdiff.auth.viewer import Viewer
from vlmdiff.config.server import TeamRole
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError
from vlmdiff.sentences import say

Field = Annotated[str, Form()]


def people_routes(accounts: Accounts) -> APIRouter:
    routes, hashing = APIRouter(prefix="/account"), asyncio.Semaphore(1)

    def page(admin: Viewer, status: int = 200, error: str = "", done: str = "", name: str = "") -> Response:
        shown = {"admin": admin, "people": accounts.all(), "roles": get_args(TeamRole), "name": name}
        return HTMLResponse(render("access/people.html", root="../", error=error, done=done, **shown), status)

    @routes.get("/people")
    def show(request: Request) -> Response:
        return page(viewer_of(request, "manage"))

    @routes.post("/people")
    async def change(
        request: Request,
        action: Annotated[Literal["add", "role", "password", "remove"], Form()] = "add",
        name: Field = "",
        role: Annotated[TeamRole, Form()] = "annotator",
        password: Field = "",
    ) -> Response:
        admin, stored = viewer_of(request, "manage"), account_name(name)
        if api_key(request).startswith(SECRET_PREFIX):  # Otherwise a token could outlive its own end.
            raise ForbiddenError(say("A token cannot change accounts. Use the page in a browser."))
        changes: dict[str, tuple[Callable[[], object], str]] = {
            "add": (partial(accounts.add, name, role, password), _("{name} was added.", name=stored)),
            "role": (partial(accounts.set_role, name, role), _("{name} has a new role.", name=stored)),
            "password": (
                partial(accounts.set_password, name, password),
                _("{name} has a new password, and is logged out everywhere.", name=stored),
            ),
            "remove": (partial(accounts.remove, name), _("{name} was removed.", name=stored)),
        }
        work, done = changes[action]
        try:
            if action != "add" and stored == admin.name:  # so there is always an admin left
                raise InputError(say("Ask another admin to change your own account."))
            async with hashing:
                await asyncio.to_thread(work)
        except (InputError, NotFoundError) as error:
            return await asyncio.to_thread(page, admin, 400, str(error), name=name * (action == "add"))
        return await asyncio.to_thread(page, admin, done=done)

    return routes
