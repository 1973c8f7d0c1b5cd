"""Proofs for what happens after the logits: decoding, stopping, constraints and text."""

import asyncio

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import observe, text
from vlmdiff.diagnosis.evidence import sampler
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.repairs import after_the_fix
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import usable_steps
from vlmdiff.diff.divergence import divergent_token
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_ONLY_SETTINGS = ("other_setting", "unsupported_setting", "sampled")
"""These kinds are read from what an engine says of itself, and so may have changed nothing."""
_OTHER_SEEDS = (1, 2, 3)


async def prove(harness: Harness, symptom: Symptom) -> None:
    case, kind = harness.case, symptom.difference.kind
    if _is_harmless(case, symptom):
        symptom.harmless = True
    elif case.candidate.returned and symptom.cause == "detokenization":
        _decode_unparsed(harness, symptom)
    elif symptom.cause == "detokenization":
        _decode_here(harness, symptom)
    elif kind == "stopped_short" and not symptom.imitation:
        await _lower_limit(harness, symptom)
    else:
        await _repair(harness, symptom)
        if symptom.status != "proven":
            await _imitate(harness, symptom)
        if symptom.status != "proven" and kind == "non_greedy":
            await _another_seed(harness, symptom)


def _is_harmless(case: Case, symptom: Symptom) -> bool:
    """The request's own settings would have chosen every token that the engine chose."""
    asked, kind = case.candidate.decoding, symptom.difference.kind
    expected = case.reference and case.reference.result
    same_text = bool(expected and expected.has_answer and expected.text == case.result.text)
    if kind == "other_stops":
        last = set((case.result.token_ids or ())[-1:])
        return same_text or case.result.finish_reason == "length" or bool(last & sampler.end_ids(case))
    if kind == "other_skip":
        return True
    if kind == "unsupported_setting" and "stop_token_ids" in symptom.difference.reference:
        return same_text
    if kind not in _ONLY_SETTINGS or not asked.greedy:
        return False
    return same_text or (not asked.constrained and sampler.misses(case, asked) == 0)


def _decode_here(harness: Harness, symptom: Symptom) -> None:
    case = harness.case
    spelled = text.decoded(case, case.candidate, case.candidate.decoding.skip_special_tokens)
    if spelled is not None and symptom.decisive and spelled != case.result.text:
        description = say(
            "Decoded the engine's own tokens with the model's tokenizer, which gives another text."
        )
        proof.by_outcome(symptom, harness.record("repair", description, explains=True, text=spelled), True)


def _decode_unparsed(harness: Harness, symptom: Symptom) -> None:
    if not symptom.decisive:
        return
    description = say(
        "Decoded the engine's own tokens with no parser, which gives something else than it returned."
    )
    proof.by_outcome(
        symptom, harness.record("repair", description, explains=True, text=harness.case.result.text), True
    )


async def _lower_limit(harness: Harness, symptom: Symptom) -> None:
    """An engine that gives nothing may be keeping room for all of max_tokens."""
    asked = limit = harness.case.candidate.decoding.max_tokens
    with harness.attempt("repair", say("Asking for fewer tokens")):
        while harness.case.can_ask and (limit := limit // 2):
            repair = Overrides(decoding={"max_tokens": limit})
            if answer := (await harness.ask(harness.case.candidate, repair)).text:
                index = harness.record(
                    "repair",
                    say("Asked for {limit:,} tokens: it answers.", limit=limit),
                    explains=True,
                    text=answer,
                )
                symptom.difference = difference("context_budget", "", None, asked, limit)
                symptom.repair, symptom.repair_scope, symptom.fix_checked = repair, "everyone", True
                proof.by_outcome(symptom, index, True)
                return
        harness.record("repair", say("Asked for fewer and fewer tokens: it never answers."))


async def _repair(harness: Harness, symptom: Symptom) -> None:
    case = harness.case
    same_text = case.reference is None or case.reference.result.text == case.result.text
    if not (symptom.repair and case.can_ask) or (same_text and not symptom.decisive):
        return
    with harness.attempt("repair", say("Making the fix and asking again")):
        columns = case.columns_for(symptom)
        after = await harness.rerun(symptom.repair, columns)
        if after.reference and harness.can("score") and usable_steps(after.result):
            job = await harness.job(*([symptom.repair] if after.reference.name in columns else []))
            after.replay = await harness.replay(job, after.result)
        left = [s for s in await asyncio.to_thread(observe, after) if s.decisive]
        gone = not any(s.cause == symptom.cause for s in left)
        converge = after.reference is not None and after.reference.result.text == after.result.text
        agree = converge or bool(after.replay and after.replay.level == "noise")
        # Taking a feature away always removes its symptom, so that proves it only if nothing else is left.
        alone = symptom.difference.kind == "ran_past_end" or symptom.difference.kind.startswith("penalty")
        unopposed = after.reference is None or after.reference.result.inputs_only
        proven = gone and (alone or unopposed or (agree and (symptom.decisive or not left)))
        said = (
            say("Made the fix and asked again: the engines agree.") if gone and agree else after_the_fix(gone)
        )
        index = harness.record("repair", said, explains=proven, text=after.result.text)
        decisive = symptom.decisive
        proof.by_outcome(symptom, index, proven)
        symptom.decisive = decisive  # sampling that was asked for is a cause, and no fault
        symptom.fix_checked = gone and (agree or symptom.difference.kind != "sampling_asked")
        symptom.repair = symptom.repair if gone else None


async def _imitate(harness: Harness, symptom: Symptom) -> None:
    case, reference = harness.case, harness.case.reference
    if not (symptom.imitation and reference and reference.configured and case.candidate.decoding.greedy):
        return
    if reference.result.inputs_only or reference.result.text == case.result.text:
        return
    with harness.attempt("imitate", say("Having the reference imitate the engine")):
        imitated = await harness.ask(reference, symptom.imitation)
        works = imitated.text != reference.result.text and _reproduces(imitated, case.result, symptom)
        description = say(
            "Had {reference} do the same: it reproduces the answer."
            if works
            else "Had {reference} do the same: it does not give the answer.",
            reference=reference.who,
        )
        proof.by_outcome(
            symptom, harness.record("imitate", description, explains=works, text=imitated.text), works
        )


def _reproduces(imitated: Result, answer: Result, symptom: Symptom) -> bool:
    """The same text, or else the same ending after a near-tie that rounding could have flipped."""
    at, steps, place = divergent_token(imitated, answer), imitated.logprobs or (), symptom.difference.place
    if imitated.text == answer.text:
        return True
    if at is None or at >= min(len(steps), len(answer.token_ids or ())):
        return False
    rival = dict(steps[at].top).get((answer.token_ids or ())[at])
    past_it = symptom.difference.kind != "non_greedy" or (place is not None and at > place.index)
    tie = rival is not None and abs(steps[at].logprob - rival) <= thresholds.NEAR_TIE
    return tie and past_it and imitated.finish_reason == answer.finish_reason


async def _another_seed(harness: Harness, symptom: Symptom) -> None:
    """An engine that passes over its likeliest token, and not in the same way twice, is sampling."""
    case, place, repeated = harness.case, symptom.difference.place, 0
    for step in _OTHER_SEEDS if case.can_ask else ():
        with harness.attempt("control", say("Asking again with another seed")):
            seed = Overrides(decoding={"seed": (case.candidate.decoding.seed + step) % 2**31})
            again = await harness.ask(case.candidate, seed)
            pairs = zip(case.result.logprobs or (), again.logprobs or (), strict=False)
            one, other = next((pair for pair in pairs if pair[0].id != pair[1].id), (None, None))
            # Under greedy decoding, rounding can change a choice only by changing which token is on top.
            drawn = bool(one and other and one.top and other.top and one.top[0][0] == other.top[0][0])
            description = say(
                "Asked again with another seed: it chose differently."
                if drawn
                else "Asked again with another seed: it chose the same way.",
            )
            proof.by_outcome(
                symptom, harness.record("control", description, explains=drawn, text=again.text), drawn
            )
            if drawn:
                symptom.difference, symptom.imitation = difference("sampled"), None
                symptom.details = symptom.details[:1]
                return
            so_far = (place.index if place else 0) + 1
            repeated += (again.token_ids or ())[:so_far] == (case.result.token_ids or ())[:so_far]
    if repeated == len(_OTHER_SEEDS):
        _choose_here(harness, symptom)


def _choose_here(harness: Harness, symptom: Symptom) -> None:
    """With the logprobs at the floor, only the choice among them is left to have changed the answer."""
    case, d = harness.case, symptom.difference
    symptom.difference = d.replace(name=d.name or "bias")
    if not (case.replay and case.replay.level == "noise"):
        return
    rounding = thresholds.MARGIN * (case.replay.floor or 0)
    agreed = any(
        case.replay.scored[choice.at].step.top[0][0] == choice.passed_over and choice.margin > rounding
        for choice in case.once(sampler.unexplained)
    )
    if agreed:
        description = say("Chose greedily from the engine's own logprobs, which gives the reference's token.")
        proof.by_outcome(symptom, harness.record("repair", description, explains=True), True)
