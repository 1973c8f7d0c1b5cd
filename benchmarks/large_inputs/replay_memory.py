"""The memory that a replay adds to the real transformers worker, each measured in a new process."""

import asyncio
import multiprocessing
import shutil
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch
from transformers import AutoModelForImageTextToText

from benchmarks.large_inputs.large_images import TWELVE_MEGAPIXELS, full_size_toy
from benchmarks.large_inputs.measuring import Figure
from tests.backends.support import job
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved

VOCABULARY = 152_064
SHORT, LONG = 1_000, 4_000
WHOLE_LOGITS_KB = 4 * VOCABULARY / 1e3
"""What one token's row of float32 logits takes. Flat means a tenth of that."""


async def figures(folder: Path, scale: int) -> AsyncIterator[Figure]:
    model = full_size_toy(folder)
    wide, row = _with_large_vocabulary(model, folder / "wide"), "replay at a 152k vocabulary"
    short, long = (_added_megabytes(wide, None, tokens) for tokens in (SHORT, LONG * scale))
    yield Figure(row, f"{SHORT:,} tokens", short, "MB")
    yield Figure(row, f"{LONG * scale:,} tokens", long, "MB")
    yield Figure(
        row, "a token more", 1e3 * (long - short) / (LONG * scale - SHORT), "kB", WHOLE_LOGITS_KB / 10
    )

    row, (width, height) = "replay of a 12-megapixel image", TWELVE_MEGAPIXELS
    small, large = (_added_megabytes(model, (width // n, height // n), 16) for n in (2, 1))
    yield Figure(row, "3 megapixels", small, "MB")
    yield Figure(row, "12 megapixels", large, "MB")
    yield Figure(row, "their ratio", large / small, "", 4)


def _with_large_vocabulary(toy: Path, folder: Path) -> Path:
    model = AutoModelForImageTextToText.from_pretrained(toy)
    model.resize_token_embeddings(VOCABULARY, mean_resizing=False)
    model.save_pretrained(shutil.copytree(toy, folder))
    return folder


def _added_megabytes(model: Path, size: tuple[int, int] | None, tokens: int) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, model, size, tokens).result()


def _measure(model: Path, size: tuple[int, int] | None, tokens: int) -> float:
    # For an image, the kernel that a GPU falls back on in float32, which builds the whole matrix.
    torch.backends.cuda.enable_flash_sdp(size is None)
    images = [saved(picture().resize(size), "JPEG")] if size else []
    process, ended, samples = psutil.Process(), threading.Event(), list[int]()

    def sample() -> None:
        while not ended.wait(0.002):
            samples.append(process.memory_info().rss)

    async def replay() -> float:
        async with threaded_worker(model, dtype="bfloat16", timeout=3600) as reference:
            await reference.score(job("Hello"), [40], [[]], "float32")
            before = process.memory_info().rss
            threading.Thread(target=sample).start()
            try:
                await reference.score(job(*images, "Describe it."), [40] * tokens, [[]] * tokens, "float32")
            finally:
                ended.set()
        return (max(samples) - before) / 1e6

    return asyncio.run(replay())
