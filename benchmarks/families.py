"""Clean comparisons and planted faults on a tiny random checkpoint of each family.

`python -m benchmarks.families [--scenes N] [--tokens N] [--view plain] [FAMILY ...]`. The engine under test
is transformers in bfloat16 with eager attention. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from backends.vocabulary import ModelFiles
from cli.wiring import open_store
from storage.runs.store import RunStore
from tests.support.altered import Altered, pool_of
from tests.support.families import FAMILIES, build
from tests.support.scenes import scene
from tests.support.threaded_worker import threaded_worker
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides

FAULTS = {"chat_template": Overrides(system="Be brief."), "image_pixels": Overrides(images=("bgr",))}


async def survey(folder: Path, dtype: str, store: RunStore, asked: argparse.Namespace) -> Counter[str]:
    files, counts = ModelFiles(), Counter[str]()
    async with (
        threaded_worker(folder, dtype=dtype) as reference,
        threaded_worker(folder, dtype="bfloat16", attention="eager") as other,
    ):

        async def compare(number: int, depth: Depth, *faults: Overrides) -> Run:
            runner = Runner(
                pool_of({"hf": reference, "prod": Altered(other, *faults, view=asked.view)}, files), store
            )
            return await runner.finished((await runner.start(*scene(number, asked.tokens), depth=depth)).id)

        for number in range(asked.scenes):
            counts[(await compare(number, "replay")).verdict] += 1
        for number, (cause, fault) in enumerate(FAULTS.items()):
            found = [f for f in (await compare(number, "full", fault)).findings if f.backend == "prod"]
            alone = [finding.cause for finding in found] == [cause]
            counts[f"fault {found[0].status}" if alone else "fault missed"] += 1
    return counts


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), metavar="FAMILY")
    parser.add_argument("--scenes", type=int, default=15)
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--view", choices=("full", "plain"), default="full")
    asked, total = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        with open_store(Config()) as store:
            for name in asked.families:
                folder = build(name, Path(home, name))
                for dtype in ("float32", "bfloat16"):
                    total += (counts := await survey(folder, dtype, store, asked))
                    print(f"{name:<14}{dtype:<10}{dict(sorted(counts.items()))}", flush=True)
    print(f"{'all':<24}{dict(sorted(total.items()))}")
    undecided = total["inconclusive"] > (total["identical"] + total["noise"]) / 9
    return bool(total["mismatch"] or total["fault missed"] or undecided)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
