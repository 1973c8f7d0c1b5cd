"""Looking for a fault in the inputs that is too small to stand out from a quantised engine's own drift.

No floor can show one. But a step that the engine did not take moves the reference away from it, and one
that it did take brings the two closer, on every request.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.evidence.image_loading import pixels_differ
from vlmdiff.diagnosis.experiments import hypotheses, requests
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.hidden_inputs.repairs import OWN_SYSTEM
from vlmdiff.diagnosis.experiments.hypotheses import Hypothesis
from vlmdiff.diagnosis.experiments.trials import Trial, Trials, excess
from vlmdiff.diagnosis.explain.sentences import action
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import CLOSER, pooled
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Status

_SEEDS, _PROBE_SEED = (11, 22, 33), 45
_WORTH_TESTING, _MOST_TESTED = 0.9, 3


async def look_beneath(harness: Harness, symptoms: list[Symptom]) -> bool:
    """Whether a cause was added to `symptoms`, in place of what was only suspected."""
    case, replay, found = harness.case, harness.case.replay, None
    if not (replay and replay.by_logprobs and replay.costs and case.can_ask and harness.can("prepare")):
        return False
    if case.has_videos or any(s.status == "proven" and s.cause != "sampling" for s in symptoms):
        return False
    with harness.attempt("imitate", "Looking for a fault beneath the quantisation"):
        trials = Trials(harness, replay)
        before = await trials.run(trials.request, ())
        if before.replay.by_logprobs:
            found = await _search(trials, await _most_telling(trials, before)) or await _own_system(
                trials, before
            )
    if found:
        kept = (s for s in symptoms if s.status != "suspected" and s.difference != found.difference)
        symptoms[:] = [*kept, found]
    return found is not None


async def _most_telling(trials: Trials, own: Trial) -> Trial:
    """A question may hardly depend on what a fault changes. A description depends on all of the image."""
    case = trials.case
    if not (own.clean and case.has_images and case.once(pixels_differ) is None):
        return own
    describe = requests.with_texts(own.request, lambda _: requests.PLAIN_TEXT)
    for request in (describe, await asyncio.to_thread(requests.second, describe, _PROBE_SEED)):
        trials.harness.begin("Asking for a description")
        probe = await trials.run(request, ())
        if probe.replay.by_logprobs and probe.replay.floor and not probe.clean:
            return probe
    return own


def _hides_its_prompt(case: Case) -> bool:
    return not (case.both_saw("prompt") or case.both_saw("prompt_token_ids"))


async def _own_system(trials: Trials, before: Trial) -> Symptom | None:
    """A default system prompt gives way to one that is sent, and counts show that whatever the weights."""
    if (
        before.excess <= 2
        or before.request.conversation.system is not None
        or not _hides_its_prompt(trials.case)
    ):
        return None
    name = "with a system message"
    after, index = await trials.control(name, lambda request: request.with_overrides(OWN_SYSTEM), before)
    if after is None or after.excess or not after.answer.prompt_token_count:
        return None
    return Symptom(
        difference("unknown_system"), repair=OWN_SYSTEM, repair_scope="everyone", experiments=(index,)
    )


def _guesses(case: Case, before: Trial) -> Iterator[Hypothesis]:
    if _hides_its_prompt(case):
        yield from hypotheses.of_messages(before.request)
    if case.has_images and case.once(pixels_differ) is None:
        yield from hypotheses.of_loading(before.request)
        yield from hypotheses.of_colour()
        yield from hypotheses.of_geometry()
        yield from hypotheses.of_values(before.inputs.pixels)
        yield from hypotheses.of_compression()


async def _search(trials: Trials, before: Trial) -> Symptom | None:
    harness, drifts = trials.harness, dict[Hypothesis, float]()
    for guess in _guesses(trials.case, before):
        with suppress(EngineError):  # the template, the processor or the model refuses such an input
            inputs = await trials.inputs(before.request, (guess,), before.answer)
            if inputs.key != before.inputs.key and excess(before.answer, inputs) in (0, before.excess):
                harness.begin(f"Trying: it {action(guess.difference, 'the reference')}")
                drifts[guess] = (await trials.score(inputs, before.answer, floor=False)).drift
    closer = sorted(
        (g for g in drifts if drifts[g] < _WORTH_TESTING * before.replay.drift), key=drifts.__getitem__
    )
    if found := await _test(trials, before, closer[:_MOST_TESTED]) if closer else None:
        return found
    if drifts:
        description = (
            f"Tried {len(drifts)} hypotheses on the reference: none brings it closer on every request."
        )
        harness.record("imitate", description)
    return None


async def _test(trials: Trials, first: Trial, guesses: list[Hypothesis]) -> Symptom | None:
    """On new requests only, since the first one has picked the guesses."""
    others = [await asyncio.to_thread(requests.second, first.request, seed) for seed in _SEEDS]
    plain = [(await trials.run(request, ())).replay for request in others]
    if not all(replay.by_logprobs and replay.floor for replay in plain):
        return None
    before, fits = pooled(plain), {}
    for guess in guesses:
        replays = [(await trials.run(request, (guess,))).replay for request in others]
        if all(one.floor and one.drift < other.drift for one, other in zip(replays, plain, strict=True)):
            fits[guess] = pooled(replays)
    best = min(fits, key=lambda guess: fits[guess].drift, default=None)
    if best is None or not (after := fits.pop(best)).closer_than(before):
        return None
    supposed = f"as if {trials.case.who} {action(best.difference, 'the reference')}"
    description = f"Sent {len(others)} other requests, and replayed each answer {supposed}: each fits better."
    index = trials.harness.record("imitate", description, before, after, explains=True)
    rivals = tuple(guess.difference for guess in fits if CLOSER * fits[guess].drift < after.drift)
    proven = after.level == "noise" or after.accounts_for(before)
    if rivals:
        alike = all(rival.stage == best.difference.stage for rival in rivals)
        status: Status = "proven" if proven and alike else "suspected"
        return Symptom(best.unnamed, (best.difference, *rivals), status, experiments=(index,))
    symptom = Symptom(best.difference, status="proven" if proven else "suspected", experiments=(index,))
    symptom.repair, symptom.repair_scope = best.repair, "everyone" if best.repair_both else "candidate"
    return symptom
