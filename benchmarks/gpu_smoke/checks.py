"""The checks on one loaded model. Each returns its figures, with `passed` among them."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import torch
from PIL import Image

from backends.transformers.worker.attention import attention_replaced
from backends.workers.server import Json
from benchmarks.gpu_smoke import jobs
from benchmarks.gpu_smoke.worker import Answer, Asked, Worker
from tests.support import model_faults
from vlmdiff.diagnosis.replay import drift, floor, readings
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.schema.steps import Precision

GIB = 2**30
TWELVE_MEGAPIXELS = (4032, 3024)
_MOST_KEPT_GIB = 0.25
"""Each thread of the worker may keep a workspace for its matrix products."""
MOST_SCENES = 4
_RECORDED = b'{"recorded":'


@dataclass(frozen=True)
class Subject:
    worker: Worker
    precision: Precision
    """That of the engines which it stands for."""
    trained: bool
    scenes: int

    def image(self, seed: int) -> Image.Image:
        return jobs.toy_picture(seed) if self.trained else jobs.texture((640 + 64 * seed, 480), seed)

    def job(self, image: Image.Image, tokens: int = 24) -> Json:
        return jobs.job_for(image, tokens, self.trained)

    async def replayed(self, job: Json, answer: Answer) -> Replay:
        reference, listed = Asked(self.worker, job), [list(drift.reported(step)) for step in answer.steps]
        exact = await reference.score(answer.tokens, listed, "float32")
        return await floor.measured(floor.compared(answer.steps, exact), reference, self.precision)


def _figures(replay: Replay) -> Json:
    return {"drift": replay.drift, "floor": replay.floor, "floors": replay.floors, "level": replay.level}


async def worker(subject: Subject) -> Json:
    """It has all its weights, is on the GPU if there is one, answers, and stops at the end of a turn."""
    job = subject.job(subject.image(0))
    answer = subject.worker.answer(job)
    evidence = answer.evidence
    ending = job["decoding"] | {"logit_bias": {jobs.END_OF_TURN: 100.0}}
    ended = subject.worker.answer(job | {"decoding": ending}).tokens == [jobs.END_OF_TURN]
    device = evidence["engine"]["device"]
    placed = device.startswith("cuda") == torch.cuda.is_available()
    return {
        "passed": bool(
            answer.steps and evidence["pixels"]["tiles"] and placed and ended and not evidence["notes"]
        ),
        "device": device,
        "prompt_tokens": evidence["prompt_token_count"],
        "stops_at_end_of_turn": ended,
        "notes": evidence["notes"],
    }


async def replay(subject: Subject) -> Json:
    """Its own answer is noise, and its answer to an image with red and blue swapped is a fault."""
    job = subject.job(image := subject.image(0))
    clean = await subject.replayed(job, subject.worker.answer(job))
    swapped = subject.worker.answer(subject.job(jobs.with_red_and_blue_swapped(image)))
    faulty = await subject.replayed(job, swapped)
    passed = (clean.level, faulty.level) == ("noise", "fault")
    return {"passed": passed, "clean": _figures(clean), "red_and_blue_swapped": _figures(faulty)}


async def floors(subject: Subject) -> Json:
    """Each attention kernel, a batch and the other harmless variations are within the thresholds.

    A small share of readings may be inconclusive. One answer has too few readings to measure that share,
    so any doubt brings more answers, and all of them are judged together.
    """
    found: list[readings.Reading] = []
    not_run = {}
    for seed in range(MOST_SCENES):
        if seed >= subject.scenes and all(one.level != "unsure" for one in found):
            break
        job = subject.job(subject.image(seed))
        tokens = subject.worker.answer(job).tokens
        async for one in readings.taken(Asked(subject.worker, job), tokens, subject.precision):
            if isinstance(one, readings.Reading):
                found.append(one)
            else:
                not_run[one.variation] = one.reason
    return {
        "passed": readings.outcome(found, not_run) == "hold",
        "most_floors": max((one.floors for one in found), default=None),
        "readings": list(map(asdict, found)),
        "not_run": not_run,
    }


async def bisect(subject: Subject) -> Json:
    """With another attention kernel no block is blamed, and with a fault in one layer that layer is."""
    model, job = subject.worker.engine.model, subject.job(subject.image(0), tokens=8)
    with attention_replaced(model, "eager"):
        clean = list(subject.worker.post("record", job))
    blamed_when_clean = _blamed(subject, job, clean)
    with model_faults.planted(model, model_faults.language):
        faulty = list(subject.worker.post("record", job))
    blamed, planted = _blamed(subject, job, faulty), model_faults.module_of("language", model)
    return {
        "passed": not blamed_when_clean and blamed == [planted],
        "blamed_when_clean": blamed_when_clean,
        "planted_in": planted,
        "blamed": blamed,
        "recording_bytes": sum(map(len, faulty)),
    }


def _blamed(subject: Subject, job: Json, reply: list[bytes]) -> list[str]:
    recording = [line for line in reply if line.startswith(_RECORDED)]
    answer = Answer.read(line for line in reply if not line.startswith(_RECORDED))
    ids, fillers = answer.evidence["prompt_token_ids"], answer.evidence["image_token_ids"]
    forced = {
        "token_ids": answer.tokens,
        "candidates": [list(drift.reported(step)) for step in answer.steps],
        "precision": subject.precision,
        "prompt_length": len(ids),
        "image_positions": [at for at, token in enumerate(ids) if token in fillers],
    }
    body = [json.dumps(job | forced).encode() + b"\n", *recording]
    *_, measured, _ = subject.worker.lines("bisect", body, sum(map(len, body)))
    return [block["name"] for block in json.loads(measured)["measured"]["blocks"] if block["at_fault"]]


async def large_image(subject: Subject) -> Json:
    """A 12-megapixel image is answered and replayed, and leaves nothing behind on the GPU."""
    job, costs = subject.job(jobs.texture(TWELVE_MEGAPIXELS, 0), tokens=8), {}
    held = torch.cuda.memory_allocated()
    with _measuring(costs, "answer"):
        answer = subject.worker.answer(job)
    with _measuring(costs, "replay"):
        replayed = await subject.replayed(job, answer)
    kept = (torch.cuda.memory_allocated() - held) / GIB
    return costs | {
        "passed": replayed.level == "noise" and kept < _MOST_KEPT_GIB,
        "prompt_tokens": answer.evidence["prompt_token_count"],
        "weights_gib": held / GIB,
        "kept_gib": kept,
        "clean": _figures(replayed),
    }


@contextmanager
def _measuring(costs: Json, name: str) -> Iterator[None]:
    """The peak is the GPU's memory beyond what was held before, and null on a CPU."""
    on_gpu, held, began = torch.cuda.is_available(), torch.cuda.memory_allocated(), time.monotonic()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    yield
    peak = (torch.cuda.max_memory_allocated() - held) / GIB if on_gpu else None
    costs[name] = {"seconds": time.monotonic() - began, "peak_gib": peak}
