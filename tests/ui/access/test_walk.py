"""Every route and event of the app, tried by people who have no right to someone's private work.

Both are listed from the app itself, so a new one is walked without anyone having to remember it.
"""

import asyncio
import json
import re
import secrets
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts

from cli.server.serve import application
from cli.wiring import Core, build_runner, open_store
from tests.support.page_client import EventFailed, PageClient, Refused
from tests.support.team import bearer
from tests.support.toy import picture, saved
from ui.compare.actions.buttons import CLICKS
from vlmdiff.config.file import load_config

SECRET = "salary-of-the-director"
IMAGE = saved(picture("cyan", side=97))

STRANGERS = {"GET /health", "GET /account/login", "GET /favicon.ico", "GET /theme.css"}
ANYONE_LOGGED_IN = {
    *("GET /account/me", "GET /navigation", "POST /account/logout"),
    *("GET /config", "GET /gradio_api/info", "GET /gradio_api/app_id", "GET /"),
    *(f"GET /{page}/" for page in ("batch", "history", "review", "backends")),  # redirects
    "GET /gradio_api/heartbeat/{session_hash}",  # of a session of their own, whatever it is called
}
OPEN_TO = {
    "stranger": STRANGERS | {"POST /account/login"},
    "annotator": STRANGERS | ANYONE_LOGGED_IN | {"GET /review", "GET /review/frame", "GET /review/queues"},
    "visitor": STRANGERS
    | ANYONE_LOGGED_IN
    | {
        "GET /history",
        "GET /history/frame",
        "GET /history/runs",
        "GET /history/count",
        "GET /history/runs/{run_id}/annotations",  # empty
        "DELETE /history/unsent",
        "GET /v1/models",
        "GET /v1/models/{name:path}",
    },
}
"""Whatever is not listed must refuse. What is listed must still show nothing of anyone else's."""

TAKES_THEIR_OWN_INPUT = {
    "stranger": set(),
    "annotator": {"POST /account/password"},
    "visitor": {"POST /gradio_api/upload", "POST /v1/chat/completions"}
    | {f"POST /gradio_api/call/{version}{{api_name}}" for version in ("", "v2/")},
}
"""These may get as far as finding fault with the walk's body."""


@pytest.fixture(scope="module")
def routes(public):
    """(method, path) for our routes and for every one of Gradio's."""
    config = load_config(public.folder / "vlmdiff.toml")
    with open_store(config) as store:
        app = application(Core(config, "", store, build_runner(config, store))).app
    found = [*iter_route_contexts(app.routes), *iter_route_contexts(app.routes[-1].app.gradio.routes)]
    listed = {(method, route.path) for route in found for method in getattr(route, "methods", None) or ()}
    assert {("GET", "/runs/{run_id}"), ("POST", "/gradio_api/upload")} <= listed
    return sorted((method, path) for method, path in listed if method != "HEAD")


@pytest.fixture(scope="module")
async def private(public):
    """A visitor's run with a note, a batch, and a queue with a task in another annotator's hands."""
    owner, team = bearer(secrets.token_hex()), public.team
    async with (
        PageClient(public.url, owner) as tab,
        PageClient(public.url, team["admin"]) as admin,
        PageClient(public.url, team["other"]) as other,
    ):
        image = await tab.upload(IMAGE, f"{SECRET}.png")
        run = await tab.finished(await tab.start(SECRET, image))
        part = run["request"]["conversation"]["messages"][0]["content"][0]
        await admin.http.put(f"history/runs/{run['id']}/tags", json={"tag": SECRET})
        await admin.http.post(f"history/runs/{run['id']}/notes", json={"text": SECRET})
        cases = {"files": (f"{SECRET}.jsonl", f'{{"prompt": "{SECRET}"}}')}
        batch = (await admin.http.post("batch/new", files=cases)).raise_for_status().json()["id"]
        while query(public, f"SELECT 1 FROM batches WHERE id = '{batch}' AND owner IS NOT NULL"):
            await asyncio.sleep(0.05)
        brief = {"name": SECRET, "guidelines": SECRET, "reviewers": ["other"], "source": {"tag": SECRET}}
        queue = (await admin.http.post("review/queues", json=brief)).raise_for_status().json()["id"]
        token = (await other.http.post(f"review/queues/{queue}/hand", json={})).json()["tokens"][0]
        event = (await tab.join("watch", [tab.last_chat, [], "raw"])).json()["event_id"]
        ((note,),) = query(public, f"SELECT id FROM notes WHERE text = '{SECRET}'")
        names = {"run_id": run["id"], "sha256": image["sha256"], "batch_id": batch, "queue_id": queue}
        names |= {"token": token, "note_id": note, "event_id": event, "session_hash": tab.session}
        yield SimpleNamespace(names=names, image=part | {"name": "a"}, tab=tab)


def query(app, sql):
    with closing(sqlite3.connect(app.folder / "home" / "runs.db")) as database:
        return database.execute(sql).fetchall()


def contents(app, run_id):
    tables = ("notes", "tags", "batches", "review_queues", "review_tasks", "accounts")
    run = f"SELECT * FROM runs JOIN documents ON seq = run_seq WHERE id = '{run_id}'"
    return [query(app, sql) for sql in (run, *(f"SELECT * FROM {table}" for table in tables))]


def urls_for(path, names, app):
    """A parameter with a name not known here is tried with every private name."""
    config = str(app.folder / "vlmdiff.toml")
    known = {"index": 0, "number": 1, "panel": "prompt", "name": "left", "api_name": "watch", "size": 1}
    known |= {"path": config, "path_or_url": config, "url_path": f"{app.url}/health", **names}
    wanted = re.findall(r"{(\w+)", path)
    for guess in names.values() if set(wanted) - set(known) else [None]:
        yield re.sub(r"{(\w+)[^}]*}", lambda found, guess=guess: str(known.get(found[1], guess)), path)


def request_for(route, private):
    """Well-formed, so that a refusal is for who is asking and not for how."""
    names = private.names
    session = {"session_hash": names["session_hash"]}
    bodies = {
        "PUT /history/runs/{run_id}/tags": {"tag": "x"},
        "POST /history/runs/{run_id}/notes": {"text": "x"},
        "POST /review/queues": {"name": "x"},
        "PUT /review/queues/{queue_id}": {"name": "x"},
        "PUT /review/tasks/{token}": {"choice": "tie"},
        "POST /gradio_api/cancel": session | {"fn_index": 0, "event_id": names["event_id"]},
    }
    queries = {
        "GET /runs/{run_id}/script": {"column": "left"},
        "GET /runs/{run_id}/request": {"column": "left"},
        "GET /runs/{run_id}/tokens/{panel}": {"column": "left", "start": 0, "stop": 1},
        "GET /batch/{batch_id}/comparison": {"against": names["batch_id"]},
        "DELETE /history/runs": {"before": 10**6},
        "GET /gradio_api/queue/data": session,
    }
    return {"json": bodies.get(route, {}), "params": queries.get(route)}


async def fetch(tab, method, url, options):
    async with tab.http.stream(method, url, **options) as response:
        if "/heartbeat/" in url and response.is_success:  # it never ends
            return response.status_code, await anext(response.aiter_bytes())
        return response.status_code, await response.aread()


@pytest.fixture(params=["stranger", "annotator", "visitor"])
async def intruder(request, public, visitor):
    headers = {"stranger": {}, "annotator": public.team["annotator"], "visitor": visitor}[request.param]
    async with PageClient(public.url, headers) as tab:
        tab.role = request.param
        yield tab


async def test_no_route_gives_away_or_changes_what_is_not_theirs(public, routes, private, intruder):
    before, wrong = contents(public, private.names["run_id"]), []
    for method, path in routes:
        route = f"{method} {path}"
        for url in urls_for(path, private.names, public):
            status, body = await fetch(intruder, method, url, request_for(route, private))
            refused = (401, 403, 404, *[400] * (route.rstrip("/") in TAKES_THEIR_OWN_INPUT[intruder.role]))
            if status >= 500 or (status not in refused and route not in OPEN_TO[intruder.role]):
                wrong.append(f"{route} answered {status}: {body[:150]}")
            if any(mark in body for mark in (SECRET.encode(), IMAGE, b"[backends.left]")):
                wrong.append(f"{route} gave something away")
    assert wrong == []
    assert contents(public, private.names["run_id"]) == before


async def test_no_event_gives_away_or_changes_what_is_not_theirs(public, private, intruder):
    """Each input that could name a run or an image names the private one."""
    names, events = private.names, await private.tab.events()
    run_id, before = names["run_id"], contents(public, names["run_id"])
    intruder.session, intruder.config = private.tab.session, private.tab.config
    assert {"watch", "send", "click", "evidence", "run", "compare"} <= set(events)
    if intruder.role != "visitor":
        assert {(await intruder.join(name)).status_code for name in events} <= {401, 403}
        return
    await intruder.load()
    chat = json.loads(intruder.chat(messages=[{"role": "user", "content": [private.image]}], run=run_id))
    chat = json.dumps(chat | {"shown": run_id, "left": [run_id], "editing": 0, "step": ""})
    box = {"text": json.dumps({"text": "", "files": [[names["sha256"], "a"]]}), "files": []}
    stolen = {"chat": chat, "link": run_id, "on_show": run_id, "panel": "pixels", "edited": box}
    tries = [(name, None, more) for name in events for more in ({}, {"composer": box}) if name != "example"]
    tries += [("click", {"click": {"action": one, "run": run_id, "column": "left"}}, {}) for one in CLICKS]
    for name, clicked, more in tries:
        try:
            if name in ("run", "compare"):
                await intruder.join(name, [run_id, None, False])
                given = [output async for output in intruder.outputs()]
            else:
                given = await intruder.call(name, clicked, **stolen, **more)
        except (Refused, EventFailed) as refusal:
            given = refusal
        assert SECRET not in str(given) and "data:image" not in str(given), (name, clicked)
    assert contents(public, run_id) == before
    assert (await intruder.http.get(f"gradio_api/file={names['sha256']}")).status_code == 404
    assert "data-run=" not in (await intruder.http.get("history/runs")).text


async def test_those_with_the_right_still_get_what_the_walk_was_refused(public, private):
    names = private.names
    assert SECRET in str([output async for output in private.tab.outputs()])  # the event that others named
    assert (await private.tab.http.get(f"images/{names['sha256']}")).content == IMAGE
    assert SECRET in (await private.tab.http.get("history/runs")).text
    async with PageClient(public.url, public.team["member"]) as member:
        for url in ("runs/{run_id}", "history/export", "batch/list", "review/queues/{queue_id}/results"):
            assert SECRET in (await member.http.get(url.format(**names))).text
        for method, url in [("DELETE", f"history/runs/{names['run_id']}"), ("POST", "backends/restart/left")]:
            assert (await member.http.request(method, url)).status_code == 403
    async with PageClient(public.url, public.team["other"]) as reviewer:
        assert (await reviewer.http.get(f"review/tasks/{names['token']}/images/1")).is_success
