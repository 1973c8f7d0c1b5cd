"""Faults planted inside real engines' models, and clean models, each put through a bisect.

`python -m benchmarks.inside_the_model [--scenes N] [--clean N] [--faults NAME ...] [TARGET ...]`. A target
is ENGINE:MODEL:DTYPE, where the model is `toy`, `SmolVLM` or a family. The reference is transformers in
float32. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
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
from tests.support.bisecting import answer, bisected, blamed, expected
from tests.support.model_faults import FAULTS, planted
from tests.support.paths import SMOLVLM
from tests.support.planter import Planter
from tests.support.requests import ask
from tests.support.scenes import scene, small_photo
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved, toy_folder
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Run

TARGETS = (
    *(f"transformers:toy:{dtype}" for dtype in ("float32", "float16", "bfloat16")),
    *("vllm:toy:float32", "vllm:toy:bfloat16", "lmdeploy:toy:float32"),
    *(f"transformers:{model}:bfloat16" for model in ("qwen3_vl_moe", "gemma3", "llava", "SmolVLM")),
)
ONE_TILE = {"processor": {"do_image_splitting": False}}
MOST_ANSWERS = 5
FILES = ModelFiles()
Plant = Callable[[str], AbstractContextManager[None]]


@asynccontextmanager
async def started(
    engine: str, folder: str, dtype: str, attention: str = "eager"
) -> AsyncIterator[tuple[Any, Plant]]:
    if engine == "transformers":
        own = ONE_TILE if folder == SMOLVLM else {}
        async with threaded_worker(folder, FILES, dtype=dtype, attention=attention, **own) as worker:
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


def outcome_of(run: Run, wanted: list[Any]) -> str:
    found = blamed(run)
    if found == wanted:
        return "proven"
    if any(one[0] == "proven" and one[1:] != wanted[0][1:] for one in found):
        return "wrong"
    return "unproven" if found else "unseen"


async def survey(target: str, home: Path, store: RunStore, asked: argparse.Namespace) -> Counter[str]:
    engine, model, dtype = target.split(":")
    known = {"toy": toy_folder, "SmolVLM": lambda: SMOLVLM}
    folder = str(known[model]() if model in known else families.build(model, home / target.replace(":", "-")))
    counts, scenes = Counter[str](), (conversation(model, number) for number in itertools.count())
    async with (
        started("transformers", folder, "float32", "sdpa") as (hf, _),
        started(engine, folder, dtype) as (prod, plant),
    ):
        runner = Runner(pool_of({"hf": hf, "prod": prod}, FILES), store)

        async def compare() -> Run:
            return await runner.finished((await runner.start(*next(scenes), depth="full")).id)

        for _ in range(asked.clean):  # a clean run has no bisect, so one is forced as well
            measured = await bisected(hf, prod, *next(scenes))
            named = [*(one.name for one in measured.blocks if one.at_fault), *blamed(await compare())]
            named += ["positions"] * bool(measured.other_positions)
            counts["clean, named" if named else "clean"] += 1
            if named:
                print(f"  clean: {named}", [round(one.floors, 1) for one in measured.blocks])
        for where in [*asked.faults] * asked.scenes:
            with plant(where):
                run = await compare()
            counts[outcome := outcome_of(run, expected(where, hf.engine.model))] += 1
            if outcome != "proven":
                print(f"  {where}: {outcome}, {run.verdict}, {blamed(run)}")
                print(*(f"    {one.outcome} {one.error or ''}" for one in run.experiments), sep="\n")
    return counts


async def timed(work: Awaitable[object]) -> float:
    """Processor time. Both engines are in this process."""
    began = time.process_time()
    await work
    return time.process_time() - began


async def cost(store: RunStore, asked: argparse.Namespace) -> float:
    """Returns the dearest bisect, in reference answers."""
    ratios = []
    for dtype in ("float32", "bfloat16"):
        async with (
            started("transformers", SMOLVLM, "float32", "sdpa") as (hf, _),
            started("transformers", SMOLVLM, dtype, "sdpa") as (prod, plant),
        ):
            runner = Runner(pool_of({"hf": hf, "prod": prod}, FILES), store)
            for number, where in enumerate(asked.faults):
                request, blobs = ask(
                    small_photo(number), "Describe the image in detail.", max_tokens=asked.tokens
                )
                one = await timed(answer(hf, Job(request.conversation, request.decoding, blobs)))
                with plant(where):
                    run = await runner.finished((await runner.start(request, blobs)).id)
                    whole = await timed(runner.diagnose(run.id)) + await timed(runner.finished(run.id))
                    ratios.append(await timed(bisected(hf, prod, request, blobs)) / one)
                said = (
                    f"a bisect costs {ratios[-1]:.1f} answers of {one:.1f} s, and Diagnose {whole / one:.1f}"
                )
                print(f"{dtype:<10}{where:<11}{said}", flush=True)
    return max(ratios)


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="TARGET")
    parser.add_argument("--scenes", type=int, default=3)
    parser.add_argument("--clean", type=int, default=6)
    parser.add_argument("--faults", nargs="*", default=list(FAULTS), choices=list(FAULTS))
    parser.add_argument("--cost", action="store_true", help="time a bisect on SmolVLM instead")
    parser.add_argument("--tokens", type=int, default=64, help="in an answer, with --cost")
    asked, total = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        with open_store(Config()) as store:
            if asked.cost:
                return await cost(store, asked) > MOST_ANSWERS
            for target in asked.targets:
                total += (counts := await survey(target, Path(home), store, asked))
                print(f"{target:<36}{dict(sorted(counts.items()))}", flush=True)
    print(f"{'all':<36}{dict(sorted(total.items()))}")
    return bool(total.keys() - {"clean", "proven"})


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
