"""Does the engine answer about an earlier image?

Two pictures are sent with one text. Both text and size are new to the engine, so that no cache holds the
first. The second shares all that a weak key could be made of, so that it hits the first one's entry.

An engine that can bypass its caches is first asked the run's very request, with and without them.
"""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from vlmdiff.diagnosis import proof, requests
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import when
from vlmdiff.diagnosis.experiments.trials import Trial, Trials
from vlmdiff.diagnosis.faults.fault import Faults
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.inputs.images import encode
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms import generated
from vlmdiff.transforms.overrides import Cache, Overrides

_LARGEST_SIDE, _SMALLEST_SIDE = 768, 64
_BYPASSED = (True, False, False, True, True, False, True, False)
"""With no short period, so that a bad replica that answers in turn does not pass for a cache."""
_BY_CACHE: dict[Cache, tuple[tuple[Cache, ...], Sentence]] = {
    "prefix": (("prefix",), say("its prefix cache")),
    "image": (("prefix", "image"), say("its prefix and image caches")),
}


def _twins(picture: Image.Image) -> Iterator[tuple[Sentence, Image.Image]]:
    width, height = picture.size
    inside, turned = (0, height // 25 + 1, width, height - height // 25 - 1), picture.copy()
    turned.paste(picture.crop(inside).rotate(180), inside)
    yield say("size, file length, first and last bytes and histogram"), turned
    light, *colours = picture.convert("YCbCr").split()
    yield (
        say("brightness at each pixel"),
        Image.merge("YCbCr", [light, *map(ImageOps.invert, colours)]).convert("RGB"),
    )
    yield say("raw bytes, in another shape"), Image.frombytes("RGB", (height, width), picture.tobytes())


def _fresh(request: Job) -> Job:
    """With a text that the engine has not seen, both before the first image and in the last message."""
    system = f"{request.conversation.system or ''} Request {secrets.randbelow(10**6)}.".strip()
    return request.with_overrides(Overrides(system=system))


async def _run(trials: Trials, request: Job, faults: Faults, answer: Result) -> Trial:
    """Pixels that the engine shows are left out, because those may be the stale ones."""
    inputs = await trials.inputs(request, faults, answer.replace(pixels=None))
    return Trial(request, faults, answer, inputs, await trials.score(inputs, answer))


async def bypass(trials: Trials, faults: Faults) -> Symptom | None:
    """Proven when the drift goes each time that a cache is bypassed, and returns each time that it is not."""
    harness, configured, before = trials.harness, trials.case.candidate.configured, trials.case.replay
    if not (configured and configured.backend.capabilities.bypass_caches and before and before.by_logprobs):
        return None
    with harness.attempt("repair", say("Asking again, past its caches")):
        for cache in list(_BY_CACHE)[: 1 + (trials.case.has_images or trials.case.has_videos)]:
            caches, named = _BY_CACHE[cache]
            repair = Overrides(bypass_caches=caches)
            if pair := await _with_and_without(trials, faults, repair):
                description = say(
                    "Sent the same request {count} times, half of them past {caches}: drift is at the "
                    "floor in each of those, and in none of the others.",
                    count=len(_BYPASSED),
                    caches=named,
                )
                index = harness.record("repair", description, *pair, explains=True)
                symptom = Symptom(difference("stale_cache", cache), repair=repair, experiments=(index,))
                proof.by_drift(symptom, removed=pair[1], in_place=pair[0], same_answer=False)
                return symptom
        harness.record("control", say("Asked again with new cache keys: the drift does not follow them."))
    return None


async def _with_and_without(
    trials: Trials, faults: Faults, repair: Overrides
) -> tuple[Replay, Replay] | None:
    """The replays of an answer from the caches and of one past them, if every such pair tells the same."""
    cached: list[Replay] = []
    fresh: list[Replay] = []
    for bypassed in _BYPASSED:
        changes = [repair] * bypassed
        answer = await trials.harness.ask(trials.case.candidate, *changes, request=trials.request)
        inputs = await trials.inputs(trials.request, faults, answer.replace(pixels=None))
        replay = await trials.harness.replay(inputs.job, answer, trials.length)
        if replay.level != ("noise" if bypassed else "fault"):
            return None
        (fresh if bypassed else cached).append(replay)
    cured = all(after.by_logprobs and after.accounts_for(before) for after in fresh for before in cached)
    return (cached[0], fresh[0]) if cured else None


async def probe(trials: Trials, faults: Faults) -> list[Symptom]:
    """One proven symptom, or else suspects: an engine can have a weak cache and another fault."""
    if proven := await bypass(trials, faults):
        return [proven]
    if trials.harness.golden:
        return await when.similar_images(trials)
    side = min(max(next(trials.request.conversation.images()).width, _SMALLEST_SIDE), _LARGEST_SIDE)
    width = side - 1 - secrets.randbelow(12)
    found: list[Symptom] = []
    with trials.harness.attempt("control", say("Sending two images with one text")):
        found = await _probe(trials, faults, (width, width - 1 - secrets.randbelow(12)))
        if len(found) > 1:  # a cache keyed by the grid of patches may hold this grid, and no odd one
            tall = (_SMALLEST_SIDE, _SMALLEST_SIDE * (5 + secrets.randbelow(12)))
            found = await _probe(trials, faults, tall) or found
    return found


def _suspect(kind: str, experiment: int) -> Symptom:
    found = difference(kind, "unproven" * (kind == "stale_cache"))
    return Symptom(found, status="suspected", decisive=False, experiments=(experiment,))


async def _probe(trials: Trials, faults: Faults, size: tuple[int, int]) -> list[Symptom]:
    harness, request = trials.harness, trials.request
    question = TextPart(text=f"{requests.PLAIN_TEXT} {secrets.randbelow(10**4)}")
    one_turn = Message(role="user", content=(next(request.conversation.images()), question))
    blank = _fresh(replace(request, conversation=Conversation(messages=(one_turn,))))

    def showing(picture: Image.Image) -> Job:
        return requests.with_images(blank, [encode(picture, "PNG", compress_level=0)])

    seed = secrets.randbelow(10**6)
    picture = generated.picture(size, seed)
    first = await _run(trials, showing(picture), faults, await trials.ask(showing(picture)))
    for shared, twin in _twins(picture):
        answer = await trials.ask(showing(twin))
        on_first = await _run(trials, first.request, faults, answer)
        if not on_first.faulty:
            on_twin = await _run(trials, showing(twin), faults, answer)
            if on_twin.faulty and on_first.replay.accounts_for(on_twin.replay):
                sent = say(
                    "Sent a new image, then another with the same {shared}: the answer fits the first.",
                    shared=shared,
                )
                index = harness.record("control", sent, on_twin.replay, on_first.replay, explains=True)
                return [await _confirm(trials, faults, _suspect("stale_cache", index), size)]
        elif _same_logprobs(answer, first.answer):
            sent = say("Sent a new image, then another: the two answers have the very same logprobs.")
            index = harness.record("control", sent)
            wider = await trials.ask(showing(generated.picture((size[0] + 1, size[1]), seed + 1)))
            kinds = ["ignores_images"] * _same_logprobs(wider, answer) + ["stale_cache"]
            return [_suspect(kind, index) for kind in kinds]
        if first.faulty:  # a new image is not read rightly either, so no other twin can show more
            break
    harness.record("control", say("Sent look-alike images with one text: no answer fits an earlier image."))
    return []


def _same_logprobs(one: Result, other: Result) -> bool:
    return bool(one.logprobs) and one.logprobs == other.logprobs


async def _confirm(trials: Trials, faults: Faults, symptom: Symptom, size: tuple[int, int]) -> Symptom:
    """The engine has such a cache. It is the cause if the run's request is right once no key can match."""
    harness, before = trials.harness, trials.case.replay
    if not await _reads_such_files(trials, faults, symptom, size):
        return symptom
    request = _fresh(await asyncio.to_thread(requests.with_pictures, trials.request, _unseen))
    after = await _run(trials, request, faults, await trials.ask(request))
    cured = before is not None and proof.by_drift(symptom, after.replay, before, same_answer=False)
    description = say("Asked again with a new text and a slightly changed image, which no cache can hold.")
    symptom.experiments += (harness.record("repair", description, before, after.replay, explains=cured),)
    if not cured and size[1] > size[0]:  # new pictures were read rightly only in an odd shape
        other = await trials.ask(await asyncio.to_thread(requests.second, trials.request, 11))
        same = _same_logprobs(other, await trials.ask(trials.request))
        description = say(
            "Sent the run's text with another picture of the same size: the very same logprobs, "
            "so both come from one entry."
            if same
            else "Sent the run's text with another picture of the same size: other logprobs.",
        )
        proof.by_outcome(symptom, harness.record("control", description, explains=same), same)
    if symptom.status == "proven":
        symptom.difference = difference("stale_cache")
    return symptom


async def _reads_such_files(trials: Trials, faults: Faults, symptom: Symptom, size: tuple[int, int]) -> bool:
    """The confirming request is a plain PNG, which would cure a fault in image loading as well."""
    request, images = trials.request, list(trials.request.conversation.images())
    if all(requests.is_plain_png(request, image) for image in images):
        return True
    made = [
        await asyncio.to_thread(
            generated.stand_in,
            request.blobs[image.sha256],
            secrets.randbelow(10**6),
            (size[0] - 13 - n % 16, size[1]),
        )
        for n, image in enumerate(images)
    ]
    request = _fresh(requests.with_images(request, made))
    trial = await _run(trials, request, faults, await trials.ask(request))
    description = say(
        "Sent a new picture in the same kind of file: drift stays."
        if trial.faulty
        else "Sent a new picture in the same kind of file: drift is at the floor.",
    )
    symptom.experiments += (trials.harness.record("control", description, None, trial.replay),)
    return not trial.faulty


def _unseen(picture: Image.Image) -> Image.Image:
    """A few pixels smaller, and with one level of noise in each."""
    size = [max(8, side - 1 - secrets.randbelow(6)) for side in picture.size]
    levels = np.asarray(picture.resize((size[0], size[1])))
    return Image.fromarray(levels ^ np.random.default_rng().integers(0, 2, levels.shape, np.uint8))
