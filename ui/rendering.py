"""Autoescaped templates, from ui/templates."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ui.i18n.language import current
from ui.i18n.words import markup, script_words, translated

STATIC = Path(__file__).with_name("static")

_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(_=markup, language=current, script_words=script_words)
_templates.filters["translated"] = translated


def compile_now(*templates: str) -> None:
    """Each takes some 20 ms, for which the event loop would stand still at its first use."""
    for template in templates:
        _templates.get_template(template)


def macros(template: str) -> Any:
    return _templates.get_template(template).module


def render(template: str, /, **values: Any) -> str:
    return _templates.get_template(template).render(values)
