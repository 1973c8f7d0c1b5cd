"""False alarms and power of `--samples`, on the toy behind a plain API: python -m benchmarks.repeats"""

import argparse
import asyncio
import itertools
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from backends.registry import build_pool
from benchmarks.bug_reports.own_engine.engine import Engine
from benchmarks.bug_reports.own_engine.server import serving
from benchmarks.bug_reports.own_engine.settings import Settings
from cli.wiring import open_store
from tests.support.requests import ask
from tests.support.toy import COLOURS, picture, saved, toy_folder
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner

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


@dataclass
class Forced:
    settings: dict[str, Any] = field(default_factory=dict)


class Resampler(Engine):
    def __init__(self, forced: Forced) -> None:
        super().__init__("bfloat16")
        self.forced = forced

    def settle(self, settings: Settings) -> Settings:
        return replace(settings, **self.forced.settings)


async def measure(runner: Runner, trial: int, asked: dict[str, Any], samples: int) -> str:
    image = saved(picture(list(COLOURS)[trial % len(COLOURS)], side=56))
    request, blobs = ask(image, QUESTIONS[trial % len(QUESTIONS)], max_tokens=16, seed=1000 * trial, **asked)
    run = await runner.finished((await runner.start(request.replace(samples=samples), blobs)).id)
    assert run.answered and not run.diagnosis.note, run.diagnosis.note
    repeats = run.result("server").repeats
    assert repeats and repeats.test, run.result("server").verdict_reason
    return run.verdict + ", rejected" * repeats.test.rejected


async def main(samples: int, trials: int, habit: str) -> None:
    forced = Forced()
    with serving(Resampler(forced), "plain", habit) as url, open_store(Config()) as store:
        backends = {
            "hf": BackendConfig(engine="transformers"),
            "server": BackendConfig(engine="openai", url=url),
        }
        async with Runner(build_pool(Config(model=str(toy_folder()), backends=backends)), store) as runner:
            cases = enumerate(itertools.chain.from_iterable([asked] * trials for asked in CLEAN))
            clean = Counter([await measure(runner, trial, asked, samples) for trial, asked in cases])
            print(f"clean: {dict(clean)}", flush=True)
            for name, (asked, forced.settings) in FAULTS.items():
                found = Counter([await measure(runner, trial, asked, samples) for trial in range(trials)])
                print(f"{name}: {dict(found)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--trials", type=int, default=6, help="For each clean setting and each fault.")
    parser.add_argument("--habit", default="", help='Of the server, such as "no logprobs".')
    with tempfile.TemporaryDirectory() as os.environ["VLMDIFF_HOME"]:
        asyncio.run(main(**vars(parser.parse_args())))
