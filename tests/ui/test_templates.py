"""Every template, rendered by the real app from what real runs on the toy produced."""

import asyncio
import html
import json
import os
import re
import socket
import uuid
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlsplit

import pytest
import uvicorn
from jinja2 import UndefinedError

from cli.server.serve import application
from cli.wiring import Core, build_runner
from storage.accounts import AccountStore
from storage.schema.runs import documents
from tests.support import families
from tests.support.batches import jsonl
from tests.support.clips import clip
from tests.support.hub import Provider, code_for
from tests.support.model_faults import FAULTS, planted
from tests.support.page_client import PageClient
from tests.support.paths import ROOT
from tests.support.releases import plan
from tests.support.team import PASSWORD
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import PLACES, picture, saved
from tests.vlmdiff.regression.searching import Words, search_with
from ui import rendering
from ui.report.documents import notebook_view
from ui.report.scripts import reproduction_script
from ui.run.panels import panels_of
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.config.server import AccessConfig
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides

TEMPLATES = ROOT / "ui" / "templates"
QUESTION = "Describe the image."
PICTURES = {f"{place}.png": saved(picture("red", place=place)) for place in PLACES}
RED = PICTURES["top left.png"]
BGR = Overrides(images=("bgr",))
POINTER = 'def generate(*_, **__):\n    return \'[{"bbox_2d": [7, 7, 49, 49], "label": "square"}]\'\n'


@pytest.fixture
def rendered(monkeypatch):
    """The names of the templates that have been used. Jinja asks for one again at each include or import."""
    names, get_template = set(), rendering._templates.get_template

    def recorded(name, *more):
        names.add(name)
        return get_template(name, *more)

    monkeypatch.setattr(rendering._templates, "get_template", recorded)
    return names


@pytest.fixture
async def config(toy, toy_servers, tmp_path):
    """`bgr` swaps two colours. So does `server`, which hides its pixels, so that a batch has to infer.

    `bent` has a wrong layer, `pointer` answers with a box, and `viewer` takes videos, unlike the toy.
    """
    (script := tmp_path / "pointer.py").write_text(POINTER)
    async with (
        threaded_worker(toy, dtype="float32") as sound,
        threaded_worker(toy, dtype="bfloat16", attention="eager") as bent,
        threaded_worker(families.build("qwen3_vl", tmp_path / "viewer"), dtype="float32") as viewer,
    ):
        backends = {
            "hf": sound.config,
            "bgr": sound.config.replace(overrides=BGR),
            "bent": bent.config,
            "quantised": bent.config.replace(quantised=4),
            "viewer": viewer.config,
            "server": BackendConfig(engine="openai", url=toy_servers.good, overrides=BGR),
            "pointer": BackendConfig(engine="script", script=str(script)),
        }
        with planted(bent.engine.model, FAULTS["language"]):
            yield Config(model=str(toy), backends=backends, reference="hf")


class Tab(PageClient):
    async def send(self, method, path, status=200, **options):
        response = await self.http.request(method, path, **options)
        assert response.status_code == status, f"{method} {path}: {response.text}"
        return response

    async def read(self, path, status=200, **headers):
        """The page in English. It must also render in Chinese."""
        await self.send("GET", path, status, headers=headers | {"accept-language": "zh-CN"})
        return (await self.send("GET", path, status, headers=headers)).text

    async def ask(self, engines, data=RED, **decoding):
        upload = await self.upload(data)
        return await self.shown(await self.start(QUESTION, upload, engines, max_tokens=12, **decoding))

    async def shown(self, run_id):
        """A run, once the page has followed it to its end."""
        return Run.model_validate(await self.finished(run_id))

    async def press(self, action, run):
        """The run that the button started, or else the one that it worked on."""
        chat = json.loads((await self.click(action, run.id))["chat"])
        return await self.shown(chat["turns"]["run"] or run.id)


@asynccontextmanager
async def serving(config, store):
    """A tab on the app. The app runs in this process, so that its templates can be watched."""
    app = application(Core(config, "", store, build_runner(config, store)))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with Tab(f"http://127.0.0.1:{listener.getsockname()[1]}") as tab:
                yield tab
        finally:
            server.should_exit = True
            await running


async def compare_page(tab):
    """Returns the runs that it made."""
    swapped = await tab.press("diagnose", await tab.ask(["hf", "bgr"]))
    assert [(one.cause, one.status) for one in swapped.findings] == [("image_pixels", "proven")]
    swapped = await tab.press("reduce", swapped)
    reduced, fixed = await tab.shown(swapped.reduction.run_id), await tab.press("fix", swapped)
    assert reduced.reduced and fixed.verdict == "identical"
    bisected = await tab.press("diagnose", await tab.ask(["hf", "bent"]))
    assert any(finding.blocks for finding in bisected.findings)
    repeated = await tab.ask(["hf", "bgr"], samples=3, temperature=1.5)
    assert repeated.result("bgr").repeats.answers == 3
    filmed = await tab.ask(["viewer", "hf"], clip(4))
    assert filmed.result("hf").error and "<figure>" in await tab.panel(filmed.id, "frames")
    await tab.read(f"runs/{swapped.id}/tokens/output_tokens?column=bgr&start=0&stop=1")
    await tab.act("states")
    return [swapped, reduced, fixed, bisected, repeated, filmed, await tab.ask(["hf", "server", "pointer"])]


async def bisected(store, folder):
    """Only the command line starts a bisect."""
    releases = plan(4, broken=(1,), fault=3)
    ends = {"versions": tuple(releases), "good": "v0", "bad": "v3"}
    words = Words(lambda variant: releases[variant.version])
    return store.get((await search_with(words, store, folder, ends, (QUESTION,)).releases()).run_id)


async def evidence_and_reports(tab, run):
    for name in panels_of(run):
        assert f'data-evidence="{name}"' in await tab.panel(run.id, name)
    for form in ("html", "markdown"):
        assert QUESTION in await tab.read(f"runs/{run.id}/report?form={form}") or run.reduced
        assert QUESTION not in await tab.read(f"runs/{run.id}/report?form={form}&private=true")
    assert run.id in notebook_view(run)


async def script_parts(tab, run, store):
    """The files that the run's scripts were pasted from. They are no Jinja templates."""
    scripts = [await tab.read(f"runs/{run.id}/script?column={result.backend}") for result in run.results]
    # LMDeploy is not installed here. Its worker is sent the same request as that of transformers.
    hf = run.result("hf")
    as_lmdeploy = run.replace(results=(hf.replace(engine=hf.engine.replace(engine="lmdeploy")),))
    scripts.append(reproduction_script(as_lmdeploy, "hf", store.blobs(run.blob_names())))
    for script in scripts:
        compile(script, "reproduce.py", "exec")
    return {
        f"report/{file.name}"
        for file in TEMPLATES.glob("report/*.py.txt")
        for script in scripts
        if all(piece in script for piece in re.split("# DATA|# ENGINE\n", file.read_text("utf-8")))
    }


async def finished_batch(tab, files, **form):
    batch = (await tab.send("POST", "batch/new", files=files, data=form)).json()["id"]
    async with asyncio.timeout(120):
        while (await tab.send("GET", f"batch/{batch}/progress")).json()["under_way"]:
            await asyncio.sleep(0.2)
    return batch


async def batch_page(tab):
    cases = [{"image": name, "prompt": QUESTION, "expected": "red", "max_tokens": 12} for name in PICTURES]
    cases.append({"image": "missing.png", "prompt": QUESTION})
    files = [("files", file) for file in {"cases.jsonl": jsonl(cases), **PICTURES}.items()]
    assert QUESTION in (await tab.send("POST", "batch/preview", files=files)).text
    before = await finished_batch(tab, files, backend=["hf", "server"], representatives=2)
    assert "</code> inferred" in await tab.read(f"batch/{before}/cases")
    after = await finished_batch(
        tab, files, backend=["hf", "server", "quantised"], representatives=0, stream="on"
    )
    for batch in (before, after):
        filters = set(re.findall(r'href="\./batch\?([^"#]*)', await tab.read(f"batch/{batch}/summary")))
        assert filters
        for query in filters:
            await tab.read(f"batch/{batch}/cases?{html.unescape(query).replace(f'id={batch}', '')}")
    for path in ("frame", "form", "list", f"{after}/progress", f"{after}/comparison?against={before}"):
        await tab.read(f"batch/{path}")


async def review_page(tab):
    for path in ("frame", "new"):
        await tab.read(f"review/{path}")
    brief = {"name": "Colours", "guidelines": "Be strict.", "reveal": True}
    made = await tab.send("POST", "review/queues", json=brief)
    queue = f"review/queues/{made.json()['id']}"
    stale = brief | {"guidelines": "Be kind.", "seen": brief | {"guidelines": ""}}
    assert "Be strict." in (await tab.send("PUT", queue, json=stale)).text
    ballots = {
        "ana": {"choice": "best", "best": 0, "note": "Clearly."},
        "bo": {"choice": "all_bad", "correction": "A red square."},
    }
    for name, ballot in ballots.items():
        await tab.read(f"{queue}/desk?as={name}")
        while tokens := (await tab.send("POST", f"{queue}/hand?as={name}", json={})).json()["tokens"]:
            await tab.send("PUT", f"review/tasks/{tokens[0]}?as={name}", 204, json=ballot)
        assert "Answer 1: " in (await tab.send("POST", f"{queue}/reveal?as={name}")).text
    assert "A red square." in await tab.read(f"{queue}/decisions")
    for path in ("review/queues?as=ana", f"{queue}/results"):
        assert "Colours" in await tab.read(path)


async def history_page(tab, run, store):
    await tab.read("history/frame")
    await tab.send("PUT", f"history/runs/{run.id}/tags", json={"tag": "colours", "present": True})
    await tab.send("POST", f"history/runs/{run.id}/notes", json={"text": "Seen on Monday."})
    assert "Seen on Monday." in await tab.read(f"history/runs/{run.id}/annotations")
    listed = await tab.read("history/runs")
    assert "Seen on Monday." in listed and "(inferred)" in listed
    store.database.execute(documents.update().values(body=b"damaged"))
    await tab.read("history/export?ticket=1")
    assert run.id in await tab.read("history/export/left-out?ticket=1")


async def pages_around_them(tab, monkeypatch):
    for path in ("", "navigation", "backends", "backends/state/all", "account/me"):
        await tab.read(path)
    monkeypatch.setattr("ui.access.owner.socket_owner", lambda *_: os.geteuid() + 1)
    await tab.read("?token=wrong", 401, accept="text/html")


async def account_pages(tab, store):
    AccountStore(store.database).add("root", "admin", PASSWORD)
    await tab.read("account/login")
    await tab.send("POST", "account/login", 303, data={"name": "root", "password": PASSWORD})
    for path in ("account/me", "account/people", "navigation"):
        assert "root" in await tab.read(path)
    await tab.send("POST", "account/token")
    await tab.send("POST", "account/people", data={"name": "ana", "password": PASSWORD})
    await tab.send("POST", "account/login", 303, data={"name": "ana", "password": PASSWORD})
    await tab.read("batch", 403, accept="text/html")


async def log_in_from_a_frame(tab):
    sent = await tab.send("POST", "account/huggingface", 303, data={"claim": str(uuid.uuid4())})
    asked = dict(parse_qsl(urlsplit(sent.headers["location"]).query))
    back = {"state": asked["state"], "code": code_for("insider", asked)}
    await tab.send("GET", "account/callback", params=back)


async def test_every_template_renders_what_real_runs_produced(config, store, rendered, monkeypatch, tmp_path):
    async with serving(config, store) as tab:
        await batch_page(tab)
        runs = await compare_page(tab)
        for run in (*runs, await bisected(store, tmp_path)):
            await evidence_and_reports(tab, run)
            if "pointer" in (result.backend for result in run.results):
                rendered |= await script_parts(tab, run, store)
        await review_page(tab)
        await history_page(tab, runs[0], store)
        await pages_around_them(tab, monkeypatch)
    one_engine = config.replace(backends={"hf": config.backends["hf"]})
    async with serving(one_engine.replace(access=AccessConfig(mode="accounts")), store) as tab:
        await account_pages(tab, store)
    with Provider() as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        hub = AccessConfig(mode="huggingface", organization="acme")
        async with serving(one_engine.replace(access=hub), store) as tab:
            await log_in_from_a_frame(tab)
    files = (file for file in TEMPLATES.rglob("*") if file.is_file())
    assert rendered == {file.relative_to(TEMPLATES).as_posix() for file in files}


def test_a_value_that_a_template_is_not_given_is_an_error():
    with pytest.raises(UndefinedError, match="left_out"):
        rendering.render("history/left_out.html")
