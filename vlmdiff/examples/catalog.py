"""Five mismatches from public bug reports, each reproduced by misconfiguring a column."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from vlmdiff.errors import NotFoundError
from vlmdiff.examples.pictures import premium_table, shape, shop_sign
from vlmdiff.inputs.conversation import Conversation, Message, Part, Role, TextPart
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs, read_image
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.request import Column, Request
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

Content = str | Callable[[], bytes]
"""Text, or a function that draws an image."""

_SQUARE, _CIRCLE = partial(shape, "red", False), partial(shape, "blue", True)
_SHORT = Decoding(max_tokens=32)


@dataclass(frozen=True)
class Example:
    title: str
    story: str
    turns: tuple[tuple[Role, tuple[Content, ...]], ...]
    planted: dict[str, Overrides]
    """By column name."""
    decoding: Decoding = _SHORT
    as_pasted: bool = False


EXAMPLES = (
    Example(
        say("Changing answer"),
        say(
            "Sampling makes the answer change from call to call, and hides that one engine gets a worse "
            "image."
        ),
        (("user", (premium_table, "What is the Plus premium at age 40? Explain.")),),
        {"planted": Overrides(images=("jpeg:10",))},
        Decoding(temperature=0.6, max_tokens=24),
    ),
    Example(
        say("Never stops"),
        say("A wrapper does not pass the end token, so the answer runs on to the length limit."),
        (("user", (_SQUARE, "What colour is it?")),),
        {"planted": Overrides(ignore_eos=True)},
    ),
    Example(
        say("Printed list"),
        say("A server pastes list-form history into the prompt as Python prints it, and moves images first."),
        (
            ("user", ("Look at this.", _SQUARE, "What colour is it?")),
            ("assistant", ("It is red.",)),
            ("user", ("Now this.", _CIRCLE, "What colour is it?")),
        ),
        {"planted": Overrides(messages=("print_lists", "images_first"))},
        Decoding(max_tokens=16),
    ),
    Example(
        say("The demo differs"),
        say("An online demo sends an empty system message. All that we have from it is its answer."),
        (("user", (shop_sign, "What does the sign say?")),),
        {"demo": Overrides(system="")},
        Decoding(max_tokens=48),
        as_pasted=True,
    ),
    Example(
        say("Endless filler"),
        say(
            "One server lacks a stop token. Another forces JSON mode, whose grammar allows endless "
            "whitespace."
        ),
        (("user", (_CIRCLE, "What colour is it?")),),
        {"planted-stop": Overrides(ignore_eos=True), "planted-json": Overrides(decoding={"json_mode": True})},
    ),
)


def example_request(index: int, pool: BackendPool) -> tuple[str, Request, Blobs]:
    """The reference's backend answers in every column, so that the planted fault is the only difference."""
    if not 0 <= index < len(EXAMPLES):
        raise NotFoundError(say("There are {examples} examples.", examples=len(EXAMPLES)))
    example, base = EXAMPLES[index], pool.reference_among(pool.columns())
    blobs: dict[str, bytes] = {}

    def part(content: Content) -> Part:
        if isinstance(content, str):
            return TextPart(text=content)
        image, kept = read_image(content(), "example.png", pool.config.limits)
        blobs.update(kept)
        return image

    messages = tuple(Message(role=role, content=tuple(map(part, parts))) for role, parts in example.turns)
    planted = (
        Column(name=f"{name} column", backend=base, planted=fault, as_pasted=example.as_pasted)
        for name, fault in example.planted.items()
    )
    columns = (Column(name=base, backend=base), *planted)
    request = Request(
        conversation=Conversation(messages=messages), decoding=example.decoding, columns=columns
    )
    return example.title, request, blobs
