"""What the page, the terminal and the reports say about a reduced case. It never quotes the conversation."""

from vlmdiff.schema.reduction import Leftover, Reduced, Size

_LEFTOVERS: dict[Leftover, str] = {
    "images": "at least one of your images",
    "colour_profiles": "the colour profile of one of your images",
    "text": "some of your text",
    "videos": "at least one of your videos",
    "request_fields": "your tools, template variables, processor options or logit_bias",
    "stop_strings": "your stop strings",
    "json_schema": "your JSON schema",
    "fixes": "the text of a fix that you applied",
    "cached_inputs": "whatever the engine's stale cache kept of earlier requests",
}


def describe_size(size: Size) -> str:
    counts = {"turn": size.turns, "image": size.images, "character": size.characters}
    return _listed([f"{count:,} {unit}{'s' * (count != 1)}" for unit, count in counts.items()])


def describe_reduced(reduced: Reduced) -> str:
    before, after = describe_size(reduced.before), describe_size(reduced.after)
    cut_short = "" if reduced.complete else " The search was cut short, so a smaller case may exist."
    kept = f"{reduced.backend} still gets the same finding ({reduced.cause})"
    return f"Reduced from {before} to {after}; {kept}.{cut_short}"


def describe_leftovers(reduced: Reduced) -> str:
    if not reduced.left:
        return "None of your images or text is left in this case."
    return f"This case still holds {_listed([_LEFTOVERS[name] for name in reduced.left])}."


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
