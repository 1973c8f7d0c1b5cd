"""A ZeroGPU Space: the real `spaces` package, transformers and browser, against mocks of Hugging Face."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.async_api import expect

from cli.server import zero_gpu
from storage.accounts import AccountStore
from storage.db.database import Database
from tests.support import chromium
from tests.support.hub import HUB, SPACE, Provider, Sites
from tests.support.page_client import PageClient
from tests.support.server import wait_until
from tests.support.simulated import Behaviour, Simulator
from tests.support.team import bearer
from tests.support.toy import picture, saved
from tests.support.zero_gpu import DeviceApi, ZeroGpuApp, quota_token
from vlmdiff.config.file import Config

pytestmark = pytest.mark.slow

CONFIG = """
model = "{toy}"
[access]
mode = "huggingface"
organization = "acme"
roles.insider = "admin"
[backends.hf]
engine = "transformers"
dtype = "float32"
[backends.half]
engine = "transformers"
dtype = "bfloat16"
[backends.bgr]
engine = "transformers"
dtype = "float32"
overrides.images = ["bgr"]
[backends.endless]
engine = "transformers"
dtype = "float32"
overrides.ignore_eos = true
[backends.broken]
engine = "transformers"
model = "{folder}"
[backends.mine]
engine = "script"
script = "mine.py"
"""
QUESTION, ANSWER = "Describe the image.", "A red square"


@pytest.fixture(scope="module")
def space(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("space")
    (folder / "mine.py").write_text("def generate(*_, **__):\n    return 'Mine.'\n")
    with ExitStack() as stack:
        api, simulator = stack.enter_context(DeviceApi()), stack.enter_context(Simulator())
        provider = stack.enter_context(Provider(f"{HUB}/oauth/authorize"))
        config = CONFIG.format(toy=toy, folder=folder) + simulator.backend("served")
        env = provider.env | {"SPACE_HOST": urlsplit(SPACE).hostname}
        app = stack.enter_context(ZeroGpuApp(folder, config, api, env))
        with closing(Database(folder / "home" / "runs.db")) as database:
            key = AccountStore(database).issue("huggingface acme", "hf:insider", "token", 1)
        yield SimpleNamespace(app=app, api=api, admin=bearer(key))
    assert app.process.returncode == 0
    assert not any(map(psutil.pid_exists, api.forks))


@pytest.fixture
def token(request):
    return quota_token(request.node.name)


def tab_of(space, token):
    return PageClient(space.app.url, space.admin | ({"x-ip-token": token} if token else {}))


@pytest.fixture
async def tab(space, token):
    async with tab_of(space, token) as client:
        yield client


async def start(tab, *engines, **decoding):
    return await tab.start(QUESTION, await tab.upload(saved(picture())), engines, **decoding)


async def compare(tab, *engines, **decoding):
    return await tab.finished(await start(tab, *engines, **decoding))


async def diagnose(tab, run):
    await tab.click("diagnose", run["id"])
    return await tab.finished(run["id"])


async def given_back(space):
    await asyncio.to_thread(wait_until, lambda: not space.api.lent, 20, "the GPU to be given back")


def test_start_up_packs_the_weights_and_reports_without_asking_for_a_gpu(space):
    (packed,) = (space.app.folder / "packed").iterdir()
    assert packed.stat().st_size > 400_000 * (4 + 2)  # the toy's weights, in both dtypes
    assert (space.api.startups, space.api.calls_by(None)) == (1, [])


async def test_answers_and_their_replay_share_calls_on_the_visitors_quota(space, tab, token):
    run = await compare(tab, "hf", "half")
    exact, half = run["results"]
    assert [result["text"][: len(ANSWER)] for result in (exact, half)] == [ANSWER, ANSWER]
    assert (half["engine"]["dtype"], run["verdict"] in ("match", "noise")) == ("bfloat16", True)
    assert half["drift"]["mean"] > 0
    assert exact["pixels"]["tiles"]
    assert 0 < len(space.api.calls_by(token)) < 4  # two answers, a replay and its floor
    await given_back(space)
    assert token not in str(run) + space.app.log.read_text()


async def test_an_attached_server_answers_beside_them_and_a_broken_model_fails_alone(tab):
    hf, broken, served = (await compare(tab, "hf", "broken", "served"))["results"]
    assert (hf["status"], served["text"]) == ("ok", Behaviour().answer)
    assert "The model did not load" in broken["error"]


async def test_diagnose_spends_the_quota_of_whoever_asks_for_it(space, tab):
    run = await compare(tab, "hf", "bgr")
    async with tab_of(space, colleague := quota_token("colleague")) as other:
        run = await diagnose(other, run)
    assert [(found["cause"], found["status"]) for found in run["findings"]] == [("image_pixels", "proven")]
    assert space.api.calls_by(colleague)


async def test_the_api_and_a_batch_spend_their_callers_quota(space):
    body = {"messages": [{"role": "user", "content": QUESTION}]}
    async with tab_of(space, caller := quota_token("caller")) as tab:
        (await tab.join("compare", [body, ["hf"], False])).raise_for_status()
        ((run,),) = [outputs async for outputs in tab.outputs()]
    assert (run["results"][0]["status"], len(space.api.calls_by(caller))) == ("ok", 1)
    async with tab_of(space, batcher := quota_token("batcher")) as tab:
        cases = {"files": ("cases.jsonl", '{"prompt": "Hi"}')}
        (await tab.http.post("batch/new", files=cases, data={"backends": "hf"})).raise_for_status()
    await asyncio.to_thread(wait_until, lambda: space.api.calls_by(batcher))


async def test_visitors_at_once_each_pay_for_their_own(space):
    async def visit(token):
        async with tab_of(space, token) as tab:
            return (await compare(tab, "hf"))["results"][0]["text"][: len(ANSWER)]

    tokens = [quota_token(f"visitor {number}") for number in range(3)]
    assert await asyncio.gather(*map(visit, tokens)) == [ANSWER] * 3
    assert [len(space.api.calls_by(token)) for token in tokens] == [1] * 3


async def test_a_job_that_would_outlast_the_call_gets_a_longer_one(space, tab, token):
    started = [await start(tab, "hf", max_tokens=most) for most in (20, 100_000)]
    assert [(await tab.finished(run_id))["results"][0]["status"] for run_id in started] == ["ok", "ok"]
    assert [call["durationSeconds"] for call in space.api.calls_by(token)] == ["26", "120"]


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        ("OVER_QUOTA", "this needs 37 s of it, and 12 s are left. It is renewed in 3:12:00."),
        ("TOO_MANY_CALLS", "as many times as it allows"),
        ("TOO_LONG", "for 37 s at once. Lower max_tokens."),
        ("EXPIRED", "has expired. Start it again"),
        ("QUEUE_TIMED_OUT", "no GPU free"),
        ("BROKEN", "ZeroGPU failed (RuntimeError)"),
    ],
)
async def test_a_refusal_is_put_plainly_and_the_attached_server_still_answers(
    space, tab, token, refusal, said
):
    space.api.refusals[token] = getattr(DeviceApi, refusal)
    hf, served = (await compare(tab, "hf", "served"))["results"]
    assert said in hf["error"]
    assert served["status"] == "ok"


async def test_a_refusal_stops_diagnose_and_reduce_at_once_and_keeps_the_verdict(space, tab):
    run = await compare(tab, "hf", "bgr")
    space.api.refusals[spent := quota_token("spent")] = DeviceApi.OVER_QUOTA
    async with tab_of(space, spent) as other:
        stopped = await diagnose(other, run)
        assert "stopped early. Your daily ZeroGPU quota is too low" in stopped["diagnosis"]["note"]
        assert (stopped["verdict"], stopped["findings"]) == ("mismatch", run["findings"])
        assert len(space.api.calls_by(spent)) == 1
        await diagnose(tab, run)
        await other.click("reduce", run["id"])
        assert "quota is too low" in (await other.finished(run["id"]))["reduction"]["error"]


async def streaming(tab):
    run_id = await start(tab, "endless", max_tokens=100_000)
    while not (result := (await tab.stored(run_id))["results"][0])["text"]:
        assert result["status"] == "running", result["error"]
        await asyncio.sleep(0.02)
    return run_id


async def test_stop_gives_the_gpu_back(space, tab):
    run_id = await streaming(tab)
    await tab.click("stop", run_id)
    assert (await tab.finished(run_id))["results"][0]["status"] == "cancelled"
    await given_back(space)


async def test_a_gpu_taken_back_ends_one_answer_and_the_next_one_works(space, tab):
    run_id = await streaming(tab)
    for fork in psutil.Process(space.app.process.pid).children():
        if fork.pid in space.api.forks:
            assert not fork.net_connections("tcp")
            fork.kill()
    (result,) = (await tab.finished(run_id))["results"]
    assert result["text"]
    assert "took the GPU back" in result["error"]
    assert (await compare(tab, "hf"))["results"][0]["text"].startswith(ANSWER)


async def test_a_fork_does_not_keep_an_engine_on_the_cpu_from_restarting(tab):
    assert [result["status"] for result in (await compare(tab, "hf", "mine"))["results"]] == ["ok", "ok"]
    (await tab.http.post("backends/restart/mine", timeout=30)).raise_for_status()
    assert (await compare(tab, "mine"))["results"][0]["text"] == "Mine."


@pytest.fixture(scope="module")
async def framing_browser(space, browser):
    with Sites(space.app.folder, space.app.port) as sites:
        launched = await browser.browser_type.launch(
            executable_path=chromium.system_chromium(), args=chromium.QUIET + sites.chromium_arguments
        )
        yield launched
        await launched.close()


@pytest.fixture
async def page(framing_browser):
    async with await framing_browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(60_000)
        yield await context.new_page()


async def log_in_from_the_frame(page, name):
    await page.goto(f"{HUB}/spaces/acme/vlmdiff")
    frame = page.frame_locator("iframe")
    async with page.context.expect_page() as opened:
        await frame.get_by_role("button", name="Log in with Hugging Face").click()
    await (new_tab := await opened.value).get_by_role("link", name=name).click()
    return frame, new_tab


async def test_a_member_logs_in_from_the_frame_and_runs_there_on_their_own_quota(space, page, token):
    frame, _ = await log_in_from_the_frame(page, "insider")
    await expect(frame.locator(".vd-nav")).to_contain_text("hf:insider (admin)")
    (session,) = await page.context.cookies()
    assert session["partitionKey"] == HUB

    await page.evaluate("token => window.quotaToken = token", token)
    await expect(frame.locator("body")).to_contain_text("spend your own daily GPU quota")
    await frame.locator("#open_settings").click()  # With so many engines, the settings start closed.
    for name in ("bgr", "endless", "broken", "mine", "served"):
        await frame.locator("#engines").get_by_label(name).uncheck()
    file = {"name": "red.png", "mimeType": "image/png", "buffer": saved(picture())}
    await frame.locator("#composer [type=file]").set_input_files(file)
    await expect(frame.locator("#composer img")).to_be_visible()
    await frame.locator("#composer textarea").last.fill(QUESTION)
    await frame.locator("#composer .submit-button").click()
    await expect(frame.locator(".run-answer .run-text").first).to_contain_text(ANSWER)
    assert space.api.calls_by(token)


async def test_an_outsider_is_told_why_and_the_frame_stays_logged_out(page):
    frame, new_tab = await log_in_from_the_frame(page, "outsider")
    await expect(new_tab.get_by_role("alert")).to_contain_text("not in the organisation acme")
    await expect(frame.get_by_role("status")).to_contain_text("Finish logging in")
    assert await page.context.cookies() == []


async def test_in_a_tab_of_its_own_the_log_in_stays_in_that_tab(page):
    await page.goto(f"{SPACE}/history")
    await page.get_by_role("button", name="Log in with Hugging Face").click()
    await page.get_by_role("link", name="insider").click()
    await expect(page.locator(".vd-nav")).to_contain_text("hf:insider (admin)")
    assert (page.url, len(page.context.pages)) == (f"{SPACE}/history", 1)


def test_the_page_says_which_backends_get_the_gpu():
    backends = {
        "hf": {"engine": "transformers", "attention": "eager"},
        "cpu": {"engine": "transformers", "device": "cpu"},
        "old": {"engine": "transformers", "version": "4.57.0"},
        "mine": {"engine": "script", "script": "mine.py"},
        "prod": {"engine": "vllm", "url": "https://engine.example"},
    }
    notice = zero_gpu.notice(Config(backends=backends))
    assert notice.startswith("On ZeroGPU: hf. ")
    assert notice.endswith("On the CPU: cpu (it sets device), old (it sets version), mine (script).")


@pytest.mark.parametrize(("text", "seconds"), [("", 60), ("diagnosis.seconds = 300", 300)])
def test_the_defaults_are_two_dtypes_and_a_short_diagnosis(tmp_path, monkeypatch, text, seconds):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (path := tmp_path / "vlmdiff.toml").write_text(text)
    config, _ = zero_gpu.read_config(path)
    assert zero_gpu.notice(config).startswith("On ZeroGPU: hf-float32, hf-bfloat16. ")
    assert config.diagnosis.seconds == seconds


def test_anywhere_else_the_app_imports_no_torch():
    check = "import sys, cli.server.zero_gpu; assert not {'spaces', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", check], check=True)
