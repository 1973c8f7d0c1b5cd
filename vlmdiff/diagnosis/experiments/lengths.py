"""Whether something was left out of the prompt because the prompt was long. A shorter request tells."""

from collections.abc import Sequence

from vlmdiff.diagnosis import proof, requests
from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.experiments.trials import Trials, excess
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_LEFT_OUT = ("dropped_system", "dropped_messages", "dropped_images")


async def examine(trials: Trials, symptoms: Sequence[Symptom]) -> None:
    for symptom in roots_of(symptoms):
        with trials.harness.attempt("control", say("Asking again, with a shorter prompt")):
            if symptom.difference.kind in _LEFT_OUT:
                await _is_it_the_length(trials, symptom)
            elif symptom.cause == "truncation" and symptom.status != "proven":
                await _prove_by_shortening(trials, symptom)


def _one_letter_texts(request: Job) -> Job:
    return requests.with_texts(request, lambda _: "A")


async def _is_it_the_length(trials: Trials, symptom: Symptom) -> None:
    """Every message and image stays, so a template that drops one would drop it here too."""

    async def counted(request: Job) -> int:
        return excess(await trials.ask(request), await trials.inputs(request, ()))

    if await counted(trials.request) >= 0:
        return
    whole = await counted(_one_letter_texts(trials.request)) == 0
    description = say(
        "Asked again, with one letter for each text: nothing is left out."
        if whole
        else "Asked again, with one letter for each text: it is still left out.",
    )
    symptom.experiments += (trials.harness.record("control", description, explains=whole),)
    if whole:
        symptom.difference = difference("dropped_to_fit", symptom.difference.kind)


async def _prove_by_shortening(trials: Trials, symptom: Symptom) -> None:
    """For a cut that the reference cannot imitate, such as one through an image."""
    before, short = trials.case.replay, _one_letter_texts(trials.request)
    if not (before and before.by_logprobs and before.level == "fault"):
        return
    for request in (short, short.with_overrides(Overrides(system=False, messages=("last_turn_only",)))):
        if await trials.excess(request, (), await trials.ask(request)) == 0:
            after = (await trials.run(request, ())).replay
            cured = proof.by_drift(symptom, after, before, same_answer=False)
            description = say(
                "Asked again, with a prompt short enough to be kept whole: drift is at the floor."
                if cured
                else "Asked again, with a prompt short enough to be kept whole: drift stays.",
            )
            symptom.experiments += (
                trials.harness.record("repair", description, before, after, explains=cured),
            )
            return
