"""A reference that has no model: it gives what a golden file holds, and refuses any other request."""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Literal, Protocol, Self

from pydantic import NonNegativeFloat, model_validator

from vlmdiff.errors import EngineError
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs, digest, open_image
from vlmdiff.runtime.backend import BackendStatus, Capabilities
from vlmdiff.runtime.relay import AppRequest, Relay
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored, Step
from vlmdiff.schema.trace import EngineInfo, Evidence, Trace, Update
from vlmdiff.sentences import say
from vlmdiff.values import Value

GOLDEN = "golden"
"""The name of its column, and of its engine."""
Rounding = Literal["rounded", "nudged_1", "nudged_2", "rounded_state", "rerouted"]
"""The passes from which a floor is made."""
INPUTS = {"prompt", "prompt_token_ids", "pixels", "frames", "image_token_ids", "video_token_ids"}
"""The fields of a Trace that need no model."""


class NotRecordedError(EngineError):
    """A golden file cannot judge this request or this answer."""


class Recording(Value):
    """What the reference made of one request. One with no logprobs has only its inputs."""

    answer: Trace
    exact: tuple[Step, ...] = ()
    """The answer's logprobs in float32. It is empty where the answer's own are those."""
    normalisers: tuple[float, ...] = ()
    floors: dict[Rounding, tuple[NonNegativeFloat, ...]] = {}
    """How far each pass moved each position."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.exact or self.answer.logprobs or ()

    @model_validator(mode="after")
    def _has_every_position(self) -> Self:
        lengths = {len(self.steps), *map(len, self.floors.values()), len(self.normalisers or self.steps)}
        if len(lengths) > 1 or (self.steps and "rounded" not in self.floors):
            raise ValueError(say("must have a floor for each token"))
        if not all(step.top for step in self.steps):
            raise ValueError(say("must list the likeliest tokens at each position"))
        return self

    def scored(self, tokens: Sequence[int], tops: Sequence[dict[int, float]], start: int = 0) -> list[Scored]:
        """A replay of `tokens` from the position `start`, up to and including the first that differs.

        A token that was not recorded is at most as likely as the last that was. It is given the value
        nearest to the engine's own, in `tops`, so that it adds only the drift that is certain.
        """
        scored = []
        for at, (own, token, top) in enumerate(zip(self.steps[start:], tokens, tops, strict=False), start):
            known, least = dict(own.top) | {own.id: own.logprob}, own.top[-1][1]
            asked = {one: known[one] if one in known else min(value, least) for one, value in top.items()}
            step = Step(token, known.get(token, asked.get(token, least)), own.top)
            scored.append(Scored(step, asked, self.normalisers[at] if self.normalisers else None))
            if token != own.id:
                break
        return scored


def key_of(conversation: Conversation, settings: object, contents: Mapping[str, str] | None = None) -> str:
    """It stays the same from release to release. `contents` has other names for images, by their SHA-256."""
    messages = conversation.model_dump(mode="json", exclude_defaults=True)["messages"]
    for part in (p for one in messages if isinstance(one["content"], list) for p in one["content"]):
        if name := part.get("sha256"):
            kept = {"file": (contents or {}).get(name, name), "detail": part.get("detail")}
            part.clear()
            part.update(kept)
    return hashlib.sha256(json.dumps([messages, settings], sort_keys=True).encode()).hexdigest()[:24]


def case_key(conversation: Conversation, decoding: Decoding) -> str:
    return key_of(conversation, decoding.without("n").model_dump(mode="json", exclude_defaults=True))


def input_key(conversation: Conversation, decoding: Decoding, blobs: Blobs | None = None) -> str:
    """Of all that decides the logprobs. With `blobs` an image counts by its pixels, and not by its file,
    since another machine's Pillow writes other bytes for the same control.
    """
    contents = {}
    for image in conversation.images() if blobs else ():
        pixels = open_image((blobs or {})[image.sha256]).tobytes()
        contents[image.sha256] = (
            f"{digest(pixels)} {image.width} {image.mode} {image.mime} {image.orientation}"
        )
    return key_of(conversation, decoding.without("n", "logit_bias").extras, contents)


class Recordings(Protocol):
    """These methods block, and raise EngineError if the file is damaged."""

    def find(self, job: Job) -> Recording | None: ...

    def tiles(self, recording: Recording) -> dict[str, bytes]: ...


class RecordedReference:
    capabilities = Capabilities(title=say("the golden file"), prepare=True, score=True)
    concurrency, is_server = 64, False

    def __init__(self, recordings: Recordings, info: EngineInfo) -> None:
        self._recordings, self._info = recordings, info
        self.not_continued = Counter[str]()
        """By column: how many times in a row it did not go on from the start of a recorded answer."""

    async def recording(self, job: Job) -> Recording:
        if (found := await asyncio.to_thread(self._recordings.find, job)) is None:
            raise NotRecordedError(say("The golden file does not hold this request."))
        return found

    async def answered(self, job: Job) -> Recording:
        if not (found := await self.recording(job)).steps:
            raise NotRecordedError(say("The golden file does not hold an answer to this request."))
        return found

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        found = await self.answered(job)
        if len(found.steps) > job.decoding.max_tokens:
            raise NotRecordedError(say("The golden file does not hold an answer to this request."))
        yield await self._evidence(found, found.answer.model_fields_set)

    async def prepare(self, job: Job) -> Evidence:
        return await self._evidence(await self.recording(job), {*INPUTS, "provenance"})

    async def _evidence(self, found: Recording, names: set[str]) -> Evidence:
        fields = {name: getattr(found.answer, name) for name in names} | {"engine": self._info}
        if "logprobs" in fields:
            fields |= {name: fields.get(name) or () for name in ("logprobs", "token_ids")}
        tiles = await asyncio.to_thread(self._recordings.tiles, found) if found.answer.pixels else {}
        return Evidence(fields, tiles)

    async def score(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        """It ends at the first token that is not the recorded one."""
        if precision != "float32":
            raise NotRecordedError(say("The golden file does not hold this request."))
        return (await self.answered(job)).scored(token_ids, [dict.fromkeys(one, 0.0) for one in candidates])

    def status(self) -> BackendStatus:
        return BackendStatus(state="ready", info=self._info)

    def log(self) -> str:
        return ""

    def relay(self, request: AppRequest) -> Relay:
        raise NotRecordedError(say("The golden file does not hold this request."))

    async def ready(self) -> None:
        """It has no process to start, to restart or to end."""

    stalled = close = ready
