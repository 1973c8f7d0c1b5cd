"""A golden file cannot imitate a fault in the pixels. But some can be undone in the image that is sent."""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial

from vlmdiff.diagnosis import proof
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.evidence.image_loading import UNDONE_BY
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_ORDER = "reverse_images"


async def steps(search: Search) -> Outcome | None:
    """An engine that mirrors an image gives the golden answer for its mirror image."""
    harness, before = search.harness, search.before
    if not (harness.golden and search.case.can_ask and before.faulty and before.replay.by_logprobs):
        return None
    harness.begin(say("Asking again, with a fault in the image undone"))
    repairs = {step: Overrides(images=(undo,)) for step, undo in UNDONE_BY.items()}
    if len({image.sha256 for image in before.request.conversation.images()}) > 1:
        repairs[_ORDER] = Overrides(messages=(_ORDER,))
    tried = {step: await _with(search, _changed(repair)) for step, repair in repairs.items()}
    undone = {step: after for step, after in tried.items() if after and after.accounts_for(before.replay)}
    if not undone:
        return None
    step = min(undone, key=lambda step: undone[step].drift)
    # Any step makes a new PNG file, which alone gets past a fault in loading, or a cache. So the drift must
    # stay in copies that undo nothing, and must stay away once a cache can hold the changed image.
    again = await _with(search, _changed(repairs[step]))
    unchanged = await _with(search, _changed(Overrides(images=("mirror", "mirror"))))
    nudged = await _with(search, partial(requests.nudged, seed=secrets.randbits(32)))
    if not (again and unchanged and nudged and again.accounts_for(unchanged) and again.accounts_for(nudged)):
        return None
    said = say("Sent the image with a step undone: the drift goes. It stays in a plain copy of the image.")
    if step == _ORDER:
        said = say("Sent the images in the reverse order: the drift goes. It stays in plain copies of them.")
    index = harness.record("repair", said, unchanged, undone[step], explains=True)
    if _ORDER in undone and len(undone) > 1:  # for a red and a blue image, BGR and the order are the same
        steps = [one for one in undone if one != _ORDER]
        in_the_pixels = _difference(steps[0]) if len(steps) == 1 else difference("image_step")
        search.experiments += (index,)
        return search.suspecting(_difference(_ORDER), in_the_pixels)
    symptom = Symptom(difference("image_step"), experiments=(*search.experiments, index))
    if len(undone) == 1:  # on a symmetric picture, a mirror and a turn are the same
        symptom.difference, symptom.repair = _difference(step), repairs[step]
        symptom.fix_checked = step != _ORDER  # the advice on an order is not to reverse it
    proof.by_drift(symptom, removed=undone[step], in_place=unchanged, same_answer=False)
    return Outcome(suspects=[symptom])


def _difference(step: str) -> Difference:
    return (
        difference("other_image_order") if step == _ORDER else difference("image_step", step, candidate=step)
    )


def _changed(change: Overrides) -> Callable[[Job], Job]:
    return lambda request: request.with_overrides(change)


async def _with(search: Search, change: Callable[[Job], Job]) -> Replay | None:
    """A new answer about the changed image, against the golden answer about the image as it is."""
    before = search.before
    try:
        request = await asyncio.to_thread(change, before.request)
        answer = await search.harness.ask(search.case.candidate, request=request)
        return await search.trials.score(before.inputs, answer)
    except EngineError:
        return None
