"""`python -m benchmarks.gpu_smoke [-o FILE] [MODEL ...]`. Exits 1 unless every check ran and passed."""

import argparse
import asyncio
import math
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path

import torch
import transformers

from backends.workers.server import Json
from benchmarks.gpu_smoke import checkpoints, checks, jobs
from benchmarks.gpu_smoke.checkpoints import ARCHITECTURES
from benchmarks.gpu_smoke.checks import GIB, Subject
from benchmarks.gpu_smoke.report import Report
from benchmarks.gpu_smoke.worker import in_its_own_process, in_this_process
from tests.support.toy import toy_folder
from vlmdiff.schema.steps import Precision

Check = Callable[[Subject], Awaitable[Json]]
MODELS = ("toy", "fp8", *ARCHITECTURES)
MOST_SECONDS = 450
"""With the imports before it, that is eight minutes."""
_BESIDE_THE_WEIGHTS = 10 * GIB
_USUAL: tuple[Check, ...] = (checks.worker, checks.replay, checks.floors)


async def examine(
    report: Report, name: str, folder: Path, dtype: Precision, chosen: tuple[Check, ...]
) -> None:
    """A float32 model is the reference of engines in bfloat16, and runs in a process of its own."""
    start = in_its_own_process if dtype == "float32" else in_this_process
    with ExitStack() as running:
        with report.check(name, dtype, "load") as loading:
            worker = running.enter_context(start(folder, dtype))
            loading["passed"] = True
        if not loading["passed"]:
            return
        trained = name == "toy"
        scenes = checks.MOST_SCENES if trained else 1
        subject = Subject(worker, "bfloat16" if dtype == "float32" else dtype, trained, scenes)
        for check in chosen:
            with report.check(name, dtype, check.__name__) as figures:
                figures |= await check(subject)


async def toy(report: Report) -> None:
    await examine(report, "toy", toy_folder(), "float32", _USUAL)
    await examine(report, "toy", toy_folder(), "bfloat16", (*_USUAL, checks.bisect))
    await examine(report, "toy", toy_folder(), "float16", _USUAL)


def fp8(report: Report, folder: Path) -> None:
    """An FP8 checkpoint gives the very logprobs of the weights that it stands for."""
    with report.check("fp8", "bfloat16", "dequantised") as figures:
        checkpoints.build(ARCHITECTURES["dense"], folder / "plain", tiny=True)
        checkpoints.build_fp8(folder / "plain", folder / "fp8")
        answers = []
        for form in ("plain", "fp8"):
            with in_this_process(folder / form, "bfloat16") as worker:
                answers.append(worker.answer(jobs.job_for(jobs.texture((256, 192), 0), 8, trained=False)))
        figures["passed"] = answers[0].steps == answers[1].steps and not answers[1].evidence["notes"]


async def architecture(report: Report, name: str, folder: Path) -> None:
    on_gpu = torch.cuda.is_available()
    with report.check(name, "bfloat16", "build") as building:
        room = torch.cuda.mem_get_info()[0] - _BESIDE_THE_WEIGHTS if on_gpu else math.inf
        report.models[name] = checkpoints.build(ARCHITECTURES[name], folder, not on_gpu, room)
        building["passed"] = True
    if building["passed"]:
        await examine(report, name, folder, "bfloat16", (*_USUAL, checks.bisect, checks.large_image))
        await examine(report, name, folder, "float16", (checks.floors,))


async def run(report: Report, models: list[str]) -> None:
    for name in models:
        with tempfile.TemporaryDirectory(prefix="vlmdiff-") as folder:
            if name == "toy":
                await toy(report)
            elif name == "fp8":
                fp8(report, Path(folder))
            else:
                await architecture(report, name, Path(folder))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", metavar="MODEL", help=f"Any of {', '.join(MODELS)}. Default: all."
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-smoke.json"))
    asked = parser.parse_args()
    if unknown := [name for name in asked.models if name not in MODELS]:
        parser.error(f"There is no model {unknown[0]!r}. Choose from {', '.join(MODELS)}.")
    try:
        report = Report(asked.output)
    except OSError as error:
        parser.error(f"{asked.output} cannot be written: {error.strerror}.")
    transformers.logging.disable_progress_bar()
    timer = threading.Timer(MOST_SECONDS, report.run_out_of_time)
    timer.daemon = True
    timer.start()
    asyncio.run(run(report, asked.models or list(MODELS)))
    report.finish()
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
