"""`vlmdiff doctor --calibrate`: whether the thresholds for noise hold on the user's model and machine."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from vlmdiff.batches.cases import LoadedCase, ReadingOptions
from vlmdiff.batches.probes import probes
from vlmdiff.diagnosis.replay import drift, readings
from vlmdiff.diagnosis.replay.backend_reference import BackendReference, Scoring
from vlmdiff.diagnosis.replay.readings import Outcome, Reading, Summary
from vlmdiff.errors import EngineError
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.schema.trace import Trace

_PROBES = ("plain image", "multi-turn", "interleaved", "no image")
_CANNOT = (
    "It needs a transformers backend with weights as the reference, and a model that transformers runs "
    "without code of its own."
)


@dataclass(frozen=True)
class InDtype:
    dtype: Precision
    variations: list[Summary]
    not_run: dict[str, str]
    """Why, for each variation that failed on some answer."""


@dataclass(frozen=True)
class Calibration:
    thresholds: Outcome
    conclusion: str
    dtypes: tuple[InDtype, ...] = ()


async def calibrated(pool: BackendPool, tell: Callable[[str], None]) -> Calibration:
    reference = pool.get(pool.reference_among(pool.columns()))
    try:
        async with reference.slot(Priority.BATCH):  # an engine that takes turns may not be running
            if not readings.variations_of(reference.backend.capabilities.variations):
                raise EngineError(_CANNOT)
        answers = {label: await _answer(reference, job) for label, job in _jobs(pool, reference).items()}
    except EngineError as error:
        return Calibration("unknown", f"Nothing was measured. {error}")
    everything, dtypes = list[Reading](), []
    for dtype in _dtypes(pool, reference):
        found, not_run = list[Reading](), dict[str, str]()
        for label, (job, tokens) in answers.items():
            tell(f"{reference.name}: calibrating in {dtype}, on the probe {label!r}")
            asked = BackendReference(job, reference.backend.capabilities, partial(_call, reference))
            try:
                async for one in readings.taken(asked, tokens, dtype):
                    if isinstance(one, Reading):
                        found.append(one)
                    else:
                        not_run[one.variation] = one.reason
            except EngineError as error:
                return Calibration("unknown", f"The floor in {dtype} could not be measured. {error}")
        everything += found
        dtypes.append(InDtype(dtype, readings.summaries(found), not_run))
    outcome = readings.outcome(everything, (name for one in dtypes for name in one.not_run))
    return Calibration(outcome, _conclusion(outcome, everything, reference), tuple(dtypes))


def _jobs(pool: BackendPool, reference: ConfiguredBackend) -> dict[str, Job]:
    return {
        one.case.label: Job(one.case.conversation, one.case.decoding, one.blobs).with_overrides(
            reference.config.overrides
        )
        for one in probes(ReadingOptions(), pool.config.limits).entries
        if isinstance(one, LoadedCase) and one.case.label in _PROBES
    }


async def _answer(reference: ConfiguredBackend, job: Job) -> tuple[Job, list[int]]:
    """Its tokens end at an image token, after which a replay would look for an image."""
    generation = Generation(reference.name, reference)
    await generation.produce(job, Priority.BATCH)
    result, tokens = generation.result(), []
    for token in result.token_ids or ():
        tokens.append(token)
        if token in (*result.image_token_ids, *result.video_token_ids):
            break
    if result.status != "ok" or not tokens:
        raise EngineError(result.error or f"{reference.name} gave no answer.")
    return job, tokens


def _dtypes(pool: BackendPool, reference: ConfiguredBackend) -> list[Precision]:
    """Those in which the configured backends' floors are measured. In float32 there is no floor to check."""
    own = Trace(engine=reference.backend.status().info)
    used = {drift.coarser(own, Trace(engine=one.backend.status().info)) for one in pool.backends.values()}
    return sorted(used - {"float32"}) or ["bfloat16"]


async def _call(reference: ConfiguredBackend, work: Scoring) -> list[Scored]:
    async with reference.slot(Priority.BATCH):
        try:
            async with asyncio.timeout(reference.config.timeout):
                return await work(reference)
        except TimeoutError:
            raise EngineError(f"It took more than {reference.config.timeout:g} s.") from None


def _conclusion(outcome: Outcome, found: list[Reading], reference: ConfiguredBackend) -> str:
    if outcome == "unknown":
        return "Some variations did not run, so it is not known whether the thresholds hold."
    info, levels = reference.backend.status().info, [one.level for one in found]
    most = max(one.floors for one in found)
    counted = (
        f"Of {len(found)} harmless answers, {levels.count('fault')} would be a mismatch and "
        f"{levels.count('unsure')} inconclusive. The furthest is at {most:.2f} floors."
    )
    if outcome == "hold":
        return f"The thresholds hold for {info.model} on {info.device}. {counted}"
    return (
        f"The thresholds do not hold for {info.model} on {info.device}. {counted} With this model, do not "
        "trust a mismatch of about that size unless a finding is proven or an input differs."
    )
