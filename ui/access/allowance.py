"""What the sender of a request may still use."""

import gradio as gr
from starlette.requests import HTTPConnection

from vlmdiff.auth.quotas import Allowance

ALLOWANCE = "vlmdiff.allowance"
"""The key of the ASGI scope that holds a visitor's Allowance."""


def allowance_of(request: HTTPConnection | gr.Request) -> Allowance:
    allowance: Allowance = getattr(getattr(request, "request", request), "scope", {}).get(
        ALLOWANCE, Allowance()
    )
    return allowance
