"""The search in image loading, resizing and pixel values, for drift that needs an image to show."""

import asyncio
from functools import partial

from vlmdiff.diagnosis.experiments import hypotheses, requests
from vlmdiff.diagnosis.experiments.hidden_inputs import prompt, repairs
from vlmdiff.diagnosis.experiments.hidden_inputs.panel import Found, Outcome, Panel
from vlmdiff.diagnosis.experiments.hidden_inputs.repairs import Repair
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import disagreement
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.job import Job
from vlmdiff.transforms.overrides import Overrides

_MOVED, _CLEARLY_ABOVE = 4, 6
"""In floors."""
_LONGEST_MARKERS = 24
_OTHER_SIZES = ((448, 448), (896, 112))


async def cause(panel: Panel, before: Trial, text: Trial | None) -> Outcome:
    with_images = "images_only_unseen" if panel.pixels_hidden else "images_only"
    scope = with_images if text and text.clean else "unknown"
    if not panel.pixels_hidden:
        return await panel.stale(before) or await panel.the_model(before, scope)
    miscounted = before.excess != panel.search.usage_offset
    if outcome := await _loading(panel, before):
        return outcome
    if miscounted and await _counts_more_at_every_size(panel, before, text):
        return await _around_the_images(panel, before)
    if outcome := (
        await _resizing(panel, before, miscounted)
        or await panel.guess(before, hypotheses.of_steps("bgr"), count=False)
        or await panel.stale(before)
    ):
        return outcome
    if before.replay.only_outliers:
        return await panel.the_model(before, scope)
    if found := await _order(panel, before):
        return found
    if miscounted:
        return [panel.suspect(one) for one in _counts(before)]
    return await _pixel_values(panel, before, scope)


async def _order(panel: Panel, before: Trial) -> Found | None:
    images = list(before.request.conversation.images())
    if len({image.sha256 for image in images}) < 2:
        return None
    alike = await panel.control("with one image in every place", _one_image, before)
    return None if alike and alike.faulty else await panel.guess(before, hypotheses.of_order(len(images)))


def _one_image(request: Job) -> Job:
    images = list(request.conversation.images())
    return requests.with_images(request, images[:1] * len(images))


def _counts(before: Trial) -> tuple[Difference, Difference]:
    counts = len(before.inputs.ids), len(before.inputs.ids) + before.excess
    return difference("image_tokens", "counted", None, *counts), difference(
        "prompt_length", "", None, *counts
    )


async def _counts_more_at_every_size(panel: Panel, before: Trial, text: Trial | None) -> bool:
    """What a template puts around an image is short, and the same for every size of image."""
    images, harness = sum(1 for _ in before.request.conversation.images()), panel.harness
    if (
        not panel.case.can_ask
        or abs(before.excess - (text.excess if text else 0)) > _LONGEST_MARKERS * images
    ):
        return False
    for width, height in _OTHER_SIZES:
        counted = None
        with harness.attempt("control", "Asking again, with another size of image"):
            request = await asyncio.to_thread(requests.of_size, before.request, (width, height))
            counted = await panel.trials.excess(request, before.steps, await panel.trials.ask(request))
            sent = f"Asked again, with an image of {width}×{height}: it counts {counted:+,} prompt tokens."
            panel.controls += (harness.record("control", sent),)
        if counted != before.excess:
            return False
    return True


async def _around_the_images(panel: Panel, before: Trial) -> Outcome:
    """A second fault, in the pixels, would keep every guess from the floor. A white picture hides it."""
    flat = await panel.control("with a plain white picture", requests.flat, before)
    found = flat and not flat.clean and panel.prompt_hidden and await prompt.cause(panel, flat, None)
    return found or [panel.suspect(one) for one in reversed(_counts(before))]


async def _bypass(panel: Panel, repair: Repair | None, before: Trial) -> Trial | None:
    """The trial after a repair that leaves the reference's pixels alone, if it moves the candidate."""
    made = {one.removal.name for one in panel.found if isinstance(one.removal, Repair)}
    after = await panel.repaired(repair, before) if repair and repair.name not in made else None
    if after is None or before.replay.floor is None:
        return None
    moved = disagreement(before.answer, after.answer) > _MOVED * before.replay.floor
    moved |= after.excess != before.excess
    return after if after.accounts_for(before) or (moved and not after.clean) else None


async def _loading(panel: Panel, before: Trial) -> Outcome | None:
    if not panel.harness.can("prepare"):
        return None
    repair = await repairs.lossless(panel.trials, before.request) if panel.case.can_ask else None
    asked = len(panel.controls)
    after = await _bypass(panel, repair, before)
    if not after and len(panel.controls) > asked:  # the control ran, and the file's format is not the cause
        return None
    if found := await panel.guess(before, hypotheses.of_loading(before.request)):
        return found
    if not (after and repair):
        return None
    formats = dict.fromkeys(image.mime[6:].upper() for image in before.request.conversation.images())
    return await panel.by_new_image(before, difference("file_decoding", " or ".join(formats)), repair)


async def _resizing(panel: Panel, before: Trial, miscounted: bool) -> Outcome | None:
    if not panel.harness.can("prepare"):
        return None
    options = list(hypotheses.of_options(before.request))
    if options and (found := await panel.guess(before, options)):
        return found
    sizes = list(hypotheses.of_size(before.request, before.inputs.pixels))
    if miscounted and (
        found := Found.of(await panel.search.area(before))
        or await panel.guess(before, sizes, hypotheses.of_other_shapes())
    ):
        return found
    repair = await repairs.native(panel.trials, before.request) if panel.case.can_ask else None
    after = await _bypass(panel, repair, before)
    if not (after and after.accounts_for(before)):
        repair = await _other_size(panel, before) if miscounted else None
    elif not miscounted and (found := await panel.guess(before, hypotheses.of_filters(), sizes)):
        return found
    if repair is None:
        return None
    kind = "size_step" if miscounted else "resizing"
    return await panel.by_new_image(before, difference(kind), repair)


async def _other_size(panel: Panel, before: Trial) -> Repair | None:
    """A size at which the two count the same tokens, and then agree."""
    trials = panel.trials
    longest = max(max(image.width, image.height) for image in before.request.conversation.images())
    sides = [side for side in (longest // 2, longest // 4, longest // 8) if side >= 16]
    changes = {f"with the image at {side:,} pixels": f"max_side:{side}" for side in sides}
    changes |= {f"with the image as a square of {s:,} pixels": f"square:{s}" for s in (longest, 2 * longest)}
    for name, step in changes.items() if panel.case.can_ask else ():
        repair = repairs.by_overrides(trials, name, Overrides(images=(step,)))
        with panel.harness.attempt("repair", f"Asking again, {repair.name}"):
            request = await repair.apply(before.request)
            if (
                await trials.excess(request, before.steps, await trials.ask(request))
                == panel.search.usage_offset
            ):
                after = await panel.repaired(repair, before)
                if after and after.accounts_for(before):
                    return repair
    return None


async def _pixel_values(panel: Panel, before: Trial, scope: str) -> Outcome:
    """A two-level picture hides changes of colour, and a flat one hides changes of geometry as well."""
    two_level = await panel.control("with a black-and-white picture", requests.two_level, before)
    not_colour = bool(two_level and two_level.faulty)
    flat = await panel.control("with a plain white picture", requests.flat, before) if not_colour else None
    not_geometry = bool(flat and flat.faulty)
    families = [] if not_colour else [hypotheses.of_colour()]
    if not (two_level and two_level.clean):
        families += [] if flat and flat.clean else [hypotheses.of_values(before.inputs.pixels)]
        families += [hypotheses.of_padding() if not_geometry else hypotheses.of_geometry()]
    if not not_geometry:
        sizes = hypotheses.of_size(before.request, before.inputs.pixels)
        families += [hypotheses.of_compression(), hypotheses.of_filters(), sizes]
    if found := await panel.guess(before, *families, count=False):
        return found
    if await _is_in_the_levels(panel, before, two_level):
        return [panel.suspect(difference("pixel_values")), *await panel.the_model(before, scope)]
    if await _agrees_unresized(panel, before):
        return [panel.suspect(difference("resizing"))]
    return await panel.the_model(before, scope, difference("hidden_pixels"))


async def _agrees_unresized(panel: Panel, before: Trial) -> bool:
    """For an image that cannot be sent at the model's size, because the processor would resize that too.

    Another size gives the model other pixels, so this points to the resize and does not prove it.
    """
    with panel.harness.attempt("control", "Looking for a size that needs no resizing"):
        if request := await repairs.at_a_size_nearby(panel.trials, before.request):
            name = "with the image at a nearby size that needs no resizing"
            after = await panel.control(name, lambda _: request, before)
            return bool(after and after.clean and after.accounts_for(before) and before.faulty)
    return False


async def _is_in_the_levels(panel: Panel, before: Trial, two_level: Trial | None) -> bool:
    """One control can be at the floor by luck, so a small drift has to vanish on a second picture too."""
    if not (two_level and two_level.accounts_for(before) and before.faulty):
        return False
    if before.replay.floors > _CLEARLY_ABOVE:
        return True
    again = await panel.control(
        "with another black-and-white picture", partial(requests.two_level, seed=2), before
    )
    return bool(again and again.accounts_for(before))
