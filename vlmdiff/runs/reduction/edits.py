"""Smaller requests. An edit that would not leave a valid conversation gives None."""

from collections.abc import Callable, Iterator, Sequence

from vlmdiff.inputs.conversation import Conversation, Message, Part, Role, TextPart
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides

Place = tuple[int, int]
"""The index of a message, and of a part in it."""
Exchange = tuple[Message, ...]


def starting_point(run: Run, column: str) -> Request:
    """Only `column` and the reference, without file names and HEIC originals, which no engine is sent."""

    def bare(message: Message) -> Message:
        if isinstance(message.content, str):
            return message
        parts = (p if isinstance(p, TextPart) else p.replace(name="") for p in message.content)
        return message.replace(
            content=tuple(p.replace(original=None) if p.type == "image" else p for p in parts)
        )

    messages = map(bare, run.request.conversation.for_column(column).messages)
    return run.request.replace(
        conversation=Conversation(messages=tuple(messages)),
        columns=tuple(one for one in run.request.columns if one.name in (column, run.reference)),
        samples=1,
    )


def places(request: Request) -> Iterator[tuple[Place, Role, Part]]:
    for at, message in enumerate(request.conversation.messages):
        for index, part in enumerate(message.parts):
            yield (at, index), message.role, part


def exchanges(request: Request) -> list[Exchange]:
    """A user message with the answers to it, or a system message. Dropping one keeps the roles in turn."""
    found: list[Exchange] = []
    for message in request.conversation.messages:
        if message.role in ("assistant", "tool") and found and found[-1][0].role == "user":
            found[-1] += (message,)
        else:
            found.append((message,))
    return found


def with_exchanges(request: Request, kept: Sequence[Exchange]) -> Request | None:
    messages = [message for exchange in kept for message in exchange]
    if not any(message.role == "user" for message in messages):
        return None
    while messages[-1].role not in ("user", request.conversation.messages[-1].role):
        messages.pop()
    return request.replace(conversation=Conversation(messages=tuple(messages)))


def with_parts(request: Request, change: Callable[[Place, Role, Part], Part | None]) -> Request | None:
    """`change` gives None to drop a part. String content stays a string, and a list stays a list."""
    messages = []
    for at, message in enumerate(request.conversation.messages):
        changed = (change((at, index), message.role, part) for index, part in enumerate(message.parts))
        parts = tuple(part for part in changed if part is not None)
        if message.parts and not parts:
            return None
        edited = message.replace(content=parts)
        messages.append(edited.replace(content=edited.text) if isinstance(message.content, str) else edited)
    return request.replace(conversation=Conversation(messages=tuple(messages)))


def with_text(request: Request, where: Place, text: str) -> Request | None:
    changed = with_parts(request, lambda place, _, part: TextPart(text=text) if place == where else part)
    return changed if text.strip() else None


def with_decoding(request: Request, **settings: object) -> Request:
    return request.replace(decoding=request.decoding.replace(**settings))


def without_reasoning_and_names(request: Request) -> Request:
    messages = (message.replace(name=None, reasoning=None) for message in request.conversation.messages)
    return request.replace(conversation=Conversation(messages=tuple(messages)))


def holds_text(fix: Overrides) -> bool:
    decoding = fix.decoding
    texts = ("stop", "json_schema", "tools", "chat_template_kwargs")
    return bool(fix.system or fix.chat_template or any(map(decoding.get, texts)))


def without_text_in_fixes(request: Request) -> Request:
    columns = (c.replace(fixes=tuple(f for f in c.fixes if not holds_text(f))) for c in request.columns)
    return request.replace(columns=tuple(columns))
