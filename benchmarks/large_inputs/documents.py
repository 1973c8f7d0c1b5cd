"""Diagnose on an A4 scan, and its Pixels tab. An image has no length, so `scale` changes nothing."""

from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.large_inputs.large_images import config_for, full_size_toy, scan
from benchmarks.large_inputs.measuring import Figure, Watch
from tests.support.page_client import PageClient
from tests.support.server import App

MOST_MEGABYTES = 400
FAULTS = {"bgr": "bgr", "jpeg": "jpeg:75"}
"""The first is recognised at sight. The second is found only after a dozen other steps were tried."""


async def figures(folder: Path, scale: int) -> AsyncIterator[Figure]:
    config = config_for(full_size_toy(folder), hf=[], **{name: [step] for name, step in FAULTS.items()})
    with App(folder / "app", config) as app:
        async with PageClient(app.url) as client:
            image = await client.upload(scan(), "scan.jpg")
            for name, step in FAULTS.items():
                with Watch(app) as watch:
                    run_id = await client.start("Describe the image.", image, ["hf", name], max_tokens=8)
                    await client.finished(run_id)
                    await client.click("diagnose", run_id)
                    run = await client.finished(run_id)
                assert run["findings"][0]["differences"][0]["name"] == step, run["findings"]
                row = f"Send and Diagnose, A4 scan, {step}"
                for figure in (*watch.times(row, None), watch.memory(row, MOST_MEGABYTES)):
                    yield figure
                with Watch(app) as watch:
                    tab = await client.panel(run_id, "pixels")
                assert "2492×3500" in tab and "Difference map" in tab
                row = f"its Pixels tab, {step}"
                for figure in (*watch.times(row, 1), watch.memory(row, MOST_MEGABYTES)):
                    yield figure
