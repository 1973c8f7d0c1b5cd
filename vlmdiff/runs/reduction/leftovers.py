"""How large a case is, and what it still holds of the user's."""

from vlmdiff.inputs.conversation import TextPart
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.reduction import edits, stand_ins
from vlmdiff.schema.reduction import Leftover, Size
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Run


def size_of(request: Request) -> Size:
    conversation = request.conversation
    return Size(
        turns=sum(message.role == "user" for message in conversation.messages),
        images=sum(1 for _ in conversation.images()),
        characters=sum(len(message.text) for message in conversation.messages),
    )


def leftovers(original: Run, reduced: Run, blobs: Blobs) -> tuple[Leftover, ...]:
    request, earlier = reduced.request, original.reduced
    # The pictures of a case that was itself reduced may already be generated ones.
    own = set() if earlier and "images" not in earlier.left else original.blob_names()
    images = {image.sha256 for image in request.conversation.images()}
    texts = (part.text for _, _, part in edits.places(request) if isinstance(part, TextPart))
    held: dict[Leftover, object] = {
        "images": images & own,
        "videos": any(request.conversation.videos()),
        "colour_profiles": any(stand_ins.has_profile(blobs[name]) for name in images - own),
        "text": not all(map(stand_ins.is_neutral, texts))
        or any(m.beside_content for m in request.conversation.messages),
        "request_fields": request.decoding.extras.keys() - {"n"},
        "stop_strings": request.decoding.stop,
        "json_schema": request.decoding.json_schema is not None,
        "fixes": any(edits.holds_text(fix) for column in request.columns for fix in column.fixes),
        # Such an engine answers from an earlier request, and shows that request's pixels as its own.
        "cached_inputs": any(f.cause == "stale_cache" for f in (*original.findings, *reduced.findings)),
    }
    return tuple(name for name, present in held.items() if present)
