"""A pasted answer of 16,000 tokens, and the panels of two engines' answers of that length."""

import random
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.large_inputs.long_worker import TOKEN
from benchmarks.large_inputs.measuring import Figure, Watch
from tests.support import vocabularies
from tests.support.page_client import PageClient
from tests.support.server import App, free_port

TOKENS = 16_000
MOST_KILOBYTES = 500
TEXTS = {
    "English": (vocabularies.byte_level, vocabularies.english),
    "Chinese": (vocabularies.byte_level, vocabularies.chinese),
    "byte fallback": (vocabularies.byte_fallback, vocabularies.chinese),
}


async def figures(folder: Path, scale: int) -> AsyncIterator[Figure]:
    for name, (make, write) in TEXTS.items():
        model = folder / name
        tokenizer = make(model)
        ids = tokenizer.encode(write(TOKENS * scale, seed=1)).ids
        # Cut between two characters, since a byte fallback spoils all the bytes next to half of one.
        cuts = (tokenizer.decode(ids[: TOKENS * scale + more]) for more in range(8))
        answer = next(text for text in cuts if "\ufffd" not in text)
        (model / "answer.txt").write_text(answer, "utf-8")
        with _app(model, TOKENS * scale // 2) as app:
            async with PageClient(app.url) as client:
                await client.finished(await client.start("Warm up.", None, ["hf"]))
                for where, pasted in _pastes(answer).items():
                    with Watch(app) as watch:
                        run_id = await client.start("Read it.", None, ["hf"], pasted)
                        await _end(client, run_id)
                    run = await client.stored(run_id)
                    assert run["results"][1]["verdict"] == "mismatch", run["results"][1]["verdict_reason"]
                    for figure in watch.times(f"pasted, {name}, {where}", scale, _last_token(run)):
                        yield figure
                if name != "Chinese":
                    async for figure in _panels(app, client, name, answer):
                        yield figure


def _pastes(answer: str) -> dict[str, str]:
    letters, chance = list(answer), random.Random(0)
    for at in range(0, len(letters), 12):
        letters[at] = chance.choice(answer)
    return {
        "the same": answer,
        "differs early": answer[:10] + answer[20:],
        "differs late": answer[:-20] + answer[-10:],
        "differs everywhere": "".join(letters),
    }


async def _panels(app: App, client: PageClient, name: str, prompt: str) -> AsyncIterator[Figure]:
    with Watch(app) as watch:
        run_id = await client.start(prompt, None, ["hf", "other"])
        await _end(client, run_id)
    for figure in watch.times(f"two engines, {name}", None):
        yield figure
    assert (await client.stored(run_id))["results"][1]["drift"]["outliers"]
    pages = {
        "Output tokens": ("output_tokens", MOST_KILOBYTES),
        "Prompt tokens": ("prompt_tokens", MOST_KILOBYTES),
        "Drift": ("drift", MOST_KILOBYTES),
        "the HTML report": ("/report", None),
        "the run as JSON": ("", None),
    }
    for title, (path, most) in pages.items():
        with Watch(app) as watch:
            if most:
                page = await client.panel(run_id, path)
            else:
                page = (await client.http.get(f"runs/{run_id}{path}")).raise_for_status().text
        for figure in watch.times(f"{title}, {name}", None):
            yield figure
        yield Figure(f"{title}, {name}", "size", len(page.encode()) / 1e3, "kB", most)


async def _end(client: PageClient, run_id: str) -> None:
    async for _ in client.watch(run_id):
        pass


def _last_token(run: dict[str, Any]) -> float:
    """When the reference's answer ended. What follows is storing, judging and showing."""
    timings = run["results"][0]["timings"]
    return datetime.fromisoformat(run["created_at"]).timestamp() + timings["waited"] + timings["total"]


@contextmanager
def _app(model: Path, parts_at: int) -> Iterator[App]:
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.large_inputs.long_worker", str(port), str(model)]
    backend = f'engine = "transformers"\nurl = "http://127.0.0.1:{port}"\napi_key_env = "WORKER_TOKEN"\n'
    config = f"[backends.hf]\n{backend}[backends.other]\n{backend}"
    config += f"overrides.processor.parts_at = {parts_at}\n"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            with App(model / "app", config, {"WORKER_TOKEN": TOKEN}) as app:
                yield app
        finally:
            worker.kill()
