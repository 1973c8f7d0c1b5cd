"""Experiments on differences that were observed: does each account for the answer?"""

from dataclasses import replace

from vlmdiff.diagnosis.case import ColumnEvidence, Symptom
from vlmdiff.diagnosis.causes import detokenization, sampling
from vlmdiff.diagnosis.differences import sampler
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides


async def transplant(harness: Harness, symptoms: list[Symptom]) -> tuple[Job, Replay] | None:
    """Replay on the engine's own inputs. Returns that job and its replay, and amends `symptoms`."""
    case, result = harness.case, harness.case.result
    parts = {s.part for s in symptoms if s.part}
    if not (parts and case.replay and harness.can("transplant")):
        return None
    plain, who = await harness.job(), f"Gave {harness.reference.who} the"
    harness.begin("Replaying the answer on the engine's own inputs")
    job = harness.with_inputs_of(plain, result, pixels="pixels" in parts)
    shown = [
        name
        for name, given in (("prompt", job.prompt or job.prompt_token_ids), ("pixels", job.pixels))
        if given
    ]
    description = f"{who} {' and '.join(shown)} that {case.who} used."
    try:
        after = await harness.replay(job, result, like=case.replay)
    except EngineError as error:  # such as IDs for an image of another size, whose pixels are hidden
        harness.record("imitate", description, error=error)
        return None
    explains = after.accounts_for(case.replay)
    index, needless = (
        harness.record("imitate", description, case.replay, after, explains=explains),
        set(),
    )
    roots = {s.part for s in symptoms if s.part and not s.follows}
    if explains and len(roots) == 2 and all(s.finding.cause != "image_size" for s in symptoms):
        for part, other in (("prompt", "pixels"), ("pixels", "prompt")):
            harness.begin(f"Replaying the answer on the engine's {part} alone")
            alone = harness.with_inputs_of(plain, result, ids=part == "prompt", pixels=part == "pixels")
            replay = await harness.replay(alone, result, like=case.replay)
            enough = replay.accounts_for(case.replay)
            harness.record(
                "imitate",
                f"{who} {part} that {case.who} used, alone.",
                case.replay,
                replay,
                explains=enough,
            )
            needless |= {other} if enough else set()
    for at, symptom in enumerate(symptoms):
        if symptom.part:
            symptoms[at] = symptom.tested(
                index, explains and (symptom.part not in needless or len(needless) == 2)
            )
    return job, after


async def by_answers(harness: Harness, symptom: Symptom) -> Symptom:
    """Repair the engine and see the answers converge, or have the reference imitate it."""
    case, finding = harness.case, symptom.finding
    candidate, reference = case.candidate, case.reference
    differ = reference is not None and reference.result.text != candidate.result.text
    if finding.cause == "detokenization" and reference and differ:
        text = detokenization.decoded(case, candidate, candidate.decoding.skip_special_tokens)
        if text is not None and text.strip() == reference.result.text.strip():
            return symptom.tested(
                harness.record("repair", "Decoded the engine's IDs here.", explains=True, text=text),
                True,
            )
    if finding.repair and candidate.configured and not candidate.pasted and (symptom.cured or differ):
        harness.begin(f"Repairing the request ({finding.cause})")
        after = await _after(harness, candidate, finding.repair, finding.repair_columns)
        if symptom.cured:
            works = symptom.cured(after)
        else:
            works = (
                after.text
                == (await _after(harness, harness.reference, finding.repair, finding.repair_columns)).text
            )
        how = "the symptom is gone" if symptom.cured else "the answers converge"
        description = f"Made the fix and asked again: {how if works else 'a difference remains'}."
        symptom = symptom.tested(
            harness.record("repair", description, explains=works, text=after.text), works
        )
    if (
        symptom.finding.status != "proven"
        and symptom.imitation
        and reference
        and reference.configured
        and differ
    ):
        harness.begin(f"Having the reference imitate the engine ({finding.cause})")
        text = (await harness.ask(reference, symptom.imitation)).text
        works = text == candidate.result.text and candidate.decoding.greedy
        description = (
            f"Had {reference.who} do the same: it gives {'the same' if works else 'another'} answer."
        )
        symptom = symptom.tested(harness.record("imitate", description, explains=works, text=text), works)
    if symptom.finding.status != "proven" and finding.cause == "decoding" and case.once(sampler.unexplained):
        return await _samples(harness, symptom)
    return symptom


async def _after(
    harness: Harness, candidate: ColumnEvidence, repair: Overrides, columns: tuple[str, ...]
) -> Result:
    return await harness.ask(candidate, repair) if candidate.name in columns else candidate.result


async def _samples(harness: Harness, symptom: Symptom) -> Symptom:
    """An engine that passes over its likeliest token, and not the same way twice, is sampling."""
    candidate = harness.case.candidate
    harness.begin("Asking again with another seed")
    again = await harness.ask(candidate, Overrides(decoding={"seed": (candidate.decoding.seed + 1) % 2**31}))
    pairs = zip(candidate.result.logprobs or (), again.logprobs or (), strict=False)
    split = next(((one, other) for one, other in pairs if one.id != other.id), None)
    drawn = split is not None and abs(split[0].logprob - split[1].logprob) > 0.3  # more than a near-tie
    description = f"Asked again with another seed: it {'chose otherwise' if drawn else 'chose the same way'}."
    index = harness.record("control", description, explains=drawn, text=again.text)
    if drawn:
        summary = f"{candidate.who} samples, although greedy decoding was asked for."
        symptom = replace(symptom, imitation=None).amended(
            cause="sampling", summary=summary, fix=candidate.fix("sampling", sampling.ADVICE)
        )
    return symptom.tested(index, drawn)
