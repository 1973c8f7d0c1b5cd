"""A conversation, exactly as it was given."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from vlmdiff.errors import InputError
from vlmdiff.inputs.images import ImagePart
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.videos import VideoPart
from vlmdiff.sentences import say
from vlmdiff.values import Value, when_used


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            say("character {start} is half of a surrogate pair (a cut emoji?)", start=error.start + 1)
        ) from None
    return text


Text = Annotated[str, AfterValidator(_whole_characters)]
Role = Literal["system", "developer", "user", "assistant", "tool"]


class TextPart(Value):
    type: Literal["text"] = "text"
    text: Text


Part = Annotated[TextPart | ImagePart | VideoPart, Field(discriminator="type")]


class ToolCall(Value):
    id: Text = ""
    name: Text
    arguments: Text
    """JSON, as it was written."""

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Message(Value):
    role: Role
    content: Text | tuple[Part, ...]
    """A string and a list of parts are different inputs: templates can render them differently."""
    by_column: dict[str, Text] = {}
    """Each column's own answer, for conversations in which every column continues from its own."""
    name: Text | None = when_used(None)
    reasoning: Text | None = when_used(None)
    tool_calls: tuple[ToolCall, ...] = when_used(())
    tool_call_id: Text | None = when_used(None)

    @property
    def beside_content(self) -> list[str]:
        """The texts that it holds outside its content."""
        return [text for text in (self.name, self.reasoning, *map(str, self.tool_calls)) if text]

    @property
    def parts(self) -> tuple[Part, ...]:
        return (TextPart(text=self.content),) if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, TextPart))


class Conversation(Value):
    messages: tuple[Message, ...]

    def images(self) -> Iterator[ImagePart]:
        return (part for message in self.messages for part in message.parts if isinstance(part, ImagePart))

    def videos(self) -> Iterator[VideoPart]:
        return (part for part in self.media() if isinstance(part, VideoPart))

    def media(self) -> Iterator[ImagePart | VideoPart]:
        return (part for message in self.messages for part in message.parts if not isinstance(part, TextPart))

    def blob_names(self) -> set[str]:
        originals = {image.original for image in self.images() if image.original}
        return originals | {part.sha256 for part in self.media()}

    @property
    def system(self) -> str | None:
        """None when there is no system message, which differs from an empty one."""
        return self.messages[0].text if self.messages and self.messages[0].role == "system" else None

    @property
    def question(self) -> str:
        """The last thing the user wrote."""
        return next((m.text for m in reversed(self.messages) if m.role == "user" and m.text), "")

    def for_column(self, name: str) -> "Conversation":
        return Conversation(
            messages=tuple(
                m.replace(content=m.by_column.get(name, m.content), by_column={}) for m in self.messages
            )
        )

    def check(self, limits: Limits) -> None:
        if not any(message.role == "user" for message in self.messages):
            raise InputError(say("The conversation has no user message. Write one, or add an image."))
        subject = say("The conversation")
        limits.enforce("messages", len(self.messages), subject, say("messages"))
        limits.enforce("images", sum(1 for _ in self.media()), subject, say("images"))
        longest = (max([len(m.text), *map(len, m.by_column.values())]) for m in self.messages)
        beside = sum(len(text) for message in self.messages for text in message.beside_content)
        limits.enforce("characters", sum(longest) + beside, subject, say("characters"))
