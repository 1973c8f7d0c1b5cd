"""The pages in English and Chinese, from one catalogue. See docs/languages.md."""

from ui.i18n.labels import label
from ui.i18n.language import speak
from ui.i18n.words import _, translated

__all__ = ["_", "label", "speak", "translated"]
