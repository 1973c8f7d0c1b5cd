"""Short ways to build a request."""

from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import read_media
from vlmdiff.schema.request import Request


def ask(*parts, history=(), system=None, columns=(), **decoding):
    """A request and its blobs. Parts are strings or files; history is (role, content) pairs."""
    blobs = {}

    def part(item):
        if isinstance(item, str):
            return TextPart(text=item)
        image, kept = read_media(item, "", Limits())
        blobs.update(kept)
        return image

    turns = [*([] if system is None else [("system", system)]), *history, ("user", parts)]
    messages = tuple(
        Message(role=role, content=content if isinstance(content, str) else tuple(map(part, content)))
        for role, content in turns
    )
    conversation = Conversation(messages=messages)
    return Request(conversation=conversation, decoding=Decoding(**decoding), columns=columns), blobs


async def compare(runner, *parts, names=None, depth="replay", **options):
    """Run `ask(...)` on the backends in `names`, to the end."""
    options.setdefault("columns", runner.pool.columns(names))
    run = await runner.start(*ask(*parts, **options), depth=depth)
    return await runner.finished(run.id)
