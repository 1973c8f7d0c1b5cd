"""Run one half of the zoo through the real Runner, and print each outcome and the table."""

import argparse
import asyncio
import os
import tempfile
from dataclasses import replace

from rich.console import Console

from benchmarks.fault_zoo import scoring
from benchmarks.fault_zoo.engines import Engines
from benchmarks.fault_zoo.planting import Specimen
from benchmarks.fault_zoo.specimens import specimens
from cli.runs.terminal import print_run
from cli.wiring import open_store
from tests.support.altered import Altered, pool_of
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner
from vlmdiff.runs.store import Store
from vlmdiff.schema.run import Run

HALVES = ("calibration", "held-out")


async def examine(engines: Engines, store: Store, specimen: Specimen, view: str) -> tuple[Run, Run]:
    """The run after the automatic verdict, and after Diagnose with the time of both."""
    real = await engines.get(specimen.engine, specimen.request_fields)
    engine = Altered(real, *specimen.faults(), view=view, garble=specimen.garble, model=engines.model)
    runner = Runner(pool_of({"reference": await engines.get("hf"), "engine": engine}, engines.files), store)
    # One after the other, so that the reference's time is its own.
    backends = runner.pool.backends
    backends["engine"] = replace(backends["engine"], scheduler=backends["reference"].scheduler)
    automatic = await runner.finished((await runner.start(*specimen.scene)).id)
    if not automatic.answered:
        raise SystemExit(f"{specimen.name}: {[result.error for result in automatic.results]}")
    if automatic.verdict in ("identical", "noise"):
        return automatic, automatic
    await runner.diagnose(automatic.id)
    full = await runner.finished(automatic.id)
    seconds = automatic.diagnosis.seconds + full.diagnosis.seconds
    return automatic, full.replace(diagnosis=full.diagnosis.replace(seconds=seconds))


async def main(options: argparse.Namespace, store: Store) -> None:
    outcomes = []
    for model in options.models:
        async with Engines(model) as engines:
            vocabulary = await engines.files.get(engines.model)
            for specimen in specimens(model, vocabulary, HALVES.index(options.half)):
                if not any(word in f"{specimen.engine}: {specimen.name}" for word in options.only):
                    continue
                for view in scoring.VIEWS:
                    automatic, full = await examine(engines, store, specimen, view)
                    labels = (model, specimen.engine, specimen.name, view)
                    outcomes.append(scoring.outcome(labels, specimen.causes, automatic, full))
                    print(outcomes[-1].line(), flush=True)
                    if options.verbose and (specimen.causes or full.verdict not in ("identical", "noise")):
                        print_run(full, Console(width=150))
    print(scoring.table(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fault_zoo", description=__doc__)
    parser.add_argument("--half", choices=HALVES, default=HALVES[1])
    parser.add_argument("--models", nargs="+", choices=("toy", "SmolVLM"), default=("toy", "SmolVLM"))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="Only specimens whose 'engine: name' has one of these."
    )
    parser.add_argument("--verbose", action="store_true", help="Print the runs too.")
    with tempfile.TemporaryDirectory() as os.environ["VLMDIFF_HOME"], open_store(Config()) as opened:
        asyncio.run(main(parser.parse_args(), opened))
