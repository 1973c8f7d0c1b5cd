"""Gradio's theme. Red, amber and green are kept for verdicts."""

import gradio as gr

THEME = gr.themes.Default(
    primary_hue="indigo",
    neutral_hue="slate",
    radius_size="lg",
    font=["ui-sans-serif", "system-ui", "sans-serif"],  # System fonts, so that no other host is contacted.
    font_mono=["ui-monospace", "monospace"],
)
