"""Reducing a stored run, and finding the case that it was reduced to."""

import asyncio
from pathlib import Path

from cli.runs.compare import stored
from cli.runs.progress import progress
from cli.wiring import build_runner, open_store
from vlmdiff.config.file import Config
from vlmdiff.errors import NotFoundError, VlmdiffError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Run


def reduce_run(config: Config, run_id: str, column: str | None) -> Run:
    async def reduce_to_end(runner: Runner) -> Run:
        async with runner:
            run = await runner.get(run_id)
            earlier = run.reduction.run_id
            await runner.reduce(run.id, column)
            with progress() as say:
                async for run in runner.watch(run.id, 0.3):  # noqa: B020
                    say(run.diagnosis.activity or run.reduction.activity)
            if run.reduction.run_id is None or run.reduction.run_id == earlier:
                raise VlmdiffError(
                    run.reduction.error or "Another process was working on the run. Try again."
                )
            return await runner.get(run.reduction.run_id)

    with open_store(config) as store:
        return asyncio.run(reduce_to_end(build_runner(config, store)))


def reduced_case(config: Path | None, run_id: str) -> tuple[Run, Blobs]:
    """The run's latest reduced case, or the run itself if it is one."""
    run, blobs = stored(config, run_id)
    advice = f"Make one with: vlmdiff reduce {run.id}"
    if run.reduction.run_id is None:
        if run.reduced:
            return run, blobs
        raise NotFoundError(f"The run has no reduced case. {advice}")
    try:
        return stored(config, run.reduction.run_id)
    except NotFoundError:
        raise NotFoundError(f"The run's reduced case has been deleted. {advice}") from None
