"""A message as the text and files of a MultimodalTextbox, and back."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from ui.compare.chat import WANTED_NAME, Messages, written
from ui.compare.uploads import upload_name
from ui.i18n import _
from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Message, Part, TextPart
from vlmdiff.inputs.images import ImagePart
from vlmdiff.inputs.media import MediaPart
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.sentences import say
from vlmdiff.values import Value

Form = Literal["list", "placed", "string"]
_MARKER = re.compile(r"\[\[([0-9]{0,4})\]\]")


class Typed(Value):
    """What a MultimodalTextbox holds. A file is its upload's SHA-256 and its name."""

    text: str = ""
    files: tuple[tuple[str, str], ...] = ()

    @classmethod
    def read(cls, value: Any) -> "Typed":
        """As `withoutFileReferences` in page.js packs it."""
        packed = value.get("text") if isinstance(value, dict) else None
        return cls.parse(load_json(str(packed or "{}")), say("The message"))

    def shown(self) -> dict[str, Any]:
        files = [
            {"path": sha256, "orig_name": name, "url": f"gradio_api/file={sha256}"}
            | {"mime_type": "" if sha256 == WANTED_NAME else "image"}
            for sha256, name in self.files
        ]
        return {"text": self.text, "files": files}


def media_of(message: Message) -> list[MediaPart]:
    return [part for part in message.parts if not isinstance(part, TextPart)]


def opened(message: Message) -> tuple[Typed, Form]:
    media = media_of(message)
    files = tuple((upload_name(part), part.name) for part in media)
    if isinstance(message.content, str):
        return Typed(text=message.content), "string"
    if message.content == written(message.role, message.text, tuple(media)).content:
        return Typed(text=message.text, files=files), "list"
    pieces, numbers, after_text = [], iter(range(1, len(media) + 1)), False
    for part in message.parts:
        is_text = isinstance(part, TextPart)
        pieces.append(
            "[[]]" * after_text + part.text if isinstance(part, TextPart) else f"[[{next(numbers)}]]"
        )
        after_text = is_text
    return Typed(text="".join(pieces), files=files), "placed"


def saved(before: Message, role: str, typed: Typed, form: str, media: Sequence[MediaPart]) -> Message:
    """Content that was not touched stays exactly as it was."""
    changes: dict[str, Any] = {"role": role}
    if (typed, form) != opened(before):
        changes |= {"content": _content(typed.text, form, media), "by_column": {}}
    return Message.parse(dict(before) | changes, say("The message"))


def _content(text: str, form: str, media: Sequence[MediaPart]) -> str | tuple[Part, ...]:
    if form == "string":
        if media:
            raise InputError(_("A plain string cannot hold an image. Remove it, or choose a list."))
        return text
    if form != "placed":
        return written("user", text, tuple(media)).content
    pieces = _MARKER.split(text)
    if sorted(int(number) for number in pieces[1::2] if number) != list(range(1, len(media) + 1)):
        raise InputError(_("Write [[1]], [[2]] and so on in the text, once for each attached file."))
    parts: list[Part] = []
    for at, piece in enumerate(pieces):
        if piece:
            parts += [media[int(piece) - 1]] if at % 2 else written("user", piece).parts
    return tuple(parts) or (TextPart(text=""),)


def filled(messages: Messages, media: Sequence[MediaPart]) -> Messages:
    """The images that a pasted request only names, replaced in order."""
    waiting = iter(media)

    def fill(part: Part) -> Part:
        if not (isinstance(part, MediaPart) and part.sha256 == WANTED_NAME):
            return part
        given = next(waiting, part)
        if isinstance(given, ImagePart) and isinstance(part, ImagePart):
            return given.replace(detail=part.detail)
        return given

    return tuple(
        m if isinstance(m.content, str) else m.replace(content=tuple(map(fill, m.content))) for m in messages
    )
