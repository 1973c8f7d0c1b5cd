"""How much the Compare page adds to three engines' own time: `python -m benchmarks.compare_speed`.

The engines are simulated, over HTTP: 400 tokens at 50 a second, with top-5 logprobs. Runs are logged, each
with an image. The engines, the app and the users share this machine's cores.
"""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import numpy
import psutil
from playwright.async_api import Page, async_playwright, expect

from benchmarks.plain_gradio import chat_body, client
from tests.support import chromium
from tests.support.compare_page import SEND, ComparePage
from tests.support.page_client import PageClient
from tests.support.server import App, free_port, wait_until
from tests.support.simulated import Simulator
from tests.support.toy import picture, saved

PACED, QUICK = ["a", "b", "c"], ["quick-a", "quick-b", "quick-c"]
QUESTION = "Read the invoice."
IMAGE = saved(picture(side=896))
_ANSWER = re.compile(r'(?:data-streaming|run-text")>([^<]*)')
PLAIN = {"plain Gradio": "answer", "throttled Gradio": "throttled"}
IN_THE_PAGE = Path(__file__).with_name("time_answers.js").read_text()


@dataclass(frozen=True)
class Timing:
    """Seconds from sending until every column has its first token, and its last."""

    first: float
    full: float


class Stopwatch:
    def __init__(self) -> None:
        self.began, self.first, self.full = time.perf_counter(), None, None

    def see(self, texts: list[str]) -> None:
        elapsed = time.perf_counter() - self.began
        self.first = self.first or (elapsed if all(texts) else None)
        self.full = self.full or (elapsed if all(text.endswith("END.") for text in texts) else None)

    def timing(self) -> Timing:
        assert self.full, "an answer was not whole"
        return Timing(self.first, self.full)


async def direct(urls: list[str], users: int) -> list[Timing]:
    async def read(url: str, watch: Stopwatch, texts: list[str], column: int) -> None:
        async with client.stream("POST", f"{url}/v1/chat/completions", json=chat_body(QUESTION)) as response:
            async for data in response.aiter_raw():
                if b'"token_ids"' in data:
                    texts[column] = "END." if b"END." in data else "some"
                    watch.see(texts)

    async def user() -> Timing:
        watch, texts = Stopwatch(), [""] * len(urls)
        await asyncio.gather(*(read(url, watch, texts, column) for column, url in enumerate(urls)))
        return watch.timing()

    return await asyncio.gather(*(user() for _ in range(users)))


async def through_vlmdiff(tab: PageClient, image: dict, engines: list[str] = PACED) -> Timing:
    watch = Stopwatch()
    async for _, answers in tab.watch(await tab.start(QUESTION, image, engines, max_tokens=512)):
        watch.see([_ANSWER.search(answer[0])[1] for answer in answers])
    return watch.timing()


async def through_plain(event: str, tab: PageClient, _: None) -> Timing:
    watch = Stopwatch()
    await tab.join(event, [QUESTION])
    async for bots in tab.outputs():
        watch.see(["".join(part["text"] for part in bot[-1]["content"]) for bot in bots])
    return watch.timing()


async def at_once(url: str, users: int, ask: Callable[..., Awaitable[Timing]]) -> list[Timing]:
    """Everyone has the page open and an image attached, and then all press Send in the same moment."""
    tabs = [PageClient(url) for _ in range(users)]
    for tab in tabs:
        await (tab.load() if ask is through_vlmdiff else tab.events())
    images = [await tab.upload(IMAGE) if ask is through_vlmdiff else None for tab in tabs]
    timings = await asyncio.gather(*map(ask, tabs, images))
    for tab in tabs:
        await tab.http.aclose()
    return timings


async def vlmdiff_in_chromium(page: Page, url: str) -> Timing:
    compare = await ComparePage(page).open(url)
    await compare.open_settings()
    for name in QUICK:
        await page.get_by_role("checkbox", name=name).uncheck()
    await compare.set(max_tokens=512)
    await compare.attach(IMAGE)
    await compare.write(QUESTION)
    return Timing(**await page.evaluate(IN_THE_PAGE, [SEND, "[data-streaming], .run-text"]))


async def plain_in_chromium(event: str, page: Page, url: str) -> Timing:
    await page.goto(url)
    await page.locator(f"#{event}").wait_for()
    await page.wait_for_timeout(1000)
    return Timing(**await page.evaluate(IN_THE_PAGE, [f"#{event}", ".answer [data-testid=bot]"]))


@contextmanager
def plain_app(urls: list[str]) -> Iterator[str]:
    port = free_port()
    process = subprocess.Popen([sys.executable, "-m", "benchmarks.plain_gradio", str(port), *urls])

    def answers() -> bool:
        try:
            return httpx.get(f"http://127.0.0.1:{port}", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(answers, 120, "the plain app")
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


async def one_user(urls: list[str], app: App, plain: str | None, rounds: int) -> None:
    timings: dict[str, list[Timing]] = {}
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        browser = await chromium.launch(playwright)
        ways = [("vlmdiff", vlmdiff_in_chromium, app.url)]
        ways += [(name, partial(plain_in_chromium, event), plain) for name, event in PLAIN.items() if plain]
        for _ in range(rounds):
            timings.setdefault("direct", []).extend(await direct(urls, 1))
            for name, way, url in ways:
                page = await browser.new_page(viewport={"width": 1440, "height": 900})
                timings.setdefault(name, []).append(await way(page, url))
                await page.close()
    first = {name: statistics.median(timing.first for timing in each) for name, each in timings.items()}
    full = {name: statistics.median(timing.full for timing in each) for name, each in timings.items()}
    for name in timings:
        ratio, delay = full[name] / full["direct"], 1000 * (first[name] - first["direct"])
        print(f"1 user, Chromium, median of {rounds}: {name:17}{full[name]:6.2f} s {ratio:6.3f}x", end="")
        print(f"  first token +{delay:.0f} ms", flush=True)


async def many_users(urls: list[str], app: App, plain: str | None, users: int, rounds: int) -> None:
    process, timings = psutil.Process(app.process.pid), {"direct": await direct(urls, users), "vlmdiff": []}
    before = sum(process.cpu_times()[:2])
    for _ in range(rounds):
        timings["vlmdiff"] += await at_once(app.url, users, through_vlmdiff)
    cpu = (sum(process.cpu_times()[:2]) - before) / users / rounds
    for name, event in PLAIN.items() if plain else ():
        timings[name] = await at_once(plain, users, partial(through_plain, event))
    slow = {name: numpy.percentile([timing.full for timing in each], 95) for name, each in timings.items()}
    for name, seconds in slow.items():
        print(
            f"{users} users, 95th percentile:     {name:17}{seconds:6.2f} s {seconds / slow['direct']:6.3f}x"
        )
    print(
        f"  the app's CPU per run: {cpu * 1000:.0f} ms; its memory now: {megabytes(app):.0f} MB", flush=True
    )


def megabytes(app: App) -> float:
    return psutil.Process(app.process.pid).memory_info().rss / 1e6


async def memory(app: App, runs: int, tokens: int) -> None:
    numbers, sizes = iter(range(1, runs + 1)), {}

    async def user() -> None:
        async with PageClient(app.url) as tab:
            image = await tab.upload(IMAGE)
            for number in numbers:
                tab.session = f"tab{number}"  # as if each run had a new tab
                await through_vlmdiff(tab, image, QUICK)
                if number % max(runs // 8, 1) == 0:
                    sizes[number] = megabytes(app)

    await asyncio.gather(*(user() for _ in range(4)))
    steps = ", ".join(f"{number}: {size:.0f}" for number, size in sorted(sizes.items()))
    print(f"Memory in MB after so many more runs of {tokens} tokens: {steps}")


async def measure(options: argparse.Namespace, urls: list[str], app: App, plain: str | None) -> None:
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. The app starts with {megabytes(app):.0f} MB."
    )
    async with PageClient(app.url) as tab:  # the first run imports and connects
        await through_vlmdiff(tab, await tab.upload(IMAGE), QUICK)
    if options.rounds:
        await one_user(urls, app, plain, options.rounds)
    for users in options.users:
        await many_users(urls, app, plain, users, max(options.rounds, 1))
    await memory(app, options.runs, options.memory_tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="*", default=[20, 50])
    parser.add_argument("--rounds", type=int, default=3, help="0 leaves Chromium out")
    parser.add_argument("--runs", type=int, default=2000, help="for the memory figure")
    parser.add_argument("--memory-tokens", type=int, default=40, help="in each answer of those runs")
    parser.add_argument("--no-plain", action="store_true", help="leave out the plain Gradio app")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Simulator() as engines, ExitStack() as stack:
        roomy = "concurrency = 64"
        tables = [engines.backend(name, settings=roomy, tokens=400, rate=50) for name in PACED]
        tables += [engines.backend(name, tokens=options.memory_tokens) for name in QUICK]
        urls = [engines.url(tokens=400, rate=50) for _ in PACED]
        app = stack.enter_context(App(Path(folder), "".join(tables), {"HF_HUB_OFFLINE": "1"}))
        plain = None if options.no_plain else stack.enter_context(plain_app(urls))
        asyncio.run(measure(options, urls, app, plain))


if __name__ == "__main__":
    main()
