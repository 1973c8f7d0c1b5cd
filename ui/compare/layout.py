"""The page's components. Each is known by its `elem_id`, which is also its name in an event's values."""

from typing import Any

import gradio as gr
from gradio.blocks import Block

from ui.compare import settings
from ui.i18n import label
from ui.page import view
from vlmdiff.examples.catalog import EXAMPLES
from vlmdiff.inputs.decoding import Decoding

SYSTEM = ("system", "empty_system")
SETTINGS = ("engines", "each_its_own", "pasted", *SYSTEM, *settings.NAMES)
EDITOR = ("edited", "role", "form")
_SAMPLING = ("top_k", "top_p", "min_p", "seed", "repetition_penalty", "presence_penalty", "frequency_penalty")
_NEVER_AS_A_FILE = 2**31
"""Gradio would turn a long paste into an attached file."""


class Layout:
    def __init__(self, backends: list[str], columns: int) -> None:
        self.named: dict[str, Any] = {}
        self.sections: list[gr.Accordion] = []
        self.defaults = settings.as_fields(Decoding())
        self._memory()
        with self._add(gr.Sidebar(open=False, width=340, elem_id="sidebar")):
            self._inputs(backends)
            self._decoding()
            self._pasting()
        with gr.Column(elem_id="compare"):
            self._toolbar()
            self._conversation(columns)
            self._evidence()
            self._foot()

    def __getitem__(self, name: str) -> Any:
        return self.named[name]

    def _add(self, block: Block) -> Any:
        self.named[str(block.elem_id)] = block
        return block

    def _memory(self) -> None:
        for name in ("chat", "kept", "link", "sent", "on_show", "example"):
            self._add(gr.Textbox(visible="hidden", elem_id=name))
        self.named["timer"] = gr.Timer(2)

    def _inputs(self, backends: list[str]) -> None:
        self._add(gr.CheckboxGroup(backends, value=backends, label=label("Engines"), elem_id="engines"))
        self._add(view(elem_id="states"))
        self._add(gr.Textbox(label=label("System message"), lines=2, max_lines=12, elem_id="system"))
        self._add(gr.Checkbox(label=label("Send it even when it is empty"), elem_id="empty_system"))
        self._add(gr.Checkbox(label=label("Each engine goes on from its own answer"), elem_id="each_its_own"))

    def _field(self, name: str, **options: Any) -> None:
        value = self.defaults[name]
        kind = gr.Checkbox if isinstance(value, bool) else gr.Textbox if isinstance(value, str) else gr.Number
        self._add(kind(value=value, label=name, elem_id=name, min_width=120, interactive=True, **options))

    def _section(self, name: str, title: Any) -> gr.Accordion:
        """Built open, and folded as the page loads.

        Gradio mounts a folded accordion's fields when it is first opened. A frame later it sets their
        values again, over what has been typed.
        """
        self.sections.append(self._add(gr.Accordion(title, open=True, elem_id=name)))
        return self.sections[-1]

    def _decoding(self) -> None:
        self._add(gr.Slider(0, 2, 0, step=0.05, label="temperature", elem_id="temperature", buttons=[]))
        with gr.Row():
            self._field("max_tokens")
            self._field("samples")
        with self._section("more", label("More decoding settings")):
            with gr.Row():
                for name in (*_SAMPLING, "n"):
                    self._field(name)
            self._field("stop", lines=2, placeholder=label("One a line, with \\n for a newline"))
            self._field("stop_token_ids", placeholder="2, 49279")
            for name in ("skip_special_tokens", "json_mode", "tool_choice"):
                self._field(name)
            for name in settings.JSON_FIELDS:
                self._field(name, placeholder="JSON", max_lines=8)

    def _pasting(self) -> None:
        with self._section("pasting", label("Compare with a pasted answer")):
            hint = label("What a demo or a colleague got for this conversation")
            self._add(gr.Textbox(label=label("Pasted answer"), placeholder=hint, lines=3, elem_id="pasted"))
            self._add(gr.Button(label("Compare with this answer"), size="md", elem_id="compare_pasted"))
        with self._section("importing", label("Paste a request")):
            hint = label(
                "JSON, a curl command or Python. It is never run, and its address and key are dropped."
            )
            title = label("Chat-completions request")
            self._add(gr.Textbox(label=title, placeholder=hint, lines=5, max_lines=10, elem_id="request"))
            self._add(gr.Button(label("Replace the conversation"), size="md", elem_id="paste_request"))

    def _toolbar(self) -> None:
        self._add(view(elem_id="notice"))
        with gr.Row(elem_id="toolbar"):
            self._add(gr.Button(label("New"), size="sm", scale=0, min_width=60, elem_id="new"))
            self._add(gr.Button(label("Settings"), size="sm", scale=0, min_width=60, elem_id="open_settings"))
            self._add(view(elem_id="changed"))
            self._add(gr.Button(label("Reset"), size="sm", scale=0, min_width=60, elem_id="reset"))
            forms = [(label("Raw"), "raw"), (label("Spaces"), "spaces"), (label("Markdown"), "markdown")]
            self._add(gr.Radio(forms, value="raw", container=False, scale=0, elem_id="text_form"))

    def _conversation(self, columns: int) -> None:
        with gr.Row(elem_id="conversation"):
            self._add(view(elem_id="pictures", elem_classes="vd"))
            with gr.Row(elem_id="columns"):
                self.chatbots = [self._add(_chatbot(at)) for at in range(columns)]
        self._add(view(script="compare/page.js", elem_id="verdict"))
        self._add(view(script="history/opened.js", elem_id="annotations"))
        self.examples = gr.Examples(
            [[example.title] for example in EXAMPLES],
            [self["example"]],
            example_labels=[example.title for example in EXAMPLES],
            label=label("Examples with a planted fault"),
            cache_examples=False,
            api_visibility="private",
            elem_id="examples",
        )
        self.named["examples"] = self.examples.dataset

    def _evidence(self) -> None:
        with gr.Column(elem_id="evidence_box"):
            self._add(gr.Radio(["prompt"], value="prompt", container=False, elem_id="panel"))
            with self._add(gr.Column(visible=False, elem_id="sliding")):
                self._add(
                    gr.Dropdown(
                        label=label("Tile"),
                        container=False,
                        filterable=False,
                        interactive=True,
                        elem_id="tile",
                    )
                )
                self._add(gr.ImageSlider(interactive=False, buttons=["fullscreen"], elem_id="slider"))
            self._add(view(elem_id="evidence"))

    def _foot(self) -> None:
        with gr.Column(elem_id="foot"):
            self._add(view(elem_id="problem"))
            with self._add(gr.Group(visible=False, elem_id="editor")):
                self._box("edited", label=label("Edit the turn"), lines=2, submit_btn=False)
                with gr.Row():
                    roles = ["system", "developer", "user", "assistant", "tool"]
                    self._add(gr.Dropdown(roles, label=label("Role"), filterable=False, elem_id="role"))
                    forms = [
                        (label("Images, then the text"), "list"),
                        (label("Images at [[1]], [[2]] in the text"), "placed"),
                        (label("A plain string"), "string"),
                    ]
                    self._add(gr.Dropdown(forms, label=label("Content"), filterable=False, elem_id="form"))
                with gr.Row():
                    self._button("save_and_run", label("Save and run from here"), variant="primary")
                    self._button("save", label("Save"))
                    self._button("insert", label("Insert a turn above"))
                    self._button("delete", label("Delete"))
                    self._button("cancel", label("Cancel"))
            with gr.Row(elem_id="composing"):
                hint = label("Write a message. Drop or paste images here.")
                self._box(
                    "composer", label=label("Message"), show_label=False, placeholder=hint, stop_btn=True
                )
                self._button("add", label("Add without sending"), scale=0)

    def _box(self, name: str, **options: Any) -> None:
        box = gr.MultimodalTextbox(
            file_count="multiple",
            max_plain_text_length=_NEVER_AS_A_FILE,
            max_lines=10,
            elem_id=name,
            **options,
        )
        self._add(box)

    def _button(self, name: str, text: Any, **options: Any) -> None:
        self._add(gr.Button(text, size="sm", min_width=110, elem_id=name, **options))


def _chatbot(at: int) -> gr.Chatbot:
    """Its messages are our own escaped HTML.

    Gradio's Markdown would fetch an answer's images and trim its spaces, and its editor would show that HTML.
    """
    return gr.Chatbot(
        show_label=False,
        height=None,
        render_markdown=False,
        sanitize_html=False,
        allow_tags=False,
        latex_delimiters=[],
        autoscroll=False,
        buttons=[],
        elem_id=f"column_{at}",
        elem_classes="vd",
    )
