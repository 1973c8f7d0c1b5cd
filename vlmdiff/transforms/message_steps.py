"""Named changes to a conversation's shape: things that engines and wrappers do to messages."""

from collections.abc import Callable

from vlmdiff.inputs.conversation import Message, Part, TextPart
from vlmdiff.inputs.images import ImagePart
from vlmdiff.sentences import say

Messages = tuple[Message, ...]
Parts = tuple[Part, ...]


def _each_list(change: Callable[[Parts], Parts]) -> Callable[[Messages], Messages]:
    return lambda messages: tuple(
        m if isinstance(m.content, str) else m.replace(content=change(m.content)) for m in messages
    )


def _is_image(part: Part) -> bool:
    return isinstance(part, ImagePart)


def _is_text(part: Part) -> bool:
    return isinstance(part, TextPart)


def _text_only_list(message: Message) -> bool:
    return not isinstance(message.content, str) and all(map(_is_text, message.parts))


def _newlines(parts: Parts) -> Parts:
    return tuple(piece for part in parts for piece in (TextPart(text="\n"), part))[1:]


def _first_text_only(parts: Parts) -> Parts:
    first = next((part for part in parts if _is_text(part)), None)
    return tuple(part for part in parts if not _is_text(part) or part is first)


def _print_lists(messages: Messages) -> Messages:
    return tuple(
        m.replace(content=str([part.model_dump() for part in m.parts]))
        if m.role != "user" and _text_only_list(m)
        else m
        for m in messages
    )


def _images(choose: Callable[[list[Part]], list[Part | None]]) -> Callable[[Messages], Messages]:
    """Refill the conversation's image positions from `choose`; None leaves one empty."""

    def refill(messages: Messages) -> Messages:
        images = [part for m in messages for part in m.parts if _is_image(part)]
        chosen = iter(choose(images) if images else [])

        def change(parts: Parts) -> Parts:
            filled = (next(chosen) if _is_image(part) else part for part in parts)
            return tuple(part for part in filled if part is not None)

        return _each_list(change)(messages)

    return refill


def _last_turn_only(messages: Messages) -> Messages:
    last = max((i for i, m in enumerate(messages) if m.role == "user"), default=0)
    return tuple(m for i, m in enumerate(messages) if i >= last or m.role in ("system", "developer"))


STEPS: dict[str, Callable[[Messages], Messages]] = {
    "images_first": _each_list(lambda parts: tuple(sorted(parts, key=_is_text))),
    "images_last": _each_list(lambda parts: tuple(sorted(parts, key=_is_text, reverse=True))),
    "reverse_images": _images(lambda images: [*reversed(images)]),
    "first_image_only": _images(lambda images: [images[0], *[None] * len(images)]),
    "last_image_only": _images(lambda images: [*[None] * (len(images) - 1), images[-1]]),
    "no_images": _images(lambda images: [None] * len(images)),
    "first_text_only": _each_list(_first_text_only),
    "newline_between_parts": _each_list(_newlines),
    "print_lists": _print_lists,
    "as_strings": lambda messages: tuple(
        m.replace(content=m.text) if _text_only_list(m) else m for m in messages
    ),
    "as_lists": lambda messages: tuple(m.replace(content=m.parts) for m in messages),
    "all_as_user": lambda messages: tuple(m.replace(role="user") for m in messages),
    "last_turn_only": _last_turn_only,
    "developer_as_system": lambda messages: tuple(
        m.replace(role="system") if m.role == "developer" else m for m in messages
    ),
}


def check_step(step: str) -> str:
    if step not in STEPS:
        raise ValueError(
            say("unknown message step {step!r}; the steps are {names}", step=step, names=", ".join(STEPS))
        )
    return step
