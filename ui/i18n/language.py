"""Which language the current task speaks."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

import gradio as gr
from starlette.requests import HTTPConnection

Language = Literal["en", "zh-CN"]
COOKIE = "vlmdiff_language"
"""Set by ui/static/language.js."""

_current: ContextVar[Language] = ContextVar("language", default="en")


def current() -> Language:
    return _current.get()


def speak(request: HTTPConnection | gr.Request) -> None:
    """For the rest of this task: the switch's choice, or else the browser's first language."""
    sent = request.request if isinstance(request, gr.Request) else request
    wanted = "" if sent is None else sent.cookies.get(COOKIE) or sent.headers.get("accept-language", "")
    first = wanted.partition(",")[0].partition(";")[0].partition("-")[0]
    _current.set("zh-CN" if first.strip().lower() == "zh" else "en")


@contextmanager
def speaking(language: Language) -> Iterator[None]:
    token = _current.set(language)
    try:
        yield
    finally:
        _current.reset(token)
