import re
import subprocess
import sys

import httpx
import pytest
from playwright.async_api import expect

from tests.support.batches import jsonl, questions
from tests.support.case_files import zipped
from tests.support.paths import ROOT
from tests.support.server import App, wait_until
from tests.support.simulated import Simulator
from tests.support.toy import picture, saved
from ui.batch.scratch import Scratch, clear_forsaken_uploads

MARKUP = "<img src=x onerror=alert(1)>"

FORM = {"content-type": "multipart/form-data; boundary=x"}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with Simulator() as simulator:
        config = "[limits]\nupload_megabytes = 1\ncharacters = 100_000\n" + simulator.backend("a", echo=1)
        config += simulator.backend("b", echo=1) + simulator.backend(
            "slow", settings="concurrency = 1", rate=20
        )
        config += simulator.backend("q4", settings='quantised = "Q4_K_M"', variant=1)
        with App(tmp_path_factory.mktemp("batch"), config) as running:
            yield running


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


async def test_a_table_and_a_zip_become_a_summary_that_leads_to_runs(app, page):
    table = f"Image;Prompt;Expected\n红.png;{MARKUP};invoice\nnone{MARKUP}.png;Q;\n红.png;这是什么;猫\n"
    images = file("images.zip", zipped({"photos/红.png": saved(picture())}))
    await page.goto(f"{app.url}/batch")
    await page.get_by_label("slow").uncheck()
    await page.get_by_label("q4").uncheck()
    await page.set_input_files("[data-picker=files]", images)
    await page.get_by_role("button", name="Start the batch").click()
    await expect(page.get_by_role("alert")).to_contain_text("images but no cases file")
    await page.set_input_files("[data-picker=files]", file("<b>.csv", table.encode("utf-16")))
    await page.get_by_role("button", name="Start the batch").click()
    await expect(page.locator("[data-state]")).to_have_text("done")
    await expect(page.locator("[data-progress] h2")).to_have_text("<b>.csv")
    await expect(page.locator("[data-summary] .vd-error")).to_contain_text(f"line 3: The image 'none{MARKUP}")
    await expect(page.locator("[data-overall]")).to_contain_text("2 identical")
    await expect(page.locator("[data-cases]")).to_contain_text("这是什么")
    assert await page.locator(".bt img[src=x]").count() == 0

    await page.get_by_role("link", name="1 wrong").first.click()
    await expect(page.locator("[data-cases] td a")).to_have_text(["line 4"])
    await page.reload()
    await page.locator("[data-cases]").get_by_role("link", name="line 4").click()
    await expect(page).to_have_url(re.compile(r"/\?run=[0-9a-f]+$"))
    wait_until(lambda: not any((app.folder / "home" / "batch-uploads").iterdir()))


async def test_a_batch_shows_its_time_left_and_is_cancelled_resumed_and_compared(app, page):
    def post(count):
        form = {"files": {"file": ("c.jsonl", jsonl(questions(count)))}, "data": {"backend": ["a", "slow"]}}
        return httpx.post(f"{app.url}/batch/new", trust_env=False, timeout=60, **form).json()["id"]

    earlier, batch = post(1), post(300)
    await page.goto(f"{app.url}/batch?id={batch}")
    await expect(page.locator("[data-count]")).to_contain_text(re.compile(r"of 300 cases, about .* left"))
    await page.context.set_offline(True)
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await page.context.set_offline(False)
    for button, state in (("Cancel", "cancelled"), ("Resume", "running"), ("Cancel", "cancelled")):
        await page.get_by_role("button", name=button).click()
        await expect(page.locator("[data-state]")).to_have_text(state)
    await page.get_by_label("Compare with another batch").select_option(earlier)
    await expect(page.locator("[data-comparison]")).to_contain_text("over the 1 that both finished")


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"files": {"file": ("a.zip", zipped({"../a.png": b""}))}}, "outside the archive"),
        ({"files": {"file": ("a.png", bytes(1_100_000))}}, "limits.upload_megabytes"),
        ({"files": {"file": ("c.csv", b"prompt\nQ")}, "data": {"max_tokens": "0"}}, "max_tokens"),
        ({"content": b"--x\r\n\r\nnameless", "headers": FORM}, "malformed"),
        (
            {"content": b"--x\r\nContent-Disposition: form-data; name=a\r\n\r\nc", "headers": FORM},
            "cut short",
        ),
        ({"json": {}}, "multipart/form-data"),
        ({"files": {"file": ("c.csv", b"prompt\nQ")}, "data": {"backend": ["a"] * 101}}, "limit is 100"),
        ({"files": {"file": ("c.csv", b"")}}, "c.csv has no case"),
        ({"files": {"file": ("c.csv", b"prompt\nQ")}, "data": {"name": "a" * 500_000}}, "over 100,000 char"),
    ],
    ids=range(9),
)
def test_a_bad_upload_is_refused_with_the_cause(app, sent, cause):
    reply = httpx.post(f"{app.url}/batch/new", trust_env=False, timeout=60, **sent)
    assert reply.is_client_error and cause in reply.json()["error"]


def test_a_long_list_of_cases_goes_on_to_a_second_page(app):
    with httpx.Client(base_url=f"{app.url}/batch", trust_env=False, timeout=60) as client:
        table = b"image,prompt\n,Q\n" + b"missing.png,Q\n" * 26
        batch = client.post("/new", files={"file": ("c.csv", table)}, data={"backend": "a"}).json()["id"]
        first, second = (client.get(f"/{batch}/cases?only=bad&page={page}").text for page in (0, 1))
    assert "only=bad&amp;page=1" in first and "line 28" not in first
    assert re.findall(r"line \d+", second) == ["line 28"]


def test_an_uploaded_folder_keeps_its_subfolders_apart(app):
    files = [("file", (f"猫/{name}/1.png", saved(picture(name)))) for name in ("red", "blue")]
    with httpx.Client(base_url=f"{app.url}/batch", trust_env=False, timeout=60) as client:
        batch = client.post("/new", files=files, data={"backend": "a", "prompt": "Q"}).json()["id"]
        assert re.findall(r"猫/\w+/1.png", client.get(f"/{batch}/cases").text) == [
            "猫/blue/1.png",
            "猫/red/1.png",
        ]


async def test_a_quantised_backend_shows_its_cost_and_leads_to_the_cases_behind_it(app, page):
    cases = jsonl([{"prompt": "Q", "expected": expected} for expected in ("invoice", "total of twelve")])
    form = {"files": {"file": ("c.jsonl", cases)}, "data": {"backend": ["a", "q4"]}}
    batch = httpx.post(f"{app.url}/batch/new", trust_env=False, timeout=60, **form).json()["id"]
    await page.goto(f"{app.url}/batch?id={batch}")
    await expect(page.locator("[data-state]")).to_have_text("done")
    await expect(page.locator("[data-cost=q4] [data-worst] p a")).to_have_text(["line 2", "line 1"])
    await page.locator("[data-measure=contains_drop]").get_by_role("link", name="50%").dblclick()
    await expect(page.locator("[data-cases] td a")).to_have_text(["line 2"])
    await page.reload()
    await expect(page.locator("[data-cases] td a")).to_have_text(["line 2"])


def test_an_upload_that_a_killed_process_left_is_deleted_and_one_in_use_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMDIFF_HOME", str(tmp_path))
    killed = "import os; from ui.batch.scratch import Scratch; held = Scratch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], check=True, cwd=ROOT)
    in_use = Scratch()
    assert len(list(in_use.folder.parent.iterdir())) == 2
    clear_forsaken_uploads()
    assert list(in_use.folder.parent.iterdir()) == [in_use.folder]
