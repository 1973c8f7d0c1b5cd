"""Looking for a fault in the inputs that is too small to stand out from a quantised engine's own drift.

No floor can show one, and no control. But a step that the engine did not take moves the reference away from
it, and one that it did take brings the two closer, on every request.
"""

import asyncio

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments.by_stage import habits, pixels
from vlmdiff.diagnosis.experiments.confirmation import Found
from vlmdiff.diagnosis.experiments.controls import Control
from vlmdiff.diagnosis.experiments.descent import descend, imitate, singly
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.leave_one_out import LeaveOneOut, removing
from vlmdiff.diagnosis.experiments.repairs import OWN_SYSTEM
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.faults import prompt, resize
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.sentences import say

_PROBE_SEED = 45


def _may_hide_a_fault(harness: Harness) -> bool:
    case, replay = harness.case, harness.case.replay
    quantised = bool(replay and replay.by_logprobs and replay.costs)
    return quantised and case.can_ask and harness.can("prepare") and not case.has_videos


async def doubts(harness: Harness) -> list[Symptom]:
    """Before any experiment: whether the engine's likeliest habit fits its answer clearly better."""
    case = harness.case
    if not (_may_hide_a_fault(harness) and case.replay and case.candidate.habits and case.has_images):
        return []
    trials, request = Trials(harness, case.replay), harness.request
    plain = Trial(request, (), case.result, await trials.inputs(request, ()), case.replay)
    if not habits.can_try_pixels(Search(trials, plain)):
        return []
    habit = resize.of_habit(case.candidate.habits[0], request)
    if (await trials.inputs(request, habit)).pixels == plain.inputs.pixels:
        return []
    # Both are on the prompt that the engine showed, so that only the pixels differ.
    without, imitated = [(await trials.beside(plain, faults)).replay for faults in ((), habit)]
    if imitated.drift > thresholds.CLOSER * without.drift:
        return []
    return [Symptom(difference("own_pipeline"), status="suspected", decisive=False, provisional=True)]


async def look_beneath(harness: Harness, symptoms: list[Symptom]) -> bool:
    """Whether a cause was added to `symptoms`, in place of what was only suspected."""
    case = harness.case
    hidden = [s for s in symptoms if s.status == "proven" and s.cause != "sampling" and not s.part]
    if hidden or not (case.replay and _may_hide_a_fault(harness)):
        return False
    with harness.attempt("imitate", say("Looking for a fault beneath the quantisation")):
        trials = Trials(harness, case.replay)
        before = await trials.run(trials.request, ())
        if not before.replay.by_logprobs:
            return False
        search = Search(trials, await _with_its_weights(trials, before))
        causes = await _search(search)
        found = [cause.symptom for cause in causes] or await _own_system(search)
        stale = {symptom.difference for symptom in found}
        standing = [symptom for symptom in symptoms if symptom.difference not in stale]
        symptoms[:] = [*(s for s in standing if not found or s.status != "suspected"), *found]
        if causes:
            await LeaveOneOut(trials, causes, await removing(trials, causes)).run(symptoms)
        return bool(found)
    return False


async def _with_its_weights(trials: Trials, before: Trial) -> Trial:
    """Where the reference can round its weights as the engine does, a fault has less drift to hide in."""
    search = Search(trials, before)
    for rounding in habits.roundings(search) if search.pixels_hidden else ():
        rounded = await imitate(trials, before, rounding)
        if rounded and rounded.replay.drift <= thresholds.CLOSER * before.replay.drift:
            trials.given = (rounding,)
            return await trials.beside(before, ())
    return before


async def _search(search: Search) -> list[Found]:
    trials = search.trials
    if found := await descend(trials, search.before, [await habits.of_images(search)], partial=True):
        return found
    before = await _most_telling(search)
    choices = [singly(prompt.of_messages(before.request))] if trials.prompt_hidden else []
    choices += pixels.before_the_resize(before) if habits.can_try_pixels(search) else []
    return await descend(trials, before, choices, partial=True)


async def _most_telling(search: Search) -> Trial:
    """A question may hardly depend on what a fault changes. A description depends on all of the image."""
    own = search.before
    if not (own.clean and search.pixels_hidden):
        return own
    describe = requests.with_texts(own.request, lambda _: requests.PLAIN_TEXT)
    for request in (describe, await asyncio.to_thread(requests.second, describe, _PROBE_SEED)):
        search.harness.begin(say("Asking for a description"))
        probe = await search.trials.run(request, ())
        if probe.replay.by_logprobs and probe.replay.floor and not probe.clean:
            return probe
    return own


async def _own_system(search: Search) -> list[Symptom]:
    """A default system prompt gives way to one that is sent, and counts show that whatever the weights."""
    before = search.before
    if (
        before.excess < thresholds.SHORTEST_SYSTEM
        or before.request.conversation.system is not None
        or not search.trials.prompt_hidden
    ):
        return []
    after = await search.send(
        Control(say("with a system message"), lambda job: job.with_overrides(OWN_SYSTEM))
    )
    if after is None or after.excess or not after.answer.prompt_token_count:
        return []
    found = difference("unknown_system")
    return [Symptom(found, repair=OWN_SYSTEM, repair_scope="everyone", experiments=search.experiments[-1:])]
