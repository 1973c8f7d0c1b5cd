"""Does a large database stay quick? `python -m benchmarks.large_log [--postgres]`

Two real servers, a small and a large database, get the same requests in turn, so that both meet the
same noise. Times are taken by a client on loopback, and so are a little over the server's own.
Exits 1 if a target is missed. At full size it needs about 6 GB in the temporary folder.
"""

import argparse
import json
import random
import secrets
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import sqlalchemy as sa

from benchmarks import log_seeding
from benchmarks.log_seeding import CHINESE, WORDS, Seeder
from storage.db.database import Database
from storage.db.migrate import migrate
from tests.support.postgres import new_database, postgres_server
from tests.support.server import App
from tests.support.simulated import Simulator

SLOWEST_MS = 200
MOST_GROWTH = 2
WARM_UP = 5
REVIEWER = {"as": "reviewer"}


class PageClient:
    """Makes the requests that the pages make."""

    def __init__(self, client: httpx.Client, size: int, queue_id: str) -> None:
        self.client, self.size, self.queue_id = client, size, queue_id
        self.random = random.Random(1)
        events = client.get("/config").json()["dependencies"]
        self.watch = next(event["id"] for event in events if event["api_name"] == "watch")
        self.held: list[str] = []
        self._hand()

    def actions(self) -> dict[str, Callable[[], object]]:
        choice, page = self.random.choice, self._page
        return {
            "history: its filter lists": lambda: self.client.get("/history/frame").raise_for_status(),
            "history: first page": page,
            "history: any page": lambda: page(before=self._any() + 30),
            "history: verdict": lambda: page(verdict="mismatch"),
            "history: person, engine, cause": lambda: page(
                person="person3", engine="vllm", cause="truncation"
            ),
            "history: a batch's column": lambda: page(
                batch=self._batch(), backend="prod", verdict="mismatch"
            ),
            "history: rare tag": lambda: page(tag="regression"),
            "history: one week": lambda: page(**self._week()),
            "history: since the first day": lambda: page(**{"from": "2026-01-01"}),
            "history: filters that never meet": lambda: page(False, verdict="identical", cause="truncation"),
            "search: common word": lambda: page(q=choice(WORDS[:3])),
            "search: two middling words": lambda: page(
                False, q=f"{choice(WORDS[20:60])} {choice(WORDS[60:200])}"
            ),
            "search: word in one run": lambda: page(q=log_seeding.serial(self._any())),
            "search: absent word": lambda: page(False, q="zebra"),
            "search: phrase": lambda: page(q='"the invoice"'),
            "search: start of a word*": lambda: page(q=f"{choice(WORDS[3:50])[:5]}*"),
            "search: common Chinese word": lambda: page(q=choice(CHINESE[:2])),
            "search: rare Chinese word": lambda: page(False, q=choice(CHINESE[2000:])),
            "search: four Chinese characters": lambda: page(q="发票金额"),
            "open a run": self._open,
            "vote, and get the next review item": self._vote,
        }

    def _any(self) -> int:
        return self.random.randrange(self.size)

    def _batch(self) -> str:
        return log_seeding.batch_id(self._any()) or self._batch()

    def _week(self) -> dict[str, str]:
        start = log_seeding.START + self._any() * log_seeding.SECONDS_APART
        days = (datetime.fromtimestamp(start + n * 86400, UTC).date().isoformat() for n in (0, 6))
        return dict(zip(("from", "to"), days, strict=True))

    def _page(self, finds: bool = True, **query: str | int) -> None:
        html = self.client.get("/history/runs", params=query).raise_for_status().text
        assert "data-run=" in html or not finds, query

    def _open(self) -> None:
        """Its conversation, and the first frame of its view, which comes through Gradio's queue."""
        run_id, session = log_seeding.run_id(self._any()), {"session_hash": secrets.token_hex(6)}
        run = self.client.get(f"/runs/{run_id}").raise_for_status().json()
        turns = {"run": run_id, "messages": run["request"]["conversation"]["messages"]}
        chat = json.dumps({"viewer": "local", "turns": turns})
        event = {"data": [chat, [], "raw"], "fn_index": self.watch, **session}
        self.client.post("/gradio_api/queue/join", json=event).raise_for_status()
        with self.client.stream("GET", "/gradio_api/queue/data", params=session) as stream:
            frame = next(line for line in stream.iter_lines() if '"output"' in line)
        assert json.loads(frame.removeprefix("data:"))["success"] and run_id in frame, frame

    def _vote(self) -> None:
        ballot = {"choice": "best", "best": 0}
        self.client.put(f"/review/tasks/{self.held.pop(0)}", params=REVIEWER, json=ballot).raise_for_status()
        self._hand()

    def _hand(self) -> None:
        reply = self.client.post(
            f"/review/queues/{self.queue_id}/hand", params=REVIEWER, json={"tokens": self.held}
        )
        assert reply.raise_for_status().json()["cards"]
        self.held = reply.json()["tokens"]


def report_size(database: Database, size: int) -> None:
    with database.read() as connection:
        whole = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        total = connection.scalar(
            sa.text(whole if database.file else "SELECT pg_database_size(current_database())")
        )
        images = connection.scalar(sa.text("SELECT sum(size) FROM blobs"))
        traces = connection.scalar(sa.text("SELECT sum(length(body)) FROM documents"))
    print(
        f"{size:,} runs: {(total - images) // size:,} bytes a run, images aside ({traces // size:,} traces)"
    )


@contextmanager
def served_database(seeder: Seeder, size: int, config: str, postgres: str | None) -> Iterator[PageClient]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vlmdiff-log-")))
        url = postgres and stack.enter_context(new_database(postgres))
        with closing(Database(url or folder / "home" / "runs.db")) as database:
            migrate(database)
            seeder.fill(database, size)
            report_size(database, size)
            queue_id = log_seeding.half_reviewed_queue(database, REVIEWER["as"])
            if url:  # as autovacuum would have done over the months
                with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                    connection.exec_driver_sql("VACUUM ANALYZE")
        app = stack.enter_context(App(folder, f'database_url = "{url}"\n{config}' if url else config))
        yield PageClient(
            stack.enter_context(httpx.Client(base_url=app.url, trust_env=False, timeout=60)), size, queue_id
        )


def measure(clients: list[PageClient], samples: int) -> dict[str, list[float]]:
    """For each action, its 95th percentile in milliseconds on each database."""
    times: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in clients])
    actions = [client.actions() for client in clients]
    for _ in range(WARM_UP + samples):
        for name in actions[0]:
            for each, taken in zip(actions, times[name], strict=True):
                began = time.perf_counter()
                each[name]()
                taken.append((time.perf_counter() - began) * 1000)
    return {name: [statistics.quantiles(t[WARM_UP:], n=20)[-1] for t in each] for name, each in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000], help="2,000 or more")
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--postgres", action="store_true", help="on a private PostgreSQL in place of SQLite")
    options, seeder = parser.parse_args(), Seeder()
    with ExitStack() as stack:
        config = stack.enter_context(Simulator()).backend("idle")
        postgres = stack.enter_context(postgres_server()) if options.postgres else None
        clients = [
            stack.enter_context(served_database(seeder, size, config, postgres)) for size in options.sizes
        ]
        figures = measure(clients, options.samples)
    missed = [
        n for n, (small, large) in figures.items() if large >= SLOWEST_MS or large > MOST_GROWTH * small
    ]
    print(
        "\n| 95th percentile, ms | {:,} runs | {:,} runs | ratio |\n|---|---|---|---|".format(*options.sizes)
    )
    for name, (small, large) in figures.items():
        print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.2f}{' MISSED' * (name in missed)} |")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
