"""The engine answers about an earlier image."""

import secrets

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.causes.sampling import GREEDY
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Turn off the server's prefix and image caches, or key them by the image's bytes."
_SHORT = Overrides(decoding={"max_tokens": 12})


async def investigate(harness: Harness) -> Symptom | None:
    """Send image A, then B, with one text, and see whether the answer to B is about A.

    The text and size are new to the engine, so that no cache holds them yet. B is A inverted and turned.
    """
    case, candidate = harness.case, harness.case.candidate
    longest = max(max(image.width, image.height) for image in candidate.conversation.images())
    size = f"max_side:{max(8, longest - 1 - secrets.randbelow(6))}"
    system = f"{candidate.conversation.system or ''} Request {secrets.randbelow(10**4)}.".strip()
    fresh = (GREEDY, _SHORT, Overrides(system=system, images=("normalise", size)))
    other = Overrides(images=("invert", "rotate:180"))
    harness.begin("Sending two images with one text")
    first, second = (
        await harness.ask(candidate, *fresh),
        await harness.ask(candidate, *fresh, other),
    )
    about_b = await harness.replay(await harness.job(*fresh, other), second, like=case.replay)
    about_a = (
        await harness.replay(await harness.job(*fresh), second, like=case.replay)
        if about_b.level != "noise"
        else None
    )
    stale = about_a is not None and about_a.accounts_for(about_b)
    # A cache that never lets go gives both the answer to some older image.
    blind = bool(about_a and first.logprobs and first.logprobs == second.logprobs)
    description = (
        "Sent image A, then image B with the same text, and replayed the second answer on B and then on A."
    )
    index = harness.record("control", description, about_b, about_a or about_b, explains=stale)
    if not (stale or blind):
        return None
    summary = f"{candidate.who} answered about the image of an earlier request."
    if not stale:
        summary = f"{candidate.who} gave two different images the very same logprobs, as a stale cache would."
    finding = case.finding("stale_cache", summary, candidate.fix("stale_cache", ADVICE), status="suspected")
    return Symptom(finding).tested(index, stale and about_b.level == "fault")
