"""Naming the step behind pixels that were seen to differ. Only the reference's processor runs, not its model.

On a plain picture several steps look alike, so a name must also give the candidate's pixels for a second,
generated picture.
"""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import suppress

from vlmdiff.diagnosis.case import Symptom, roots_of
from vlmdiff.diagnosis.experiments import hypotheses, requests
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diff import tiles
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Pixels
from vlmdiff.transforms.overrides import Overrides

_FAR, _NEAR = 255.0, 4.0
"""Mean differences, in levels of 255."""
_REVERSE = Overrides(messages=("reverse_images",))


async def name_them(harness: Harness, symptoms: list[Symptom]) -> bool:
    """Amends `symptoms`. False if the pixels differ in a way that no known step gives."""
    roots, pixels = [s for s in roots_of(symptoms) if s.part == "pixels"], harness.case.result.pixels
    named = [symptom for symptom in roots if symptom.difference.kind == "image_step" or symptom.imitation]
    if not (roots and pixels and harness.can("prepare")):
        return True
    others = [s.imitation for s in symptoms if s.part == "prompt" and s.imitation]
    if named:
        resized = any(
            symptom.cause == "image_size" or symptom.difference.kind == "normalisation" for symptom in roots
        )
        if resized or await _gives(
            harness, others, [symptom.imitation for symptom in named if symptom.imitation]
        ):
            return True
        unnamed = Symptom(difference("other_pixels"), named[0].details, part="pixels")
        symptoms[:] = [unnamed, *(symptom for symptom in symptoms if symptom not in named)]
        roots = [unnamed]
    if len(roots) == 1 and await _are_reversed(harness, others, roots[0]):
        roots[0].difference, roots[0].imitation = difference("other_image_order"), _REVERSE
        roots[0].details, roots[0].repair = (), None
        return True
    for symptom in (s for s in roots if s.difference.kind == "other_pixels"):
        harness.begin("Looking for the step that gives the engine's pixels")
        sizes = hypotheses.of_size(harness.request, pixels)
        families = [hypotheses.of_colour(), hypotheses.of_geometry()]
        families += [hypotheses.of_compression(), hypotheses.of_filters(), sizes]
        for hypothesis in (one for one in itertools.chain(*families) if one.change is None):
            if await _gives(harness, others, [hypothesis.imitation], exactly=True):
                symptom.difference, symptom.imitation = hypothesis.difference, hypothesis.imitation
                if hypothesis.repair:
                    symptom.repair, symptom.repair_scope = hypothesis.repair, "candidate"
                return True
        return False
    return True


async def _are_reversed(harness: Harness, base: Sequence[Overrides], symptom: Symptom) -> bool:
    """An image that was padded or cut into tiles is not recognised in them, so its place is not either."""
    several = len(list(harness.request.conversation.images())) > 1
    could_be = several and symptom.difference.kind in ("other_pixels", "other_image_order")
    return could_be and await _gives(harness, base, [_REVERSE], exactly=True)


async def _gives(
    harness: Harness, base: Sequence[Overrides], steps: Sequence[Overrides], exactly: bool = False
) -> bool:
    async def fits(request: Job, pixels: Pixels | None) -> bool:
        distances = []
        for changes in (base, (*base, *steps)):
            job = await harness.overridden(await harness.job(request=request), *changes)
            made = (await harness.prepare(job)).pixels
            if not (made and pixels):
                return False
            measured = await asyncio.to_thread(tiles.distance, made, pixels, harness.blobs)
            distances.append(measured[0] if measured else _FAR)
        return distances[1] <= min(distances[0] / (10 if exactly else 4), _NEAR)

    case = harness.case
    with suppress(EngineError):  # the processor refuses the step
        if not await fits(harness.request, case.result.pixels):
            return False
        if not case.can_ask:
            return True
        with harness.attempt("imitate", "Testing the step on a second picture"):
            request = await asyncio.to_thread(requests.second, harness.request, 11)
            answer = await harness.ask(case.candidate, Overrides(decoding={"max_tokens": 1}), request=request)
            holds = await fits(request, answer.pixels)
            outcome = (
                "it gives the engine's pixels there too" if holds else "it does not give the engine's pixels"
            )
            harness.record(
                "imitate", f"Tried the step on a second, generated picture: {outcome}.", explains=holds
            )
            return holds
        return True
    return False
