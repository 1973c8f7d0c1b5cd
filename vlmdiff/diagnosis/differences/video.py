"""The same video became other frames."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences.template import prompt_counts
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diff.frames import paired_frames, video_tokens


def observe(case: Case) -> Iterator[Symptom]:
    if not (case.has_videos and case.reference):
        return
    pairs = paired_frames(case.reference.result, case.result)
    at_the_floor = bool(case.replay and case.replay.level == "noise")
    other = ((a, b) for a, b in pairs if a.count != b.count or (a.differs_in_choice(b) and not at_the_floor))
    if picked := next(other, None):
        expected, actual = picked
        listed = difference("frame_indices", "", None, expected.indices, actual.indices)
        # A match by looks can be off where frames are alike, so only an experiment can confirm it.
        sure = expected.count != actual.count
        yield Symptom(
            difference("other_frames", "", None, expected.count, actual.count),
            (listed,) * bool(expected.indices and actual.indices),
            "observed" if sure else "suspected",
            decisive=sure,
            part="pixels",
        )
    if sized := next(((a, b) for a, b in pairs if a.size and b.size and a.size != b.size), None):
        found = difference("frame_size", "", None, sized[0].size, sized[1].size)
        yield Symptom(found, part="pixels", follows=("video",) if picked else ())
    if picked or sized:
        return
    tokens = video_tokens(case.reference.result, case.result)
    if tokens and tokens[0] != tokens[1]:
        yield Symptom(difference("video_tokens", "", None, *tokens), provisional=True)
    elif (counts := prompt_counts(case)) and not at_the_floor:
        counted = difference("video_tokens", "counted", None, *counts)
        yield Symptom(counted, status="suspected", decisive=False, provisional=True)
