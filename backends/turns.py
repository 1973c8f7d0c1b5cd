"""What a model's chat template writes around each message, for an engine that cannot run that template.

It is read from the template's own renderings, and so names no model.
"""

import json
from dataclasses import dataclass

from vlmdiff.inputs.conversation import Conversation, Message, Part, TextPart
from vlmdiff.inputs.images import ImagePart
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.sentences import say

WITHOUT_TOOLS = say("The template below writes the model's own prompt for text and images, and has no tools.")
_MARK = "vlmdiffmark"
_TEXT = TextPart(text=_MARK)
_IMAGE = ImagePart(sha256="0" * 64, mime="image/png", width=1, height=1)
_SYSTEM, _USER, _ASSISTANT = (
    Message(role=role, content=(_TEXT,)) for role in ("system", "user", "assistant")
)


@dataclass(frozen=True)
class Turns:
    start: str
    default_system: str
    """The whole turn, for a conversation that has no system message."""
    opening: dict[str, str]
    closing: dict[str, str]
    """Both by role."""
    opening_an_image: str
    """In place of the user's opening, when the message starts with an image."""
    after_image: str
    generation: str


def literal(text: str) -> str:
    """On one line, in a form that both Jinja and Go's templates read."""
    plain = text.isprintable() and not {*text} & {*'{}"'}
    return text if plain else f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}"


def turns_of(vocabulary: Vocabulary) -> Turns | None:
    """None for a template that does more than write fixed text around each message."""

    def around(*messages: Message, generation: bool = False) -> list[str]:
        return (vocabulary.render(Conversation(messages=messages), generation) or "").split(_MARK)

    def user(*parts: Part) -> Message:
        return Message(role="user", content=parts)

    try:
        lone, user_end = around(_USER)
        *_, assistant_end = around(_USER, _ASSISTANT)
        first, after_system, after_user, after_assistant, end = around(
            _SYSTEM, _USER, _ASSISTANT, _USER, generation=True
        )
        (one_image, _), (two_images, _) = around(user(_IMAGE, _TEXT)), around(user(_IMAGE, _IMAGE, _TEXT))
        user_start = _less(after_assistant, prefix=assistant_end)
        before_user, image = _less(lone, suffix=user_start), _less(two_images, prefix=one_image)
        start = before_user if first.startswith(before_user) else ""
        turns = Turns(
            start=start,
            default_system=_less(before_user, prefix=start),
            opening={
                "system": _less(first, prefix=start),
                "user": user_start,
                "assistant": _less(after_user, prefix=user_end),
            },
            closing={
                "system": _less(after_system, suffix=user_start),
                "user": user_end,
                "assistant": assistant_end,
            },
            opening_an_image=_less(one_image, prefix=before_user, suffix=image),
            after_image=image.removeprefix(image.rstrip()),
            generation=_less(end, prefix=user_end),
        )
    except ValueError:
        return None
    in_place = around(user(_TEXT, _IMAGE, _TEXT)) == [lone, image, user_end]
    return turns if in_place and image.strip() and not image[0].isspace() else None


def _less(text: str, prefix: str = "", suffix: str = "") -> str:
    if not (text.startswith(prefix) and text.removeprefix(prefix).endswith(suffix)):
        raise ValueError(text)
    return text.removeprefix(prefix).removesuffix(suffix)
