"""Asking the same again, before anything is changed."""

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences import model
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.sentences import say


async def ask_again(trials: Trials) -> Trial:
    """If the engine cannot be asked, only the answer at hand can be explained."""
    with trials.harness.attempt("control", say("Asking the same again")):
        return await trials.run(trials.request, ())
    return await trials.run(trials.request, (), trials.case.result)


async def why_not(search: Search) -> list[Symptom]:
    """For a second answer that is at the floor."""
    case, again = search.case, search.before
    asked, now = (r.decoding.replace(max_tokens=1) for r in (search.harness.request, again.request))
    index = search.harness.record(
        "control", say("Asked again: drift is at the floor."), case.replay, again.replay
    )
    first = await search.trials.run(again.request, (), case.result)
    if not (asked == now and first.faulty and first.replay.by_logprobs):
        return []
    if stale := await search.stale_cache():
        return list(stale.suspects)
    details = model.blame(case, first.replay, "unknown", False).details
    odd = Symptom(difference("not_repeatable"), details, "suspected", False, experiments=(index,))
    others = [] if any(symptom.cause == odd.cause for symptom in search.cache_suspects) else [odd]
    return [*search.cache_suspects, *others]
