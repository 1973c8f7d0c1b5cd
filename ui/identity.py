"""Who sent a request."""

import gradio as gr
from starlette.requests import HTTPConnection

from vlmdiff.auth.viewer import Permission, Viewer
from vlmdiff.errors import ForbiddenError

VIEWER = "vlmdiff.viewer"
"""The key of the ASGI scope under which access control puts the Viewer."""


def viewer_of(request: HTTPConnection | gr.Request, permission: Permission | None = None) -> Viewer:
    """Call this first in every event and route."""
    connection = request.request if isinstance(request, gr.Request) else request
    viewer: Viewer | None = getattr(connection, "scope", {}).get(VIEWER)
    if viewer is None:
        raise ForbiddenError("Log in first.")
    if permission:
        viewer.require(permission)
    return viewer
