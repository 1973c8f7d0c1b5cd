"""Naming the step behind pixels that were seen to differ. Only the reference's processor runs, not its model.

On a plain picture several steps look alike, so a name must also give the candidate's pixels for a second,
generated picture.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.faults import pixels as pixel_faults
from vlmdiff.diagnosis.faults import resize
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diff import tiles
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_UNLIKE = 255.0
"""The distance, in levels, of pixels that cannot be compared."""
_REVERSED = Fault(difference("other_image_order"), Overrides(messages=("reverse_images",)))


async def name_them(harness: Harness, symptoms: list[Symptom]) -> bool:
    """Amends `symptoms`. False if the pixels differ in a way that no known step gives."""
    roots, pixels = [s for s in roots_of(symptoms) if s.part == "pixels"], harness.case.result.pixels
    named = [symptom for symptom in roots if symptom.difference.kind == "image_step" or symptom.imitation]
    if not (roots and pixels and harness.can("prepare")):
        return True
    if harness.golden:  # it cannot take a step, so what the tiles showed stands
        return bool(named)
    others = [s.imitation for s in symptoms if s.part == "prompt" and s.imitation]
    if named:
        resized = any(
            symptom.cause == "image_size" or symptom.difference.kind == "normalisation" for symptom in roots
        )
        if resized or await _gives(
            harness, others, [Fault(one.difference, one.imitation) for one in named if one.imitation]
        ):
            return True
        unnamed = Symptom(difference("other_pixels"), named[0].details, part="pixels")
        symptoms[:] = [unnamed, *(symptom for symptom in symptoms if symptom not in named)]
        roots = [unnamed]
    if len(roots) == 1 and await _are_reversed(harness, others, roots[0]):
        roots[0].difference, roots[0].imitation = _REVERSED.difference, _REVERSED.imitation
        roots[0].details, roots[0].repair = (), None
        return True
    for symptom in (s for s in roots if s.difference.kind == "other_pixels"):
        harness.begin(say("Looking for the step that gives the engine's pixels"))
        for fault in (*pixel_faults.ALL, *resize.FILTERS, *resize.of_size(harness.request, pixels)):
            if await _gives(harness, others, [fault], exactly=True):
                symptom.difference = fault.difference
                symptom.imitation = None if fault.change else fault.imitation
                if fault.repair:
                    symptom.repair, symptom.repair_scope = fault.repair, "candidate"
                return True
        return False
    return True


async def _are_reversed(harness: Harness, base: Sequence[Overrides], symptom: Symptom) -> bool:
    """An image that was padded or cut into tiles is not recognised in them, so its place is not either."""
    several = len(list(harness.request.conversation.images())) > 1
    could_be = several and symptom.difference.kind in ("other_pixels", "other_image_order")
    return could_be and await _gives(harness, base, [_REVERSED], exactly=True)


async def _gives(
    harness: Harness, base: Sequence[Overrides], faults: Sequence[Fault], exactly: bool = False
) -> bool:
    async def fits(request: Job, pixels: Pixels | None) -> bool:
        distances = []
        for imitated in ((), faults):
            job = await harness.overridden(await harness.job(request=request), *base)
            for fault in imitated:
                job = await asyncio.to_thread(fault.applied, job)
            made = (await harness.prepare(job)).pixels
            if not (made and pixels):
                return False
            measured = await asyncio.to_thread(tiles.distance, made, pixels, harness.blobs)
            distances.append(measured[0] if measured else _UNLIKE)
        closer = thresholds.PIXELS_THE_SAME if exactly else thresholds.PIXELS_CLOSER
        return distances[1] <= min(distances[0] / closer, thresholds.RECOGNISED)

    case = harness.case
    with suppress(EngineError):  # the processor refuses the step
        if not await fits(harness.request, case.result.pixels):
            return False
        if not case.can_ask:
            return True
        with harness.attempt("imitate", say("Testing the step on a second picture")):
            request = await asyncio.to_thread(requests.second, harness.request, 11)
            answer = await harness.ask(case.candidate, Overrides(decoding={"max_tokens": 1}), request=request)
            holds = await fits(request, answer.pixels)
            said = say(
                "Tried the step on a second, generated picture: it gives the engine's pixels there too."
                if holds
                else "Tried the step on a second, generated picture: it does not give the engine's pixels.",
            )
            harness.record("imitate", said, explains=holds)
            return holds
        return True
    return False
