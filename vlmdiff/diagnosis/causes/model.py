"""Equal inputs, other numbers: the weights or the kernels differ."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import image_loading, prompts
from vlmdiff.schema.findings import Status
from vlmdiff.schema.trace import LOWEST_LOGPROB, SAYS_IT_RUNS

ADVICE = "Check the model's revision, dtype, quantisation and adapters."


def inputs_agree(case: Case) -> bool:
    """Only what both engines showed counts."""
    return case.once(prompts.difference).ids == [] and (
        not case.has_images or case.once(image_loading.pixels_differ) is False
    )


def observe(case: Case) -> Iterator[Symptom]:
    candidate, replay, fix = case.candidate, case.replay, case.candidate.fix("model", ADVICE)
    steps = candidate.result.logprobs or ()
    other = candidate.result.engine and candidate.result.engine.libraries.get(SAYS_IT_RUNS)
    if other and (replay.level == "fault" if replay else _answers_differ(case)) and not inputs_agree(case):
        summary = f"{case.who} says that it runs {other}, which is not the configured model's name."
        yield Symptom(case.finding("model", summary, fix, status="suspected"), decisive=False)
    if any(step.top and step.top[0][1] <= LOWEST_LOGPROB for step in steps):
        summary = f"{case.who}'s logprobs are not numbers, as after an overflow in float16."
        yield Symptom(case.finding("model", summary, f"Use bfloat16 or float32. {fix}"))
    elif not candidate.logprobs_are_raw:
        return
    elif replay and replay.level == "fault" and replay.by_logprobs and inputs_agree(case) and case.reference:
        summary = f"{case.who} computes other logprobs than {case.reference.who} from the same inputs."
        # A cache can hand the model other features than the pixels that we saw.
        status: Status = "suspected" if case.has_images else "observed"
        yield Symptom(case.finding("model", summary, fix, *differences(case), status=status))


def _answers_differ(case: Case) -> bool:
    return case.reference is not None and case.reference.result.text != case.result.text


def differences(case: Case) -> list[str]:
    reference, candidate = case.reference and case.reference.result.engine, case.result.engine
    if not (reference and candidate):
        return []
    pairs = (
        (name, getattr(candidate, name), getattr(reference, name)) for name in ("model", "revision", "dtype")
    )
    named = (
        [f"{SAYS_IT_RUNS.capitalize()} {other}."] if (other := candidate.libraries.get(SAYS_IT_RUNS)) else []
    )
    return named + [
        f"The {name} is {one}, against {other}."
        for name, one, other in pairs
        if one and other and one != other
    ]
