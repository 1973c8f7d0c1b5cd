"""What an engine is known to do. Its own folder says what that is."""

from dataclasses import replace

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.experiments import sizes
from vlmdiff.diagnosis.experiments.confirmation import Found
from vlmdiff.diagnosis.experiments.descent import Choice, descend, singly
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.faults import model, resize
from vlmdiff.diagnosis.faults.fault import Fault, Faults
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides


async def known(search: Search) -> list[Found]:
    case, before = search.case, search.before
    if not (before.replay.by_logprobs and case.can_ask) or case.has_videos:
        return []
    with search.harness.attempt("imitate", say("Imitating what this engine is known to do")):
        choices = [await of_images(search), [] if case.bits else singly(roundings(search))]
        found = await descend(search.trials, before, choices, partial=True)
        for cause in found:
            if cause.symptom.difference.kind == "mechanism":
                cause.symptom.where = cause.symptom.difference.reference
        return found
    return []


def roundings(search: Search) -> list[Fault]:
    configured = search.case.candidate.configured
    known = configured.backend.capabilities.roundings if configured else ()
    faults = (model.fault(*one.split(":")) for one in known)
    return [fault for fault in faults if fault.difference.name in search.harness.mechanisms]


def is_all_rounding(first: Trial, left: Trial) -> bool:
    """An engine that rounds its weights also rounds as it computes, which no imitation follows.

    So once such a rounding has removed most of the drift of `first`, what is left is not searched.
    """
    rounds = any(fault.difference.name in model.ROUNDINGS for fault in left.faults)
    most = left.replay.drift * thresholds.FALL_ABOVE_THE_FLOOR <= first.replay.drift
    return rounds and most and not (left.excess or left.replay.outliers)


def can_try_pixels(search: Search) -> bool:
    """Whether other pixels can be judged in part: that needs logprobs, and other requests."""
    hidden = search.pixels_hidden and any(search.before.request.conversation.images())
    can_judge = search.before.replay.by_logprobs and search.case.can_ask
    return hidden and can_judge and search.harness.can("transplant")


async def of_images(search: Search) -> Choice:
    """Where the engine counts other tokens, each habit comes with each size that gives its count."""
    trials, before, options = search.trials, search.before, list[Faults]()
    for habit in search.case.candidate.habits if can_try_pixels(search) else ():
        faults = resize.of_habit(habit, before.request)
        loading = [fault for fault in faults if not fault.resizing]
        if await trials.counts(before, *loading):
            options.append(await with_repairs(search, faults))
            continue
        tries = [*resize.of_size(before.request, before.inputs.pixels), *await sizes.area(trials, before)]
        options += [(*faults, size) for size in tries if await trials.counts(before, *loading, size)]
    return [option for option in options if option]


async def with_repairs(search: Search, faults: Faults) -> Faults:
    """An image at the size of its tiles needs no fitting and no filter, except for an overview."""
    size, has_overview = await sizes.of_the_tiles(search.trials, search.before.request)
    if size is None:
        return faults
    repair = Overrides(images=("upright", "resize:{}x{}".format(*size)))
    cured = ("image_fit",) if has_overview else ("image_fit", "own_filter")
    return tuple(
        replace(one, repair=repair)
        if one.difference.kind in cured and not (one.resizing and one.resizing.pads_overview)
        else one
        for one in faults
    )
