"""Faults planted inside real engines' models, and clean models, each put through a bisect.

`python -m benchmarks.inside_the_model [--scenes N] [--clean N] [--faults NAME ...] [TARGET ...]`. A target
is ENGINE:MODEL:DTYPE, where the model is `toy`, `SmolVLM` or a family. The reference is transformers in
float32. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from backends.registry import build_pool
from backends.vocabulary import ModelFiles
from cli.wiring import open_store
from storage.runs.store import RunStore
from tests.engines.support import configs
from tests.support import families
from tests.support.altered import pool_of
from tests.support.bisecting import bisected, blamed, expected
from tests.support.model_faults import FAULTS, planted
from tests.support.paths import SMOLVLM
from tests.support.planter import Planter
from tests.support.requests import ask
from tests.support.scenes import scene
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved, toy_folder
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner

TARGETS = (
    *(f"transformers:toy:{dtype}" for dtype in ("float32", "float16", "bfloat16")),
    *("vllm:toy:float32", "vllm:toy:bfloat16", "lmdeploy:toy:float32"),
    *(f"transformers:{model}:bfloat16" for model in ("qwen3_vl_moe", "gemma3", "llava", "SmolVLM")),
)
ONE_TILE = {"processor": {"do_image_splitting": False}}
Plant = Callable[[str], AbstractContextManager[None]]


@asynccontextmanager
async def started(engine: str, folder: str, dtype: str) -> AsyncIterator[tuple[Any, Plant]]:
    if engine == "transformers":
        own = ONE_TILE if folder == SMOLVLM else {}
        async with threaded_worker(folder, ModelFiles(), dtype=dtype, attention="eager", **own) as worker:
            yield worker, lambda name: planted(worker.engine.model, FAULTS[name])
        return
    with tempfile.TemporaryDirectory() as orders:
        planter = Planter(Path(orders))
        config = getattr(configs, engine)(
            folder, env=planter.env, **({"dtype": dtype} if engine == "vllm" else {})
        )
        backend = build_pool(Config(backends={engine: config})).get(engine).backend
        try:
            await backend.ready()
            yield backend, planter.planted
        finally:
            await backend.close()


def conversation(model: str, number: int) -> Any:
    """A new picture each time, so that no cache holds what an earlier fault made."""
    if model != "toy":
        return scene(number, 10)
    colour, shape = ("red", "green", "blue")[number % 3], ("square", "circle")[number % 2]
    image = picture(colour, shape)
    image.putpixel((0, 0), (255 - number % 16, 255 - number // 16 % 16, 255))
    return ask(saved(image), ("Describe the image.", "Locate the shape.")[number // 3 % 2], max_tokens=16)


async def survey(target: str, home: Path, store: RunStore, asked: argparse.Namespace) -> Counter[str]:
    engine, model, dtype = target.split(":")
    known = {"toy": toy_folder, "SmolVLM": lambda: SMOLVLM}
    folder = str(known[model]() if model in known else families.build(model, home / target.replace(":", "-")))
    files, counts, numbers = ModelFiles(), Counter[str](), iter(range(10**6))
    async with (
        threaded_worker(folder, files, dtype="float32", **(ONE_TILE if model == "SmolVLM" else {})) as hf,
        started(engine, folder, dtype) as (prod, plant),
    ):
        runner = Runner(pool_of({"hf": hf, "prod": prod}, files), store)

        async def compare(depth: Any) -> Any:
            return await runner.finished(
                (await runner.start(*conversation(model, next(numbers)), depth=depth)).id
            )

        for _ in range(asked.clean):
            run, measured = (
                await compare("full"),
                await bisected(hf, prod, *conversation(model, next(numbers))),
            )
            named = [*(one.name for one in measured.blocks if one.at_fault), *blamed(run)]
            named += ["positions"] * bool(measured.other_positions)
            counts["clean, named" if named else "clean"] += 1
            if named or asked.verbose:
                print(
                    f"  clean: {named}",
                    [round(one.floors, 1) for one in measured.blocks],
                    measured.other_angles,
                )
        for where in [*asked.faults] * asked.scenes:
            with plant(where):
                run = await compare("full")
            found, wanted = blamed(run), expected(where, hf.engine.model)
            wrong = any(one[0] == "proven" and one[1:] != wanted[0][1:] for one in found)
            outcome = "proven" if found == wanted else "wrong" if wrong else "unproven" if found else "unseen"
            counts[outcome] += 1
            if outcome != "proven" or asked.verbose:
                print(f"  {where}: {outcome}, {run.verdict}, {found}")
            for line in (
                f"{one.outcome} {one.error or ''}"
                for one in run.experiments
                if asked.verbose or outcome != "proven"
            ):
                print(f"    {line}")
            if outcome != "proven" or asked.verbose:
                print("   ", [round(one.floors, 1) for finding in run.findings[:1] for one in finding.blocks])
    return counts


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="TARGET")
    parser.add_argument("--scenes", type=int, default=3)
    parser.add_argument("--clean", type=int, default=6)
    parser.add_argument("--faults", nargs="*", default=list(FAULTS), choices=list(FAULTS))
    parser.add_argument("--verbose", action="store_true")
    asked, total = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        with open_store(Config()) as store:
            for target in asked.targets:
                total += (counts := await survey(target, Path(home), store, asked))
                print(f"{target:<36}{dict(sorted(counts.items()))}", flush=True)
    print(f"{'all':<36}{dict(sorted(total.items()))}")
    return bool(total.keys() - {"clean", "proven"})


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
