"""The words of Gradio's components, which Gradio translates in the browser."""

import hashlib

import gradio as gr
from gradio.i18n import I18nData

from ui.i18n.catalogue import chinese

LABELS = gr.I18n(**{"en": {}, "zh-CN": {}})


def label(english: str) -> I18nData:
    """For a component as its page is built. In an event, use `_`: the browser already has its labels."""
    key = f"vlmdiff_{hashlib.sha256(english.encode()).hexdigest()[:12]}"  # A dot or a brace breaks a key.
    LABELS.translations["en"][key] = english
    LABELS.translations["zh-CN"][key] = chinese().get(english, english)
    return LABELS(key)
