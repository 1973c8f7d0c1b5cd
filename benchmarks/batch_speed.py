"""How much longer a batch takes than its slowest engine driven directly: python -m benchmarks.batch_speed

Three simulated engines, diagnosis off. The batch's time runs from opening the cases file to the last
case being recorded, with every run stored. The direct client only reads the streams; it parses nothing.
"""

import argparse
import asyncio
import base64
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from PIL import Image

from cli.wiring import build_runner, open_store
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from tests.support.simulated import MODEL, Simulator
from vlmdiff.batches.batch import Plan
from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.execution.service import Batches
from vlmdiff.batches.reading.sources import from_path
from vlmdiff.batches.reports.summary import summarise
from vlmdiff.config.file import Config, parse_config

TARGET = 1.10
RATES = {"equal": (50, 50, 50), "unequal": (200, 100, 50)}
"""Each engine's tokens a second."""


def write_cases(folder: Path, count: int) -> Path:
    """Each has its own 448x448 JPEG, of about 60 kB."""
    noise = random.Random(0)
    with (folder / "cases.jsonl").open("w") as cases:
        for number in range(count):
            Image.frombytes("RGB", (112, 112), noise.randbytes(112 * 112 * 3)).resize((448, 448)).save(
                folder / f"{number}.jpg"
            )
            print(json.dumps({"image": f"{number}.jpg", "prompt": f"Describe picture {number}."}), file=cases)
    return folder / "cases.jsonl"


async def directly(url: str, cases: Path, concurrency: int, tokens: int) -> float:
    async def worker() -> None:
        for case in map(json.loads, lines):
            data = base64.b64encode((cases.parent / case["image"]).read_bytes()).decode()
            image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}
            messages = [{"role": "user", "content": [image, {"type": "text", "text": case["prompt"]}]}]
            body = {"model": MODEL, "messages": messages, "stream": True, "max_tokens": tokens}
            reply = await client.post(f"{url}/v1/chat/completions", json=body | {"logprobs": True})
            assert reply.content.endswith(b"[DONE]\n\n")

    async with httpx.AsyncClient(trust_env=False, timeout=300) as client:
        began = time.perf_counter()
        with cases.open() as lines:
            await asyncio.gather(*(worker() for _ in range(concurrency)))
        return time.perf_counter() - began


async def as_a_batch(config: Config, cases: Path, tokens: int) -> tuple[float, float, list[float]]:
    """Its seconds, the cores that it kept busy, and this process's MB at each quarter."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        with open_store(config) as store:
            runner, queries = build_runner(config, store), SqlBatchQueries(store.database)
            async with runner, Batches(runner, SqlBatchStore(store), queries) as batches:
                await runner.pool.start()
                began, busy, memory = time.perf_counter(), time.process_time(), []
                batch = await batches.create("speed", Plan(depth="static", representatives=0), "local")
                await batches.begin(batch, from_path(cases, ReadingOptions(max_tokens=tokens), config.limits))
                async for batch in batches.watch(batch.id):  # noqa: B020
                    while len(memory) < 4 * batch.finished // batch.cases:
                        memory.append(psutil.Process().memory_info().rss / 1e6)
                seconds = time.perf_counter() - began
                cores = (time.process_time() - busy) / seconds
            outcomes = summarise(batch, queries).outcomes
            assert "error" not in outcomes and sum(outcomes.values()) == batch.cases, outcomes
            return seconds, cores, memory


async def measure(simulator: Simulator, cases: Path, name: str, options: argparse.Namespace) -> float:
    rates, tokens, setting = RATES[name], options.tokens, f"concurrency = {options.concurrency}"
    tables = (
        simulator.backend(f"e{i}", settings=setting, tokens=tokens, rate=r) for i, r in enumerate(rates)
    )
    config, ratios = parse_config("".join(tables).encode(), "the benchmark's config"), []
    for _ in range(options.repeats):
        slowest = simulator.url(tokens=tokens, rate=min(rates))
        direct = await directly(slowest, cases, options.concurrency, tokens)
        seconds, cores, memory = await as_a_batch(config, cases, tokens)
        ratios.append(seconds / direct)
        print(
            f"{name} {rates} tokens/s: direct {direct:.1f} s, batch {seconds:.1f} s, ratio {ratios[-1]:.3f}; "
            f"{cores:.2f} cores; MB by quarter {' '.join(f'{mb:.0f}' for mb in memory)}",
            flush=True,
        )
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"cases": 400, "tokens": 100, "concurrency": 8, "repeats": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--engines", choices=list(RATES), action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Simulator() as simulator:
        cases = write_cases(Path(folder), options.cases)
        worst = max(
            asyncio.run(measure(simulator, cases, name, options)) for name in options.engines or RATES
        )
    print(f"Worst ratio {worst:.3f}; the target is {TARGET:.2f} or less.")
    raise SystemExit(worst > TARGET)


if __name__ == "__main__":
    main()
