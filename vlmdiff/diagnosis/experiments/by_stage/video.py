"""The search in a request with a video, whose pixels no engine shows."""

from contextlib import suppress
from dataclasses import replace

from vlmdiff.diagnosis import requests
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import controls
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.experiments.trials import Inputs, Trial
from vlmdiff.diagnosis.faults import video
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say


def _count(inputs: Inputs) -> int:
    return sum(one.count for one in inputs.frames)


async def frames(search: Search) -> Outcome | None:
    before, faults = search.before, []
    for fault in () if search.case.result.frames or search.earlier else video.FRAMES:
        with suppress(EngineError):  # a processor that has no such option
            picked = await search.trials.inputs(before.request, (fault,))
            found = difference("other_frames", "", None, _count(before.inputs), _count(picked))
            faults.append(replace(fault, difference=found))
    return await search.guess(faults)


async def text_alone(search: Search) -> Outcome | None:
    trials, before, symptoms = search.trials, search.before, search.symptoms
    unproven = any(s.part and s.decisive and s.status != "proven" for s in symptoms)
    if unproven or not (search.case.can_ask and before.faulty):
        return None
    search.harness.begin(say("Asking again, with text alone"))
    request = requests.text_only(before.request)
    # On the reference's own prompt: the engine's would hide a fault in its template.
    answer, inputs = await trials.ask(request), await trials.inputs(request, ())
    alone = Trial(request, (), answer, inputs, await trials.score(inputs, answer))
    description = controls.outcome(say("with text alone"), alone)
    index = search.harness.record("control", description, before.replay, alone.replay, explains=alone.clean)
    counted = next((s for s in symptoms if s.provisional and not s.decisive), None)
    if counted:
        counted.experiments += (index,)
        if alone.excess and not alone.clean:  # the count is off without the video too
            counts = counted.difference.reference, counted.difference.candidate
            counted.difference = difference("prompt_length", "counted", None, *counts)
    elif alone.clean and not any(s.provisional for s in symptoms):
        found = difference("hidden_video", "with_images" * search.case.has_images)
        return Outcome(suspects=[Symptom(found, status="suspected", decisive=False, experiments=(index,))])
    return None
