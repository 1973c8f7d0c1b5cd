"""Setting what two engines made of a video side by side."""

from vlmdiff.schema.trace import Frames, Trace


def paired_frames(reference: Trace, trace: Trace) -> list[tuple[Frames, Frames]]:
    return list(zip(reference.frames, trace.frames, strict=False))


def video_tokens(reference: Trace, trace: Trace) -> tuple[int, int] | None:
    """How many prompt tokens the videos take in each. None unless both show their IDs."""
    fillers = set(reference.video_token_ids)
    if not (fillers and reference.seen("prompt_token_ids") and trace.seen("prompt_token_ids")):
        return None
    expected, actual = (sum(t in fillers for t in one.prompt_token_ids or ()) for one in (reference, trace))
    return expected, actual


def ids_follow_the_frames(reference: Trace, trace: Trace) -> bool:
    """Other frames bring other fillers and timestamps, which then hide any other change to the prompt IDs."""
    tokens = video_tokens(reference, trace)
    return bool(tokens and tokens[0] != tokens[1]) or any(
        a.count != b.count or a.differs_in_choice(b) for a, b in paired_frames(reference, trace)
    )
