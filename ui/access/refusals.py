"""Error responses: a page for a browser, and JSON for a program."""

from fastapi.exceptions import RequestValidationError
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response

from ui.i18n import translated
from ui.rendering import render
from vlmdiff.errors import BusyError, ForbiddenError, InputError, NotFoundError
from vlmdiff.mistakes import explain

_STATUS = {InputError: 400, ForbiddenError: 403, NotFoundError: 404, BusyError: 429}


def status_of(error: Exception) -> int:
    return next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 503)


def route_of(request: HTTPConnection) -> str:
    """The path without the proxy's sub-path."""
    root = request.scope.get("app_root_path", request.scope["root_path"])
    return str(request.scope["path"].removeprefix(root))


def to_root(request: HTTPConnection) -> str:
    """The first page, as a relative URL."""
    return "../" * (route_of(request).count("/") - 1) or "./"


def wants_page(request: HTTPConnection) -> bool:
    return request.scope["method"] == "GET" and "text/html" in request.headers.get("accept", "")


def refusal(request: HTTPConnection, status: int, message: str) -> Response:
    if wants_page(request):
        return HTMLResponse(render("access/refused.html", root=to_root(request), error=message), status)
    return (as_openai_error if route_of(request).startswith("/v1/") else as_json)(status, message)


def as_openai_error(status: int, message: str) -> Response:
    kind = (
        "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    )
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)


def as_json(status: int, message: str) -> Response:
    """`error` is always English. A page in another language shows `translated`."""
    shown = translated(message)
    return JSONResponse({"error": message} | ({"translated": shown} if shown != message else {}), status)


async def refuse_malformed(_: HTTPConnection, error: Exception) -> Response:
    """In place of FastAPI's own 422. Its paths start with `body` or `query`, which a field can do without."""
    problems = error.errors() if isinstance(error, RequestValidationError) else []
    fields = (
        one["loc"][:1] if one["type"] == "json_invalid" else one["loc"][1:] or one["loc"] for one in problems
    )
    return as_json(400, explain(one | {"loc": field} for one, field in zip(problems, fields, strict=True)))
