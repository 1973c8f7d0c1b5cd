"""Whether a pass means anything: which gross faults in hidden pixels would have passed as well."""

from vlmdiff.diagnosis.case import Case
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_GROSS_FAULTS = ("mirror", "bgr", "rotate:90")


def unseen_by_text(case: Case) -> tuple[str, ...]:
    """With no replay and no logprobs, equal texts rule out none of them."""
    return _GROSS_FAULTS if case.once(pixels_differ) is None else ()


async def unseen_faults(harness: Harness, replay: Replay) -> tuple[str, ...]:
    """The image steps under which the reference accepts the engine's answer too."""
    case, unseen = harness.case, []
    if replay.level != "noise" or case.once(pixels_differ) is not None:
        return ()
    harness.begin(say("Checking that a fault would show"))
    for step in _GROSS_FAULTS:
        faulty = await harness.score(await harness.job(Overrides(images=(step,))), case.result)
        if faulty.on_the_floor_of(replay).level == "noise":
            unseen.append(step)
    return tuple(unseen)
