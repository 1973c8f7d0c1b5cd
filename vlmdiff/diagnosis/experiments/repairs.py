"""Changes to a request that bypass one stage of the candidate, whatever is wrong in that stage."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from vlmdiff.diagnosis import requests
from vlmdiff.diagnosis.evidence import image_loading
from vlmdiff.diagnosis.experiments.trials import Trials
from vlmdiff.diff import tiles
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

OWN_SYSTEM = Overrides(system="Answer the question.")


@dataclass(frozen=True, eq=False)
class Repair:
    name: Sentence
    """It follows "Asked again, "."""
    apply: Callable[[Job], Awaitable[Job]]
    overrides: Overrides | None = None
    """The same change in a form that a user can apply, where there is one."""
    is_its_overrides: bool = False
    """`apply` does just what `overrides` does, so that running one checks the other."""


def by_overrides(trials: Trials, name: Sentence, change: Overrides) -> Repair:
    return Repair(name, lambda request: trials.harness.overridden(request, change), change, True)


async def leaves_pixels(trials: Trials, request: Job, repaired: Job) -> bool:
    """Whether the reference's model gets the same pixels from both, so that only the candidate can differ."""
    before, after = [(await trials.inputs(one, ())).pixels for one in (request, repaired)]
    return bool(
        before and after and await asyncio.to_thread(tiles.same_pixels, before, after, trials.harness.blobs)
    )


def as_plain_files(request: Job) -> Iterator[Overrides]:
    """Each way in which a loader may read the request's files. There is none if they are plain already."""
    images = list(request.conversation.images())
    if not all(requests.is_plain_png(request, image) for image in images):
        forced = dict.fromkeys(options for image in images for options in image_loading.choices(image))
        for chosen in itertools.product(*forced):
            yield Overrides(images=(*image_loading.as_steps(chosen), "ignore_exif", "rgb"))


async def lossless(trials: Trials, request: Job) -> Repair | None:
    """The pixels that the reference reads from each file, as a PNG that leaves a loader nothing to decide."""
    for change in as_plain_files(request):
        repair = by_overrides(trials, say("with the same pixels as a plain PNG"), change)
        if await leaves_pixels(trials, request, await repair.apply(request)):
            return repair
    return None


async def native(trials: Trials, request: Job) -> Repair | None:
    """Each image as the reference has resized it, where the processor then leaves it as it is."""

    async def apply(request: Job) -> Job:
        pixels = (await trials.inputs(request, ())).pixels
        if (
            not pixels
            or pixels.layout == "opaque"
            or len(pixels.tiles) != len([*request.conversation.images()])
        ):
            raise EngineError(say("The reference does not give the model one picture for each image."))
        files = [trials.harness.blobs[tile.sha256] for tile in pixels.tiles]
        return await asyncio.to_thread(requests.with_images, request, files)

    try:
        repaired = await apply(request)
    except EngineError:
        return None
    before, after = ([(i.width, i.height) for i in one.conversation.images()] for one in (request, repaired))
    if before == after or not await leaves_pixels(trials, request, repaired):
        return None
    change = Overrides(images=("upright", "resize:{}x{}".format(*after[0]))) if len(set(after)) == 1 else None
    return Repair(say("with the image at the size that the model takes"), apply, change)


async def at_a_size_nearby(trials: Trials, request: Job) -> Job | None:
    """The images one patch larger than the model takes them, if that alone spares them a resize."""

    async def taken(one: Job) -> list[tuple[int, int]]:
        pixels = (await trials.inputs(one, ())).pixels
        return [(t.width, t.height) for t in pixels.tiles] if pixels and pixels.layout == "patches" else []

    async def kept_at(size: tuple[int, int]) -> Job | None:
        step = Overrides(images=("upright", "resize:{}x{}".format(*size)))
        resized = await trials.harness.overridden(request, step)
        return resized if set(await taken(resized)) == {size} else None

    sizes = await taken(request)
    stuck = [size for size in dict.fromkeys(sizes) if not await kept_at(size)]
    for width, height in stuck[:1]:
        patch = math.gcd(width, height)
        for size in ((width + patch, height), (width, height + patch))[:: 1 if width > height else -1]:
            if resized := await kept_at(size):
                return resized
    return None


def after_the_fix(is_gone: bool) -> Sentence:
    return say(
        "Made the fix and asked again: this difference is gone."
        if is_gone
        else "Made the fix and asked again: it remains.",
    )
