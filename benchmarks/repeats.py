"""False alarms and power of `--samples`, behind a plain API: python -m benchmarks.repeats"""

import argparse
import asyncio
import os
import tempfile
from collections import Counter
from dataclasses import replace
from typing import Any

from backends.registry import build_pool
from benchmarks.bug_reports.own_engine.engine import Engine
from benchmarks.bug_reports.own_engine.server import serving
from benchmarks.fault_zoo.engines import Engines
from cli.wiring import open_store
from tests.support.altered import Altered, pool_of
from tests.support.requests import ask
from tests.support.toy import COLOURS, picture, saved
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.backend import Backend
from vlmdiff.schema.job import Job

HOT = {"temperature": 1.5}
CLEAN: list[dict[str, Any]] = [
    {"temperature": 1},
    HOT,
    {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "repetition_penalty": 1.05},
    {"temperature": 2, "top_k": 3},
    {"temperature": 1.5, "top_p": 0.9},
    {"temperature": 1.5, "min_p": 0.05},
    {"temperature": 1.2, "repetition_penalty": 1.3, "presence_penalty": 1, "frequency_penalty": 0.5},
    {"temperature": 0.05},
]
FAULTS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "temperature 1.5 for 1": ({"temperature": 1}, HOT),
    "temperature 1 for 1.5": (HOT, {"temperature": 1}),
    "temperature 0.5 for 1": ({"temperature": 1}, {"temperature": 0.5}),
    "a hidden top-k of 5": (HOT, {"top_k": 5}),
    "top-k of 3 ignored": (HOT | {"top_k": 3}, {"top_k": 0}),
    "greedy": ({"temperature": 1}, {"temperature": 0}),
    "a fixed seed": ({"temperature": 1}, {"seed": 7}),
}
"""What is asked for, and what the server uses in its place."""
QUESTIONS = ("Describe the image.", "What do you see?", "Locate the shape.")
OPEN_QUESTIONS = ("Tell me a story.", "Name some animals.", "What is a good holiday?")
"""For SmolVLM, with no image, since each repeat would pay for the vision model."""


async def engine_named(engines: Engines, name: str) -> Backend:
    if name != "own":
        return await engines.get(name)
    url = engines.enter_context(serving(Engine("bfloat16"), "plain", ""))
    pool = build_pool(Config(model=engines.model, backends={"own": BackendConfig(engine="openai", url=url)}))
    engines.push_async_callback(pool.close)
    await pool.get("own").backend.ready()
    return pool.get("own").backend


async def measure(runner: Runner, model: str, trial: int, asked: dict[str, Any], samples: int) -> str:
    image = saved(picture(list(COLOURS)[trial % len(COLOURS)], side=56))
    parts = (image, QUESTIONS[trial % 3]) if model == "toy" else (OPEN_QUESTIONS[trial % 3],)
    request, blobs = ask(*parts, max_tokens=16, seed=1000 * trial, **asked)
    run = await runner.finished((await runner.start(request.replace(samples=samples), blobs)).id)
    assert run.answered and not run.diagnosis.note, run.diagnosis.note
    repeats = run.result("server").repeats
    assert repeats and repeats.test, run.result("server").verdict_reason
    return run.verdict + ", rejected" * repeats.test.rejected


async def main(model: str, engine: str, view: str, samples: int, trials: int, only: str | None) -> None:
    forced: dict[str, Any] = {}

    async def resample(job: Job, _: Backend) -> Job:
        """With other seeds than the reference's, which would give the same draws in the same engine."""
        return replace(job, decoding=job.decoding.replace(**{"seed": job.decoding.seed + 500} | forced))

    async with Engines(model) as engines:
        server = Altered(await engine_named(engines, engine), resample, view=view, model=engines.model)
        pool = pool_of({"hf": await engines.get("hf"), "server": server}, engines.files)
        runner = Runner(pool, engines.enter_context(open_store(Config())))
        if only != "faults":
            cases = enumerate(CLEAN * trials)
            clean = Counter([await measure(runner, model, at, asked, samples) for at, asked in cases])
            print(f"clean: {dict(clean)}", flush=True)
        for name, (asked, forced) in FAULTS.items() if only != "clean" else ():  # noqa: B007
            found = Counter([await measure(runner, model, at, asked, samples) for at in range(trials)])
            print(f"{name}: {dict(found)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=("toy", "SmolVLM"), default="toy")
    parser.add_argument("--engine", default="own", help='Or one of the fault zoo, such as "hf bfloat16".')
    parser.add_argument("--view", choices=("plain", "text"), default="plain")
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--trials", type=int, default=6, help="For each clean setting and each fault.")
    parser.add_argument("--only", choices=("clean", "faults"))
    with tempfile.TemporaryDirectory() as os.environ["VLMDIFF_HOME"]:
        asyncio.run(main(**vars(parser.parse_args())))
