"""Text in the current language."""

import re

from markupsafe import Markup

from ui.i18n.catalogue import chinese
from ui.i18n.language import current
from vlmdiff.sentences import Sentence, pieces

_PUNCTUATION, _CHINESE = "[\u3000-\u303f\uff00-\uffef]", "[\u3000-\u303f\u4e00-\u9fff\uff00-\uffef]"
_NEEDLESS_SPACE = re.compile(
    f"(?<={_CHINESE}) (?={_CHINESE})|(?<={_PUNCTUATION}) (?=.)|(?<=.) (?={_PUNCTUATION})"
)
"""A translation has a space beside a placeholder, which is wanted only if the value is in Latin letters."""


def _(english: str, /, **values: object) -> str:
    """`english` is a literal, with `str.format`'s named placeholders."""
    text = english if current() == "en" else chinese().get(english, english)
    return text.format(**values) if values else text


def markup(english: str, /, **values: object) -> Markup:
    """A template's `_`. The literal is HTML, like the rest of the template, and the values are escaped."""
    text = Markup(_(english))
    return text.format(**values) if values else text


def translated(text: str) -> str:
    """What the domain said. Plain text, such as a verdict, is looked up whole, or else stays as it is."""
    if current() == "en" or not text:
        return text
    return _in_chinese(text) if isinstance(text, Sentence) else chinese().get(text, text)


def _in_chinese(text: str) -> str:
    """A value that is plain text is a name or a quotation, and is never looked up."""
    if not isinstance(text, Sentence):
        return text
    parts = [*map(_in_chinese, pieces(chinese().get(text.message, text.message), text.values)), ""]
    for at in range(0, len(parts) - 1, 2):
        before, after = parts[at - 1][-1:], parts[at + 1][:1]
        spaced = _NEEDLESS_SPACE.sub("", before + parts[at] + after)
        parts[at] = spaced[len(before) : len(spaced) - len(after)]
    return "".join(parts)


def script_words() -> dict[str, str]:
    """For ui/static/words.js."""
    return {} if current() == "en" else chinese(("ui/static/",))
