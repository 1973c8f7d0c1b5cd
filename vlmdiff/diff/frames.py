"""Setting what two engines made of a video side by side."""

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.schema.trace import Frames, Trace


def paired_frames(reference: Trace, trace: Trace) -> list[tuple[Frames, Frames]]:
    return list(zip(reference.frames, trace.frames, strict=False))


def video_tokens(reference: Trace, trace: Trace) -> tuple[int, int] | None:
    """How many prompt tokens the videos take in each. None unless both show their IDs."""
    fillers = set(reference.video_token_ids or reference.image_token_ids * bool(reference.frames))
    if not (fillers and reference.seen("prompt_token_ids") and trace.seen("prompt_token_ids")):
        return None
    expected, actual = (sum(t in fillers for t in one.prompt_token_ids or ()) for one in (reference, trace))
    return expected, actual


def ids_follow_the_frames(conversation: Conversation, reference: Trace, trace: Trace) -> bool:
    """Other frames bring other fillers and timestamps. So other IDs say more only beside the same frames."""
    if not any(conversation.videos()) or reference.prompt_token_ids == trace.prompt_token_ids:
        return False
    pairs, tokens = paired_frames(reference, trace), video_tokens(reference, trace)
    same_frames = pairs and all(a.indices and a.indices == b.indices for a, b in pairs)
    return not (same_frames and tokens and tokens[0] == tokens[1])
