"""Experiments on differences that were observed: does each account for the answer?"""

from dataclasses import replace

from vlmdiff.diagnosis.case import ColumnEvidence, Observation
from vlmdiff.diagnosis.causes import detokenization, sampling
from vlmdiff.diagnosis.differences import sampler
from vlmdiff.diagnosis.experiments.experimenter import Experimenter
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides


async def transplant(
    experimenter: Experimenter, observations: list[Observation]
) -> tuple[Job, Replay] | None:
    """Give the reference the engine's own inputs. Returns that job and its replay, and amends `observations`."""
    case, result = experimenter.case, experimenter.case.candidate.result
    parts = {observation.part for observation in observations if observation.part}
    if not (parts and case.replay and experimenter.can("transplant")):
        return None
    plain, who = await experimenter.job(), f"Gave {experimenter.reference.who} the"
    experimenter.begin("Replaying the answer on the engine's own inputs")
    job = experimenter.with_inputs_of(plain, result, pixels="pixels" in parts)
    shown = [
        name
        for name, given in (("prompt", job.prompt or job.prompt_token_ids), ("pixels", job.pixels))
        if given
    ]
    description = f"{who} {' and '.join(shown)} that {case.candidate.who} used."
    try:
        after = await experimenter.replay(job, result, like=case.replay)
    except EngineError as error:  # such as IDs for an image of another size, whose pixels are hidden
        experimenter.record("imitate", description, error=error)
        return None
    explains = after.accounts_for(case.replay)
    index, needless = (
        experimenter.record("imitate", description, case.replay, after, explains=explains),
        set(),
    )
    roots = {observation.part for observation in observations if observation.part and not observation.follows}
    if (
        explains
        and len(roots) == 2
        and all(observation.finding.cause != "image_size" for observation in observations)
    ):
        for part, other in (("prompt", "pixels"), ("pixels", "prompt")):
            experimenter.begin(f"Replaying the answer on the engine's {part} alone")
            alone = experimenter.with_inputs_of(plain, result, ids=part == "prompt", pixels=part == "pixels")
            replay = await experimenter.replay(alone, result, like=case.replay)
            enough = replay.accounts_for(case.replay)
            experimenter.record(
                "imitate",
                f"{who} {part} that {case.candidate.who} used, alone.",
                case.replay,
                replay,
                explains=enough,
            )
            needless |= {other} if enough else set()
    for at, observation in enumerate(observations):
        if observation.part:
            observations[at] = observation.tested(
                index, explains and (observation.part not in needless or len(needless) == 2)
            )
    return job, after


async def by_answers(experimenter: Experimenter, observation: Observation) -> Observation:
    """Repair the engine and see the answers converge, or have the reference imitate it."""
    case, finding = experimenter.case, observation.finding
    candidate, reference = case.candidate, case.reference
    differ = reference is not None and reference.result.text != candidate.result.text
    if finding.cause == "detokenization" and reference and differ:
        text = detokenization.decoded(case, candidate, candidate.decoding.skip_special_tokens)
        if text is not None and text.strip() == reference.result.text.strip():
            return observation.tested(
                experimenter.record("repair", "Decoded the engine's IDs here.", explains=True, text=text),
                True,
            )
    if finding.repair and candidate.configured and not candidate.pasted and (observation.cured or differ):
        experimenter.begin(f"Repairing the request ({finding.cause})")
        after = await _after(experimenter, candidate, finding.repair, finding.repair_columns)
        if observation.cured:
            works = observation.cured(after)
        else:
            works = (
                after.text
                == (
                    await _after(experimenter, experimenter.reference, finding.repair, finding.repair_columns)
                ).text
            )
        how = "the symptom is gone" if observation.cured else "the answers converge"
        description = f"Made the fix and asked again: {how if works else 'a difference remains'}."
        observation = observation.tested(
            experimenter.record("repair", description, explains=works, text=after.text), works
        )
    if (
        observation.finding.status != "proven"
        and observation.imitation
        and reference
        and reference.configured
        and differ
    ):
        experimenter.begin(f"Having the reference imitate the engine ({finding.cause})")
        text = (await experimenter.ask(reference, observation.imitation)).text
        works = text == candidate.result.text and candidate.decoding.greedy
        description = (
            f"Had {reference.who} do the same: it gives {'the same' if works else 'another'} answer."
        )
        observation = observation.tested(
            experimenter.record("imitate", description, explains=works, text=text), works
        )
    if (
        observation.finding.status != "proven"
        and finding.cause == "decoding"
        and case.once(sampler.unexplained)
    ):
        return await _samples(experimenter, observation)
    return observation


async def _after(
    experimenter: Experimenter, candidate: ColumnEvidence, repair: Overrides, columns: tuple[str, ...]
) -> Result:
    return await experimenter.ask(candidate, repair) if candidate.name in columns else candidate.result


async def _samples(experimenter: Experimenter, observation: Observation) -> Observation:
    """An engine that passes over its likeliest token, and not the same way twice, is sampling."""
    candidate = experimenter.case.candidate
    experimenter.begin("Asking again with another seed")
    again = await experimenter.ask(
        candidate, Overrides(decoding={"seed": (candidate.decoding.seed + 1) % 2**31})
    )
    pairs = zip(candidate.result.logprobs or (), again.logprobs or (), strict=False)
    split = next(((one, other) for one, other in pairs if one.id != other.id), None)
    drawn = split is not None and abs(split[0].logprob - split[1].logprob) > 0.3  # more than a near-tie
    description = f"Asked again with another seed: it {'chose otherwise' if drawn else 'chose the same way'}."
    index = experimenter.record("control", description, explains=drawn, text=again.text)
    if drawn:
        summary = f"{candidate.who} samples, although greedy decoding was asked for."
        observation = replace(observation, imitation=None).amended(
            cause="sampling", summary=summary, fix=candidate.fix("sampling", sampling.ADVICE)
        )
    return observation.tested(index, drawn)
