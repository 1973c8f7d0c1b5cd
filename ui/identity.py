"""Who sent a request, and how much they may still use."""

from typing import Any

import gradio as gr
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection

from vlmdiff.auth.quotas import Allowance
from vlmdiff.auth.viewer import Permission, Viewer
from vlmdiff.errors import EngineError, ForbiddenError, StorageError
from vlmdiff.runs import gpu_quota
from vlmdiff.runs.whereabouts import Whereabouts
from vlmdiff.sentences import say

# The keys of the ASGI scope that AccessMiddleware fills.
VIEWER = "vlmdiff.viewer"
ALLOWANCE = "vlmdiff.allowance"


def viewer_of(request: HTTPConnection | gr.Request, permission: Permission | None = None) -> Viewer:
    """Call this first in every event and route."""
    viewer: Viewer | None = _scope(request).get(VIEWER)
    if viewer is None:
        raise ForbiddenError(say("Log in first."))
    if permission:
        viewer.require(permission)
    return viewer


def message_for(request: HTTPConnection | gr.Request | None, error: Exception) -> str:
    """An engine's or the database's failure can say where it is, which only the team is told."""
    viewer: Viewer | None = _scope(request).get(VIEWER)
    if isinstance(error, EngineError | StorageError) and not (viewer and viewer.may("team")):
        return Whereabouts().hide(str(error))
    return str(error)


def allowance_of(request: HTTPConnection | gr.Request) -> Allowance:
    return _scope(request).get(ALLOWANCE) or Allowance()


def spend_gpu_quota_of(request: HTTPConnection | gr.Request) -> None:
    """For the rest of this task, and the work that it starts. Hugging Face's proxy adds the header."""
    gpu_quota.TOKEN.set(Headers(scope=_scope(request)).get("x-ip-token"))


def _scope(request: HTTPConnection | gr.Request | None) -> dict[str, Any]:
    return getattr(request.request if isinstance(request, gr.Request) else request, "scope", {})
