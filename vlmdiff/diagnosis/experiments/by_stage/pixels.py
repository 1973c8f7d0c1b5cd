"""The search in the values of pixels that an engine hides, when it counts the right number of tokens."""

from collections.abc import Iterable
from typing import get_args

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.experiments import controls, repairs, sizes
from vlmdiff.diagnosis.experiments.by_stage import habits, images
from vlmdiff.diagnosis.experiments.controls import Control, Family
from vlmdiff.diagnosis.experiments.descent import Choice, descend, singly
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.faults import pixels, resize
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.sentences import say


def families(before: Trial) -> dict[Family, Iterable[Fault]]:
    return {
        "colours": pixels.COLOURS,
        "values": pixels.of_values(before.inputs.pixels),
        "geometry": pixels.GEOMETRY,
        "padding": pixels.PADDING,
        "compression": pixels.COMPRESSION,
        "filters": resize.FILTERS,
        "sizes": resize.of_size(before.request, before.inputs.pixels),
    }


async def channels(search: Search) -> Outcome | None:
    """The commonest fault in the pixels costs less to try than a control does."""
    return await search.guess([pixels.BGR], counted=False)


async def values(search: Search) -> Outcome:
    before = search.before
    two_levels = await search.send(controls.TWO_LEVELS)
    white = await search.send(controls.WHITE) if two_levels and two_levels.faulty else None
    left: list[Family] = [
        family
        for family in get_args(Family)
        if not (controls.TWO_LEVELS.clears(family, two_levels) or controls.WHITE.clears(family, white))
    ]
    # A blurred picture tells a resize from other faults with no list of either, so it says where to start.
    blurred = "colours" not in left and not (white and white.faulty) and await _agrees_when_blurred(search)
    resizes = await _resizing(search) if blurred and habits.can_try_pixels(search) else []
    if found := await descend(search.trials, before, resizes):
        return Outcome(found)
    if outcome := await search.guess(*(families(before)[family] for family in left), counted=False):
        return outcome
    # Black and white also hide a filter that overshoots, while a blurred picture keeps its colours.
    blurred = blurred or ("colours" in left and await _agrees_when_blurred(search))
    in_the_levels = not blurred and await _is_in_the_levels(search, two_levels)
    if not in_the_levels and await _agrees_unresized(search):
        return search.suspecting(difference("resizing"))
    needs_an_image = before.faulty and search.text and search.text.clean
    if not (in_the_levels or blurred) and search.harness.golden and needs_an_image:
        untried = search.suspect(difference("hidden_pixels", "untried"))  # so it is still the likelier
        return Outcome(suspects=[untried, *(await search.the_model(images.scope(search))).suspects])
    if not (in_the_levels or blurred):
        return await search.the_model(images.scope(search), difference("hidden_pixels"))
    likeliest = search.suspect(difference("pixel_values" if in_the_levels else "fine_detail"))
    return Outcome(suspects=[likeliest, *(await search.the_model(images.scope(search))).suspects])


def _removes_the_drift(trial: Trial | None, before: Trial) -> bool:
    return bool(trial and trial.clean and trial.accounts_for(before) and before.faulty)


async def _agrees_when_blurred(search: Search) -> bool:
    """Padding and cropping show in a blurred picture too, so it is then given the shape of its tiles."""
    blurred = await search.send(controls.BLURRED)
    if blurred and not blurred.clean:
        size, _ = await sizes.of_the_tiles(search.trials, search.before.request)
        shapes = {image.width / image.height for image in search.before.request.conversation.images()}
        if size and shapes != {size[0] / size[1]}:
            blurred = await search.send(controls.reshaped(size))
    return _removes_the_drift(blurred, search.before)


async def _agrees_unresized(search: Search) -> bool:
    """For an image that cannot be sent at the model's size, because the processor would resize that too.

    Another size gives the model other pixels, so this points to the resize and does not prove it.
    """
    with search.harness.attempt("control", say("Looking for a size that needs no resizing")):
        if request := await repairs.at_a_size_nearby(search.trials, search.before.request):
            control = Control(
                say("with the image at a nearby size that needs no resizing"), lambda _: request
            )
            return _removes_the_drift(await search.send(control), search.before)
    return False


async def _is_in_the_levels(search: Search, two_levels: Trial | None) -> bool:
    """One control can be at the floor by luck, so a small drift has to vanish on a second picture too."""
    before = search.before
    if not (two_levels and two_levels.accounts_for(before) and before.faulty):
        return False
    if before.replay.floors > thresholds.CLEARLY_ABOVE:
        return True
    again = await search.send(controls.OTHER_TWO_LEVELS)
    return bool(again and again.accounts_for(before))


async def _resizing(search: Search) -> list[Choice]:
    fits, filters = [
        await habits.with_repairs(search, family) for family in (resize.FITS, resize.OWN_FILTERS)
    ]
    return [singly(fits), singly(filters, resize.FILTERS)]


def before_the_resize(before: Trial) -> list[Choice]:
    return [
        singly(pixels.of_loading(before.request)),
        singly(pixels.COLOURS),
        singly(pixels.GEOMETRY, pixels.PADDING),
        singly(pixels.of_values(before.inputs.pixels)),
        singly(pixels.COMPRESSION),
    ]


async def several(search: Search, outcome: Outcome) -> Outcome:
    """Faults in the pixels of which none reaches the floor alone."""
    resized = [cause.symptom for cause in outcome.found if cause.symptom.difference.kind == "resizing"]
    suspects = outcome.suspects or resized
    in_the_pixels = any(symptom.cause in ("image_pixels", "image_size") for symptom in suspects)
    if any(s.decisive for s in suspects) or not (in_the_pixels and habits.can_try_pixels(search)):
        return outcome
    with search.harness.attempt("imitate", say("Combining changes to the image")):
        choices = await _resizing(search)
        if any(s.difference.kind != "resizing" for s in suspects):  # else a control has cleared the rest
            choices += [await habits.of_images(search), *before_the_resize(search.before)]
        if found := await descend(search.trials, search.before, choices):
            return Outcome(found)
    return outcome
