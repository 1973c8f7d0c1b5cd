"""Are faults that only resemble a known mechanism proven as that mechanism, or put in the wrong place?

`python -m benchmarks.near_misses [--only PATTERN] [--verbose]`. Exits 1 if anything wrong is claimed.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatch
from itertools import product

from backends.vocabulary import ModelFiles
from benchmarks.near_misses.faults import FAULTS, Fault
from cli.wiring import open_store
from tests.support.altered import Altered, pool_of
from tests.support.requests import ask
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved, toy_folder
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.run import Run

SETUPS = (("bfloat16", "plain"), ("float32", "full"))
SCENES = (
    (("green", "triangle", "top right"), "Describe the image."),
    (("red", "circle", "bottom left"), "Locate the shape."),
    (("blue", "square", "top left"), "What do you see?"),
)


def judged(finding: Finding, fault: Fault) -> str:
    if finding.cause != "model":
        return "unplaced" if finding.status == "suspected" else "WRONG cause"
    if finding.where and finding.where not in fault.places.split():
        return "WRONG proof" if finding.status == "proven" else "WRONG place"
    if finding.status == "proven":
        return "proven in kind" if finding.differences[0].name in ("", fault.kind) else "WRONG mechanism"
    return "placed" if finding.where else "unplaced"


def outcome(run: Run, fault: Fault) -> str:
    marks = [judged(finding, fault) for finding in run.findings if finding.backend == "prod"]
    return next((mark for mark in marks if "WRONG" in mark), marks[0] if marks else "no finding")


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", default="*")
    parser.add_argument("--scene", type=int, default=0, help="which request the first fault is sent")
    parser.add_argument("--verbose", action="store_true", help="show the experiments behind a wrong claim")
    asked, counts, files = parser.parse_args(), Counter[str](), ModelFiles()
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        with open_store(Config()) as store:
            async with threaded_worker(toy_folder(), dtype="float32") as reference:
                for (number, name), (dtype, view) in product(enumerate(FAULTS, asked.scene), SETUPS):
                    if not fnmatch(name, asked.only):
                        continue
                    drawn, question = SCENES[number % len(SCENES)]
                    async with threaded_worker(toy_folder(), dtype=dtype) as server:
                        FAULTS[name].spoil(server.engine.model.requires_grad_(False))
                        runner = Runner(
                            pool_of({"hf": reference, "prod": Altered(server, view=view)}, files), store
                        )
                        request = ask(saved(picture(*drawn)), question, max_tokens=16)
                        run = await runner.finished((await runner.start(*request, depth="full")).id)
                    counts[mark := outcome(run, FAULTS[name])] += 1
                    said = [(f.cause, f.status, f.where, f.differences[0].name) for f in run.findings]
                    print(f"{name:<22}{dtype:<10}{view:<7}{mark:<16}{said}", flush=True)
                    for experiment in run.experiments if asked.verbose and "WRONG" in mark else ():
                        print("   ", experiment.outcome)
    print(dict(sorted(counts.items())))
    return any("WRONG" in mark for mark in counts)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
