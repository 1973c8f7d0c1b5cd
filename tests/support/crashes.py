"""Kill the app at random moments while people run comparisons and vote, and see what was lost."""

import asyncio
import itertools
import json
import random
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field

import httpx

from tests.support.page_client import PageClient
from tests.support.simulated import Behaviour
from tests.support.toy import picture, saved

ENGINES = {"a": {"tokens": 12, "rate": 60}, "b": {"tokens": 12, "rate": 60, "variant": 1}}


@dataclass
class Ledger:
    """What the server acknowledged."""

    runs: dict = field(default_factory=dict)
    shown_done: set = field(default_factory=set)
    votes: dict = field(default_factory=dict)
    queue: str = ""
    numbers: itertools.count = field(default_factory=itertools.count)


def crash_config(simulator):
    return "".join(simulator.backend(name, **behaviour) for name, behaviour in ENGINES.items())


async def _compare(tab, ledger):
    number = next(ledger.numbers)
    image, question = await tab.upload(saved(picture(side=64 + number % 300))), f"Question {number}"
    run_id = await tab.start(question, image)
    ledger.runs[run_id] = question
    async for verdict, _ in tab.watch(run_id):
        if 'data-state="done"' in verdict:
            ledger.shown_done.add(run_id)


async def _vote(tab, ledger):
    who, tokens = {"as": tab.session}, ()
    if ledger.queue:
        hand = await tab.http.post(f"review/queues/{ledger.queue}/hand", json={}, params=who)
        tokens = hand.raise_for_status().json()["tokens"]
    for token in tokens:
        ballot = {"choice": "best", "best": 1, "note": f"Vote {next(ledger.numbers)}"}
        (await tab.http.put(f"review/tasks/{token}", json=ballot, params=who)).raise_for_status()
        ledger.votes[token] = ballot["note"]
    if not tokens and ledger.shown_done:
        made = await tab.http.post("review/queues", json={"name": f"Queue {next(ledger.numbers)}"})
        ledger.queue = made.raise_for_status().json()["id"]
    await asyncio.sleep(0.02)


async def _until_it_dies(url, act, ledger):
    async with PageClient(url) as tab:
        with suppress(httpx.TransportError):
            while True:
                await act(tab, ledger)


async def crash_under_load(app, kills, seed=0):
    """`app` is running before and after."""
    ledger, moments = Ledger(), random.Random(seed)
    for _ in range(kills):
        votes, runs = len(ledger.votes), len(ledger.runs)
        acts = [_compare] * 4 + [_vote] * 2
        people = [asyncio.create_task(_until_it_dies(app.url, act, ledger)) for act in acts]
        async with asyncio.timeout(120):  # until both kinds of write are under way
            while (len(ledger.votes) == votes or len(ledger.runs) == runs) and not any(
                p.done() for p in people
            ):
                await asyncio.sleep(0.01)
        await asyncio.sleep(moments.uniform(0, 1.5))
        app.kill()
        await asyncio.gather(*people)
        app.start()
    return ledger


async def losses(app, ledger):
    """A line for each thing that is not as it was acknowledged."""
    found = []
    async with PageClient(app.url) as tab:
        for run_id, question in ledger.runs.items():
            if problem := await _what_is_wrong(tab, run_id, question, run_id in ledger.shown_done):
                found.append(f"Run {run_id} {problem}")
    with closing(sqlite3.connect(app.folder / "home" / "runs.db")) as database:
        ballots = dict(database.execute("SELECT token, ballot FROM review_tasks WHERE state = 'voted'"))
        found += [row[0] for row in database.execute("PRAGMA integrity_check") if row != ("ok",)]
        found += [f"Dangling row {row}" for row in database.execute("PRAGMA foreign_key_check")]
    notes = {token: json.loads(ballot)["note"] for token, ballot in ballots.items()}
    return found + [f"{note} is missing" for token, note in ledger.votes.items() if notes.get(token) != note]


async def _what_is_wrong(tab, run_id, question, shown_done):
    response = await tab.http.get(f"runs/{run_id}")
    if not response.is_success:
        return "is missing"
    run = response.json()
    image, text = run["request"]["conversation"]["messages"][0]["content"]
    if text["text"] != question or not (await tab.http.get(f"images/{image['sha256']}")).is_success:
        return "has lost its question or image"
    if run["state"] not in ("done", "interrupted") or (shown_done and run["state"] != "done"):
        return f"is {run['state']}"
    for result in run["results"]:
        whole = result["text"] == Behaviour(**ENGINES[result["backend"]]).answer
        if not whole and (shown_done or result["status"] != "interrupted"):
            return f"has lost the answer of {result['backend']}"
    return None
