"""What the page, the terminal and the reports say about a reduced case. It never quotes the conversation."""

from vlmdiff.schema.reduction import Leftover, Reduced, Size
from vlmdiff.sentences import joined, listed, say

_LEFTOVERS: dict[Leftover, str] = {
    "images": say("at least one of your images"),
    "colour_profiles": say("the colour profile of one of your images"),
    "text": say("some of your text"),
    "videos": say("at least one of your videos"),
    "request_fields": say("your tools, template variables, processor options or logit_bias"),
    "stop_strings": say("your stop strings"),
    "json_schema": say("your JSON schema"),
    "fixes": say("the text of a fix that you applied"),
    "cached_inputs": say("whatever the engine's stale cache kept of earlier requests"),
}


def describe_size(size: Size) -> str:
    turns = say("1 turn" if size.turns == 1 else "{count:,} turns", count=size.turns)
    images = say("1 image" if size.images == 1 else "{count:,} images", count=size.images)
    characters = say("1 character" if size.characters == 1 else "{count:,} characters", count=size.characters)
    return listed([turns, images, characters])


def describe_reduced(reduced: Reduced) -> str:
    said = say(
        "Reduced from {before} to {after}; {who} still gets the same finding ({cause}).",
        before=describe_size(reduced.before),
        after=describe_size(reduced.after),
        who=reduced.backend,
        cause=say(reduced.cause),
    )
    return (
        said
        if reduced.complete
        else joined([said, say("The search was cut short, so a smaller case may exist.")])
    )


def describe_leftovers(reduced: Reduced) -> str:
    if not reduced.left:
        return say("None of your images or text is left in this case.")
    return say("This case still holds {left}.", left=listed([_LEFTOVERS[name] for name in reduced.left]))
