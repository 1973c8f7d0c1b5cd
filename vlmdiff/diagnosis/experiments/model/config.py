"""Proving a key of the model's config, by setting it on the reference."""

from dataclasses import replace

from vlmdiff.diagnosis import proof
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.evidence.loaded import place_of
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import Sentence, say

_MOST_KEYS = 8


async def prove(trials: Trials, before: Trial, keys: list[Difference]) -> Symptom | None:
    """All the keys are set, and then each is left out. Those that the drift returns without are the cause."""
    harness = trials.harness

    async def with_keys(chosen: list[Difference]) -> Replay | None:
        job = replace(before.inputs.job, config={one.name: one.candidate for one in chosen})
        try:
            return await harness.replay(job, before.answer, trials.length)
        except EngineError as error:
            harness.record(
                "imitate",
                say("Set its {keys} on the reference: this failed.", keys=_named(chosen)),
                error=error,
            )
            return None

    harness.begin(say("Setting its config on the reference"))
    whole = await with_keys(keys)
    if (
        whole is None and 1 < len(keys) <= _MOST_KEYS
    ):  # one key that the reference cannot take must not hide another
        keys = [one for one in keys if await with_keys([one])]
        whole = await with_keys(keys) if keys else None
    if whole is None:
        return None
    if not whole.accounts_for(before.replay):
        harness.record(
            "imitate",
            say("Set its {keys} on the reference: drift stays.", keys=_named(keys)),
            before.replay,
            whole,
        )
        return None
    for one in list(keys) if len(keys) <= _MOST_KEYS else ():
        rest = [other for other in keys if other is not one]
        without = await with_keys(rest) if rest else None
        if without and without.accounts_for(before.replay) and not whole.accounts_for(without):
            keys, whole = rest, without
    index = harness.record(
        "imitate",
        say("Set its {keys} on the reference.", keys=_named(keys)),
        before.replay,
        whole,
        explains=True,
    )
    own, theirs = ({one.name: getattr(one, side) for one in keys} for side in ("reference", "candidate"))
    symptom = Symptom(
        difference("config_keys", "", None, own, theirs), where=place_of(own), experiments=(index,)
    )
    proof.by_drift(symptom, whole, before.replay)
    return symptom


def _named(keys: list[Difference]) -> str | Sentence:
    few = len(keys) <= 3
    return ", ".join(one.name for one in keys) if few else say("{count} config values", count=len(keys))
