"""What one tab is working on. The browser holds it, so it outlives the tab and the server."""

import secrets
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError

from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.inputs.images import digest
from vlmdiff.inputs.media import MediaPart
from vlmdiff.inputs.openai_format import WANTED
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say
from vlmdiff.values import STORED, Said, Value

Messages = tuple[Message, ...]
WANTED_NAME = digest(WANTED)
"""Of an image that a pasted request gives only by URL or path."""
MOST_LEFT = 20


class Turns(Value):
    messages: Messages = ()
    run: str | None = None
    """The newest run of this conversation. Its parents hold the earlier turns' answers."""
    unsent: bool = False
    """The messages are not those of the run."""
    follow: str | None = None
    """The column whose answer the next turn goes on from. None is the reference."""
    notes: tuple[Annotated[Said, Field(max_length=2000)], ...] = Field(default=(), max_length=5)


class Chat(Value):
    viewer: str
    """The next person to log in at this browser does not get it."""
    step: str = ""
    """New after each action, so that a double click is seen to be one."""
    turns: Turns = Turns()
    shown: str | None = None
    """An earlier turn's run, when its verdict is on show."""
    editing: int | None = None
    inserting: bool = False
    """The turn in the editor has not been saved yet."""
    aside: tuple[Turns, ...] = ()
    """Turns that were left and can be brought back, the latest last."""
    left: tuple[str, ...] = Field(default=(), max_length=MOST_LEFT)
    """Runs that were left, and may still be under way."""
    borrowed: dict[str, tuple[Any, Any]] = {}
    """Settings that a run put in the form: the person's own value, and the run's."""
    pasted_for: tuple[str, str] | None = None
    """Digests of the last pasted answer that was judged, and of the turns that it answers."""
    reducing: tuple[str, str | None] | None = None
    """The run that this tab asked to reduce, and the reduced case that it had then."""

    @classmethod
    def read(cls, text: object, viewer: str) -> Self | None:
        try:
            chat = cls.model_validate_json(text) if isinstance(text, str) else None
        except ValidationError:
            return None
        return chat if chat and chat.viewer == viewer else None

    def written(self) -> str:
        return self.replace(step=secrets.token_hex(8)).model_dump_json(context=STORED)

    def with_messages(self, messages: Messages) -> Self:
        if messages == self.turns.messages:
            return self
        return self.replace(turns=self.turns.replace(messages=messages, unsent=True))

    def leaving_for(self, turns: Turns) -> Self:
        """What was sent is in the history. Turns that were not are set aside."""
        kept = (self.turns,) if self.turns.unsent and without_system(self.turns.messages) else ()
        return self.moved_to(turns).replace(aside=(*self.aside, *kept)[-MOST_LEFT:])

    def moved_to(self, turns: Turns) -> Self:
        runs = dict.fromkeys(filter(None, (*self.left, self.shown, self.turns.run)))
        left = tuple(runs)[-MOST_LEFT:]
        return self.replace(turns=turns, shown=None, editing=None, left=left, reducing=None)


def turns_of(run: Run) -> Turns:
    return Turns(messages=run.request.conversation.messages, run=run.id)


def paste_digests(pasted: str, messages: Messages) -> tuple[str, str]:
    """The system message is left out, because a paste is often tried against several."""
    turns = Conversation(messages=without_system(messages)).model_dump_json()
    return digest(pasted.encode(errors="replace")), digest(turns.encode())


def without_system(messages: Messages) -> Messages:
    return messages[Conversation(messages=messages).system is not None :]


def with_one_history(messages: Messages) -> Messages:
    return tuple(message.replace(by_column={}) if message.by_column else message for message in messages)


def with_system(messages: Messages, text: str | None) -> Messages:
    """None is no system message, which differs from an empty one."""
    before = Conversation(messages=messages).system
    if text == before:
        return messages
    if text is None:
        return without_system(messages)
    if before is None:
        return (written("system", text), *messages)
    content = text if isinstance(messages[0].content, str) else (TextPart(text=text),)
    return (messages[0].replace(content=content), *messages[1:])


def written(role: str, text: str, media: tuple[MediaPart, ...] = ()) -> Message:
    """Its content is a list, because some templates silently drop a string."""
    words = ({"type": "text", "text": text},) if text or not media else ()
    return Message.parse({"role": role, "content": (*media, *words)}, say("The message"))


def wanted(messages: Messages) -> list[MediaPart]:
    return [part for part in Conversation(messages=messages).media() if part.sha256 == WANTED_NAME]


def answer_in(run: Run, follow: str | None, each_its_own: bool) -> Message | None:
    """The assistant's message that the next turn has as history."""
    given = {r.backend: r for r in run.results if not r.inputs_only and (r.status == "ok" or r.text)}
    if not given:
        return None
    chosen = given.get(follow or "") or given.get(run.reference) or next(iter(given.values()))
    message = written("assistant", chosen.text)
    if each_its_own:
        return message.replace(by_column={name: result.text for name, result in given.items()})
    return message.replace(tool_calls=chosen.tool_calls)
