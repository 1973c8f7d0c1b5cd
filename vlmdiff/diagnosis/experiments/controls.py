"""Control requests: the run's request with one thing changed, and what each of them clears.

A change hides some faults. If the drift stays, those faults are not its cause. If it falls to the floor, the
other faults are cleared. A cleared family is not searched.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.schema.job import Job
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

Family = Literal["colours", "values", "geometry", "padding", "compression", "filters", "sizes"]
"""Of faults in the pixels."""
_IN_THE_DETAIL: tuple[Family, ...] = ("compression", "filters", "sizes")


class Control(NamedTuple):
    name: Sentence
    """It follows "Asked again, "."""
    make: Callable[[Job], Job]
    """It may block on image work."""
    hides: tuple[Family, ...] = ()
    may_hide: tuple[Family, ...] = ()

    def clears(self, family: Family, trial: Trial | None) -> bool:
        """`trial` is this control's."""
        if trial and trial.faulty:
            return family in self.hides
        return bool(trial and trial.clean) and family not in (*self.hides, *self.may_hide)


TEXT_ALONE = Control(say("without the images"), requests.text_only)
PLAIN_TEXT = Control(say("with plain text"), partial(requests.with_texts, change=lambda _: "Hi"))
ONE_IMAGE = Control(say("with one image in every place"), requests.one_image)
TWO_LEVELS = Control(say("with a black-and-white picture"), requests.two_levels, ("colours",), _IN_THE_DETAIL)
OTHER_TWO_LEVELS = Control(
    say("with another black-and-white picture"),
    lambda request: requests.two_levels(requests.second(request, 2)),
)
WHITE = Control(
    say("with a plain white picture"), requests.flat, ("colours", "geometry", *_IN_THE_DETAIL), ("padding",)
)
BLURRED = Control(say("with the image blurred"), requests.blurred)
"""It hides a filter, but any other fault in the image may show less too. So it clears nothing."""


def reshaped(size: tuple[int, int]) -> Control:
    """At the size of its tiles, an image is neither padded nor cropped."""
    resize = Overrides(images=("upright", "resize:{}x{}".format(*size)))
    name = say("with the image blurred, and stretched to the shape that the model takes")
    return Control(name, lambda request: requests.blurred(request).with_overrides(resize))


def smaller() -> Control:
    shrink = Overrides(images=(f"max_side:{thresholds.SMALLER_SIDE}",))
    name = say("with images of at most {side} pixels", side=thresholds.SMALLER_SIDE)
    return Control(name, lambda request: request.with_overrides(shrink))


def like_it(seed: int) -> Control:
    return Control(say("with another request like it"), partial(requests.second, seed=seed))


def outcome(how: Sentence, trial: Trial) -> Sentence:
    drift = {
        "noise": say("drift is at the floor"),
        "unsure": say("drift is near the floor"),
        "fault": say("drift stays"),
    }[trial.replay.level]
    if not trial.excess:
        return say("Asked again, {how}: {drift}.", how=how, drift=drift)
    return say(
        "Asked again, {how}: {drift}, and {counts}.", how=how, drift=drift, counts=counts(trial.excess)
    )


def counts(excess: int) -> Sentence:
    """Prompt tokens, against the reference's."""
    if excess > 0:
        return say("its count of prompt tokens is {count:,} higher", count=excess)
    if excess < 0:
        return say("its count of prompt tokens is {count:,} lower", count=-excess)
    return say("its count of prompt tokens is the reference's")
