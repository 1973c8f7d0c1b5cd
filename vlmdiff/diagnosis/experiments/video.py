"""Drift that is left in a request with a video, whose pixels no engine shows."""

from dataclasses import replace

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import requests
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.trials import Inputs, Trial, Trials, excess
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.inputs.videos import evenly_spaced

_USUAL_RATES, _USUAL_COUNTS = (2, 1), (32, 16, 8, 64, 4)


async def examine(harness: Harness, symptoms: list[Symptom], left: Replay) -> Replay | None:
    """What is left unexplained."""
    case = harness.case
    if (
        not case.result.frames
        and harness.can("transplant")
        and (found := await _picks_as_usual(harness, left))
    ):
        symptoms[:] = [*(symptom for symptom in symptoms if not symptom.provisional), found]
        return None
    unproven = any(s.part and s.decisive and s.status != "proven" for s in symptoms)
    if unproven or not (case.can_ask and left.level == "fault"):
        return left
    trials = Trials(harness, left)
    harness.begin("Asking again, with text alone")
    request = requests.text_only(trials.request)
    # On the reference's own prompt: the engine's would hide a fault in its template.
    answer, inputs = await trials.ask(request), await trials.inputs(request, ())
    alone = Trial(request, (), answer, inputs, await trials.score(inputs, answer))
    outcome = "stays" if alone.faulty else "is at the floor" if alone.clean else "is near the floor"
    description = f"Asked again, with text alone: drift {outcome}."
    index = harness.record("control", description, left, alone.replay, explains=alone.clean)
    counted = next((s for s in symptoms if s.provisional and not s.decisive), None)
    if counted:
        counted.experiments += (index,)
        if alone.excess and not alone.clean:  # the count is off without the video too
            counts = counted.difference.reference, counted.difference.candidate
            counted.difference = difference("prompt_length", "counted", None, *counts)
    elif alone.clean and not any(s.provisional for s in symptoms):
        found_here = difference("hidden_video", "with_images" * case.has_images)
        symptoms.append(Symptom(found_here, status="suspected", decisive=False, experiments=(index,)))
    return left


async def _picks_as_usual(harness: Harness, before: Replay) -> Symptom | None:
    """Servers take a fixed rate or number of frames. Only what gives the engine's token count is replayed."""
    case, plain, own = harness.case, await harness.job(), harness.reference.result.frames
    videos, tried = list(plain.conversation.videos()), {own}
    jobs = [
        replace(plain, processor=plain.processor | {"do_sample_frames": True, "fps": rate})
        for rate in _USUAL_RATES
    ]
    jobs += (replace(plain, frames=tuple(evenly_spaced(v.frames, n) for v in videos)) for n in _USUAL_COUNTS)
    harness.begin("Replaying the answer on other frames")
    for job in jobs:
        try:
            made = await harness.prepare(job)
        except EngineError:  # a processor that has no such option
            continue
        if made.frames in tried or excess(case.result, Inputs(job, made.prompt_token_ids or (), None)):
            continue
        tried.add(made.frames)
        after = await harness.replay(job, case.result)
        fits = after.level == "noise" and after.accounts_for(before)
        expected, actual = (sum(one.count for one in frames) for frames in (own, made.frames))
        how = "evenly spaced" if job.frames else f"{job.processor['fps']} a second"
        index = harness.record(
            "imitate", f"Gave {harness.reference.who} {actual:,} frames, {how}.", before, after, explains=fits
        )
        if fits:
            found = Symptom(difference("other_frames", "", None, expected, actual), (), "suspected", False)
            found.tested(index, after.by_logprobs)
            return found
    return None
