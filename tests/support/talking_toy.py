"""The toy with some words of its vocabulary respelled, so that it reasons and calls a tool.

Its weights are the toy's. "A red square at the top left." becomes reasoning and then an answer, and an
answer about a triangle becomes a call, with text after it if the triangle is at the bottom.
"""

import json
import shutil

from tests.support.toy import toy_folder

TOOLS = (
    {
        "type": "function",
        "function": {
            "name": "mark",
            "description": "Marks a place.",
            "parameters": {"type": "object", "properties": {"place": {"type": "string"}}},
        },
    },
)
_CLOSE = '"}}</tool_call>'
_RESPELLED = {
    "yellow": "<think>",
    "Ġsquare": "</think>",
    "cyan": "<tool_call>",
    "blue": "</tool_call>",
    "Ġtriangle": '<tool_call>{"name": "mark", "arguments": {"place": "',
    "Ġright": f" right{_CLOSE}",
    "Ġbottom": f" bottom{_CLOSE}",
}
_TEMPLATE = """
{%- if tools or brief %}
{{- '<|im_start|>system\\n' ~ ('Be brief.' if brief else 'You are a helpful assistant.') ~ '<|im_end|>\\n' }}
{%- endif %}
{%- for turn in messages %}
{{- '<|im_start|>' ~ turn.role ~ '\\n' }}
{%- if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}
{{- part.text if part.type == 'text' else '<|vision_start|><|' ~ part.type ~ '_pad|><|vision_end|>' }}
{%- endfor %}{% endif %}
{%- for call in turn.tool_calls or () %}{{ call.function.arguments.place }}{% endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' }}"""
"""Tools bring a system message that the toy knows, since it could not read their JSON."""


def talking_toy(folder):
    shutil.copytree(toy_folder(), folder, dirs_exist_ok=True)
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    model, plain = tokenizer["model"], tokenizer["added_tokens"][0] | {"special": False}
    model["merges"] = [pair for pair in model["merges"] if "".join(pair) not in _RESPELLED]
    for old, new in _RESPELLED.items():
        model["vocab"][new] = model["vocab"].pop(old)
        tokenizer["added_tokens"].append(plain | {"id": model["vocab"][new], "content": new})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer), "utf-8")
    processor = json.loads((folder / "processor_config.json").read_text("utf-8"))
    processor["video_processor"]["size"] = processor["image_processor"]["size"]
    (folder / "processor_config.json").write_text(json.dumps(processor), "utf-8")
    (folder / "chat_template.jinja").write_text(_TEMPLATE, "utf-8")
    return folder
