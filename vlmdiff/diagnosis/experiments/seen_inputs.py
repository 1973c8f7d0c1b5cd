"""Proofs for differences that were seen in the prompt or the pixels. Each must earn its own."""

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import replace

from vlmdiff.diagnosis import proof, thresholds
from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.differences import observe
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.leave_one_out import share_out
from vlmdiff.diagnosis.experiments.repairs import after_the_fix
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.diff.alignment import prompt_spans
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Trace
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_ONE_TOKEN = Overrides(decoding={"max_tokens": 1})


async def prove(harness: Harness, symptoms: Sequence[Symptom]) -> Replay | None:
    """Replay on the candidate's own inputs, and then with each difference left out.

    Returns the first replay, unless drift that is left in it could still come from the inputs.
    """
    case, groups = harness.case, {root: more for root, more in roots_of(symptoms).items() if root.part}
    if not (groups and case.replay and harness.can("transplant")):
        return None
    plain, whole, own = await harness.job(), None, harness.reference.result.pixels
    unshown = own.other_tensors if own else ()
    # The processor makes those tensors too, when it is given the steps and not their result.
    steps = {root: root.imitation for root in groups if root.imitation}
    by_steps = bool(unshown) and len(steps) == len(groups)
    with harness.attempt("imitate", say("Replaying the answer on the engine's own inputs")):
        if by_steps:
            job = await harness.overridden(plain, *steps.values())
            description = say(
                "Made {reference} take the steps that {engine} was seen to take.",
                reference=harness.reference.who,
                engine=case.who,
            )
        else:
            job = harness.with_inputs_of(plain, case.result)
            names = {"reference": harness.reference.who, "engine": case.who}
            description = say("Gave {reference} the inputs that {engine} showed.", **names)
            if unshown:
                description = say(
                    "Gave {reference} the inputs that {engine} showed, but its own {tensors}.",
                    tensors=", ".join(unshown),
                    **names,
                )
        whole = await harness.replay(job, case.result)
        index = harness.record(
            "imitate", description, case.replay, whole, explains=whole.accounts_for(case.replay)
        )
    left_out: dict[Symptom, Replay] = {}
    for root in groups if whole else ():
        assert whole is not None
        root.experiments += (index,)
        with harness.attempt("imitate", say("Leaving out one difference")):
            without = case.replay
            if len(groups) > 1:
                if by_steps:
                    job = await harness.overridden(plain, *(steps[one] for one in steps if one is not root))
                else:
                    job = await _imitating_all_but(harness, plain, root, groups)
                without = await harness.replay(job, case.result)
            decisive, left_out[root] = root.decisive, without
            returns = proof.by_drift(root, whole, without)
            root.decisive = decisive or (returns and root.cause == "video")  # slight pixels stay slight
            root.harmless = not returns and _same_answer(whole.unquantised, without)
            if len(groups) > 1:
                description = say(
                    "Imitated the other differences, and then this one: the drift falls."
                    if returns
                    else "Imitated the other differences, and then this one: that proves nothing.",
                )
                root.experiments += (
                    harness.record("imitate", description, without, whole, explains=returns),
                )
    if whole:
        share_out(case.replay, whole, left_out)
    return None if unshown and whole and whole.level != "noise" else whole


def _same_answer(whole: Replay, without: Replay) -> bool:
    """Whether the difference moves the reference's logprobs no more than rounding, and changes no choice."""
    if len(whole.scored) != len(without.scored) or not whole.floor:
        return False
    pairs = [(a.step, b.step) for a, b in zip(whole.scored, without.scored, strict=True)]
    shifts = [
        abs(value - dict(b.top)[token]) for a, b in pairs for token, value in a.top if token in dict(b.top)
    ]
    ties = all(
        a.top[0][0] == b.top[0][0] or a.top[0][1] - a.top[1][1] <= thresholds.MARGIN * whole.floor
        for a, b in pairs
    )
    return ties and bool(shifts) and sum(shifts) / len(shifts) <= thresholds.NOISE * whole.floor


async def _imitating_all_but(
    harness: Harness, plain: Job, left_out: Symptom, groups: dict[Symptom, list[Symptom]]
) -> Job:
    """An input with no part in `left_out` is taken from the candidate. The other is rebuilt step by step."""
    result, owned = harness.case.result, {symptom.part for symptom in (left_out, *groups[left_out])}
    kept = [root for root in groups if root is not left_out]
    taken = {root.part for root in kept} - owned
    steps = [root.imitation for root in kept if root.part not in taken]
    if None in steps:
        raise EngineError(say("Another difference in the same input cannot be imitated apart from this one."))
    job = await harness.overridden(plain, *filter(None, steps))
    own, given = (
        await harness.prepare(job),
        harness.with_inputs_of(job, result, "prompt" in taken, "pixels" in taken),
    )
    if harness.case.has_videos or not (taken and result.seen("prompt_token_ids")):
        return given
    text, images = (result, own) if "prompt" in taken else (own, result)
    return replace(given, prompt_token_ids=_with_image_spans(text, images, own.image_token_ids))


def _with_image_spans(text: Trace, images: Trace, fillers: Sequence[int]) -> tuple[int, ...]:
    """The prompt IDs of one trace, with each image taking as many tokens as it does in the other."""
    lengths = [span.length for span in prompt_spans(images) if span.image]
    spans = prompt_spans(text)
    if sum(span.image for span in spans) != len(lengths) or (lengths and not fillers):
        raise EngineError(
            say("The two prompts hold different numbers of images, so they cannot be combined.")
        )
    remaining = iter(lengths)
    return tuple(itertools.chain(*([fillers[0]] * next(remaining) if s.image else [s.id] for s in spans)))


def _is_slight(symptom: Symptom) -> bool:
    """Unnamed pixels that differ by less than rounding to 8 bits does."""
    distances = [one.candidate[0] for one in symptom.details if one.kind == "pixel_distance"]
    return symptom.difference.kind == "other_pixels" and bool(distances) and distances[0] < thresholds.SLIGHT


async def check_fix(harness: Harness, symptom: Symptom, alone: bool) -> None:
    """Make the repair and look again. With no replay, a lone difference is proven if the answers converge."""
    case = harness.case
    if not (symptom.repair and case.can_ask):
        return
    expected = case.reference and case.reference.result
    by_answers = (
        alone and not case.replay and expected and expected.has_answer and expected.text != case.result.text
    )
    with harness.attempt("repair", say("Making the fix and asking again")):
        after = await harness.rerun(
            symptom.repair, case.columns_for(symptom), *(() if by_answers else (_ONE_TOKEN,))
        )
        left = await asyncio.to_thread(observe, after)
        left = [s for s in left if s.difference.kind == symptom.difference.kind or not _is_slight(s)]
        same = (symptom.difference.kind, symptom.difference.name)
        gone = not any(
            s.cause == symptom.cause if alone else (s.difference.kind, s.difference.name) == same
            for s in left
        )
        converge = bool(
            gone and by_answers and after.reference and after.reference.result.text == after.result.text
        )
        said = say("Made the fix and asked again: the answers converge.") if converge else after_the_fix(gone)
        proof.by_outcome(symptom, harness.record("repair", said, explains=gone), converge)
        symptom.fix_checked, symptom.repair = gone, symptom.repair if gone else None
