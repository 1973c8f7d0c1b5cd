"""A request that no cache has met, against the same after requests that share its prefix or look like it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PIL import Image, ImageOps

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import Gap, Steps, gap
from vlmdiff.diagnosis.conditions.subject import NotMadeError, Outcome, Subject, Trial, steps_of
from vlmdiff.diagnosis.requests import with_pictures
from vlmdiff.inputs.conversation import Message, TextPart
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say
from vlmdiff.transforms import generated, texts

_NEXT_QUESTION = Message(role="user", content=(TextPart(text=texts.NEXT_QUESTION),))
_ROOM_FOR_A_TURN = 0.8
_ABOUT_ANOTHER_IMAGE = {("stale_image", ""), *(("stale_cache", name) for name in ("", "image", "unproven"))}
"""Kinds of difference, with their names."""


async def check_shared_prefix(subject: Subject) -> Outcome:
    """A cache keeps whole blocks, which can have hundreds of tokens, so a long prompt is tried as well."""
    outcome = await subject.tried(partial(_warmed, subject, subject.request), "warm_prefix")
    if outcome.status != "passed" or not subject.filler_words:
        return outcome
    long = await subject.own(round(_ROOM_FOR_A_TURN * subject.filler_words))
    return await subject.tried(partial(_warmed, subject, long), "warm_prefix")


async def _warmed(subject: Subject, request: Job) -> Trial:
    """Both kinds of hit: the whole request again, and a second turn that begins with it."""
    job = await subject.nudged(request)
    first = await subject.ask(job)
    cold = steps_of(first)
    again = gap(cold, steps_of(await subject.ask(job)))
    if again.exceeds(subject.spread):
        return Trial(again, cold)
    said = Message(role="assistant", content=(TextPart(text=first.text.strip() or "Yes."),))
    second_turn = requests.followed_by(job, said, _NEXT_QUESTION)
    warm = steps_of(await subject.ask(second_turn))
    control = steps_of(await subject.fresh(second_turn))
    return Trial(gap(control, warm), control)


async def check_similar_images(subject: Subject) -> Outcome:
    """Pictures that share all that a weak key could be made of must get different answers."""
    picture, opening = generated.picture(requests.SIZE, 0), _unseen_text(subject)
    first = await _about(subject, picture, opening)
    least, told_apart = max(thresholds.PICTURES_APART * subject.spread, thresholds.LEAST_LIMIT / 2), True
    for twin in (look_alike(picture) for look_alike in _LOOK_ALIKES):
        warm = gap(first, await _about(subject, twin, opening))
        if warm.mean <= least:
            if await _differ_when_cold(subject, first, warm, picture, twin):
                return Outcome("failed", "stale_image")
            told_apart = False
    if not told_apart:
        raise NotMadeError(
            say("Its answers hardly depend on the picture, so an earlier one's would not show.")
        )
    return Outcome("passed")


async def _differ_when_cold(subject: Subject, first: Steps, warm: Gap, *pair: Image.Image) -> bool:
    """Each picture gets a text of its own, and at last a size of its own too, for a cache keyed by size.

    The first picture shows how much of a gap is due to those changes alone.
    """
    for changes_size in (False, False, True):
        apart = []
        for picture in pair:
            less = subject.chance.randrange(1, 20) * changes_size
            smaller = picture.resize((picture.width - less, picture.height))
            apart.append(gap(first, await _about(subject, smaller, _unseen_text(subject))))
        same, other = apart
        if other.exceeds(subject.spread) and other.mean > max(
            thresholds.PICTURES_APART * warm.mean, thresholds.BEYOND_THE_TEXT * same.mean
        ):
            return True
    return False


def _unseen_text(subject: Subject) -> str:
    """Letters that mean nothing, so that they move the answer little."""
    return "".join(subject.chance.choices("bcdfgkqxz", k=8))


async def _about(subject: Subject, picture: Image.Image, opening: str) -> Steps:
    job = requests.showing(picture, texts.LOOKS_CLOSELY, opening)
    return steps_of(await subject.ask(replace(job, decoding=(await subject.own()).decoding)))


def earlier_requests(job: Job, findings: Sequence[Finding]) -> list[Job]:
    """What to send before `job`, to fill a cache as these findings need. This blocks on image work."""
    warming = [finding for finding in findings if "warm_cache" in finding.when]
    kinds = {(d.kind, d.name) for finding in warming for d in finding.differences[:1]}
    if kinds & _ABOUT_ANOTHER_IMAGE and any(job.conversation.images()):
        return [with_pictures(job, look_alike) for look_alike in _LOOK_ALIKES]
    return [job] if warming else []


def _same_brightness(picture: Image.Image) -> Image.Image:
    light, *colours = picture.convert("YCbCr").split()
    return Image.merge("YCbCr", [light, *map(ImageOps.invert, colours)]).convert("RGB")


def _same_histogram(picture: Image.Image) -> Image.Image:
    """It has the same first and last bytes too."""
    margin = min(4, picture.height // 3)
    inside, turned = (0, margin, picture.width, picture.height - margin), picture.copy()
    turned.paste(picture.crop(inside).rotate(180), inside)
    return turned


_LOOK_ALIKES = (_same_brightness, _same_histogram)
