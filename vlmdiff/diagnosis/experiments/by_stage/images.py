"""The search in the number, order, loading and size of images, for drift that needs an image to show."""

import asyncio
from functools import partial
from statistics import fmean

from vlmdiff.diagnosis import proof, requests, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import controls, repairs, sizes
from vlmdiff.diagnosis.experiments.by_stage import prompt
from vlmdiff.diagnosis.experiments.controls import Control
from vlmdiff.diagnosis.experiments.repairs import Repair
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.faults import pixels, resize
from vlmdiff.diagnosis.faults.prompt import of_order
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay, disagreement
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_MOST_SWAPPED = 8
_TILES_ACROSS = 3
"""An image this many tiles across fills the largest usual grid, which an engine may give a small one too."""
OTHER_SIZES = ((448, 448), (896, 112))


def scope(search: Search) -> str:
    """What can be said of a fault in the model, if it is one."""
    if not (search.text and search.text.clean):
        return "unknown"
    return "images_only_unseen" if search.pixels_hidden else "images_only"


async def shown(search: Search) -> Outcome | None:
    """The replay ran on the pixels that the engine showed, which clears every stage that makes them."""
    return (
        None if search.pixels_hidden else await search.stale_cache() or await search.the_model(scope(search))
    )


async def outliers(search: Search) -> Outcome | None:
    """Other pixels would move every token, and not just a few."""
    return await search.the_model(scope(search)) if search.before.replay.only_outliers else None


async def unread(search: Search) -> Outcome | None:
    """An image that can be swapped with no effect never reached the model, whatever is left in its place."""
    before = search.before
    images, floor = list(before.request.conversation.images()), before.replay.floor
    if not (1 < len(images) <= _MOST_SWAPPED and before.excess < search.trials.usage_offset and floor):
        return None
    count, asked = 0, len(search.experiments)
    for at in range(len(images)):
        name = say("with another picture in place of image {number}", number=at + 1)
        after = await search.send(Control(name, partial(requests.with_another_picture, at=at)))
        if after and _tokens(after) == _tokens(before):
            on_the_new = await search.trials.score(after.inputs, before.answer, floor=False)
            matters = _shift(before.replay, on_the_new) > thresholds.CLEARLY_ABOVE * floor
            count += matters and disagreement(before.answer, after.answer) <= thresholds.NOISE * floor
    if not count:
        return None
    found = difference("dropped_images", reference=len(images), candidate=len(images) - count)
    symptom = Symptom(found, experiments=search.experiments[asked:])
    said = say(
        "Swapping {count} of the images changes the reference's logprobs, and not the engine's.", count=count
    )
    proof.by_outcome(symptom, search.harness.record("control", said, explains=True), True)
    return Outcome(suspects=[symptom])


def _tokens(trial: Trial) -> list[int]:
    return [one.step.id for one in trial.replay.scored]


def _shift(one: Replay, other: Replay) -> float:
    """How far the reference's own logprobs move between two replays of one answer."""
    pairs = zip(one.scored, other.scored, strict=False)
    return fmean(abs(value - b.candidates[token]) for a, b in pairs for token, value in a.candidates.items())


async def order(search: Search) -> Outcome | None:
    images = list(search.before.request.conversation.images())
    if len({image.sha256 for image in images}) < 2:
        return None
    alike = await search.send(controls.ONE_IMAGE)
    if search.harness.golden and alike and alike.accounts_for(search.before):
        return search.suspecting(difference("other_image_order"))
    return None if alike and alike.faulty else await search.guess(of_order(len(images)))


def _counts(before: Trial) -> tuple[Difference, Difference]:
    counts = len(before.inputs.ids), len(before.inputs.ids) + before.excess
    of_the_image = difference("image_tokens", "counted", None, *counts)
    return of_the_image, difference("prompt_length", "", None, *counts)


async def other_count(search: Search) -> Outcome | None:
    """No change to the pixels alone could account for another count of tokens."""
    return search.suspecting(*_counts(search.before)) if search.miscounted else None


async def markers(search: Search) -> Outcome | None:
    """What a template puts around an image is short, and the same for every size of image."""
    before, harness = search.before, search.harness
    images = sum(1 for _ in before.request.conversation.images())
    short = (
        abs(before.excess - (search.text.excess if search.text else 0)) <= thresholds.LONGEST_MARKERS * images
    )
    if not (search.miscounted and search.case.can_ask and short):
        return None
    for width, height in OTHER_SIZES:
        counted = None
        with harness.attempt("control", say("Asking again, with another size of image")):
            request = await asyncio.to_thread(requests.of_size, before.request, (width, height))
            counted = await search.trials.excess(request, before.faults, await search.trials.ask(request))
            sent = say(
                "Asked again, with an image of {size}: {counts}.",
                size=f"{width}×{height}",
                counts=controls.counts(counted),
            )
            search.experiments += (harness.record("control", sent),)
        if counted != before.excess:
            return None
    # A second fault, in the pixels, would keep every guess from the floor. A white picture hides it.
    white = await search.send(controls.WHITE)
    found = await prompt.in_the_template(search, white, None) if white and not white.clean else None
    return found or search.suspecting(*reversed(_counts(before)))


async def _bypass(search: Search, repair: Repair | None) -> Trial | None:
    """The trial after a repair that leaves the reference's pixels alone, if it moves the engine."""
    before, made = (
        search.before,
        [one.removal.name for one in search.earlier if isinstance(one.removal, Repair)],
    )
    after = await search.repaired(repair) if repair and repair.name not in made else None
    if after is None or before.replay.floor is None:
        return None
    moved = disagreement(before.answer, after.answer) > thresholds.MOVED * before.replay.floor
    moved |= after.excess != before.excess
    return after if after.accounts_for(before) or (moved and not after.clean) else None


async def loading(search: Search) -> Outcome | None:
    if not search.harness.can("prepare"):
        return None
    request, asked = search.before.request, len(search.experiments)
    repair = await repairs.lossless(search.trials, request) if search.case.can_ask else None
    after = await _bypass(search, repair)
    if not after and len(search.experiments) > asked:  # the control ran, and cleared the file's format
        return None
    if found := await search.guess(pixels.of_loading(request)):
        return found
    if not (after and repair):
        return None
    formats = dict.fromkeys(image.mime[6:].upper() for image in request.conversation.images())
    return await search.by_new_image(difference("file_decoding", " or ".join(formats)), repair)


async def size(search: Search) -> Outcome | None:
    if not search.harness.can("prepare"):
        return None
    before, miscounted = search.before, search.miscounted
    if found := await search.guess(resize.of_options(before.request)):
        return found
    others = list(resize.of_size(before.request, before.inputs.pixels))
    if miscounted and (
        found := await search.guess(await sizes.area(search.trials, before))
        or await search.guess(others, resize.of_other_shapes())
    ):
        return found
    repair = await repairs.native(search.trials, before.request) if search.case.can_ask else None
    after = await _bypass(search, repair)
    if not (after and after.accounts_for(before)):
        repair = await _other_size(search) if miscounted else None
    elif not miscounted and (found := await search.guess(resize.FILTERS, others)):
        return found
    if repair is None:
        return None
    return await search.by_new_image(difference("size_step" if miscounted else "resizing"), repair)


async def _other_size(search: Search) -> Repair | None:
    """A size at which the two count the same tokens, and then agree."""
    trials, before = search.trials, search.before
    longest = max(max(image.width, image.height) for image in before.request.conversation.images())
    sides = [side for side in (longest // 2, longest // 4, longest // 8) if side >= 16]
    changes = {f"max_side:{side}": say("with the image at {side:,} pixels", side=side) for side in sides}
    if (own := before.inputs.pixels) and own.layout == "tiles" and before.excess > 0:
        side = _TILES_ACROSS * own.tiles[0].width
        changes = {f"min_side:{side}": say("with the image enlarged to {side:,} pixels", side=side)} | changes
    for side in (longest, 2 * longest):
        changes[f"square:{side}"] = say("with the image as a square of {side:,} pixels", side=side)
    for step, name in changes.items() if search.case.can_ask else ():
        repair = repairs.by_overrides(trials, name, Overrides(images=(step,)))
        with search.harness.attempt("repair", say("Asking again, {how}", how=repair.name)):
            request = await repair.apply(before.request)
            if await trials.excess(request, before.faults, await trials.ask(request)) == trials.usage_offset:
                after = await search.repaired(repair)
                if after and after.accounts_for(before):
                    return repair
    return None
