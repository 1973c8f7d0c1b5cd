"""A benchmark's TSV, from the upload to a comparison, on the toy model."""

import base64
import json

import pytest
from playwright.async_api import expect

from benchmarks.bug_reports.own_engine.engine import Engine
from tests.cli.golden.test_released import GOLDEN
from tests.support.batches import jsonl
from tests.support.server import App
from tests.support.toy import PLACES, picture, saved
from tests.ui.batch.test_page import file

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def app(tmp_path_factory, toy, toy_servers):
    """`server` swaps red and blue, and hides its pixels, so that a batch has to infer."""
    config = f"""
        model = "{toy}"
        [backends.hf]
        engine = "transformers"
        [backends.server]
        engine = "openai"
        url = "{toy_servers.good}"
        overrides = {{images = ["bgr"]}}
    """
    with App(tmp_path_factory.mktemp("scores"), config) as running:
        yield running


QUESTION = "Describe the image."
ROWS = [
    {
        "index": 100 + number,
        "question": QUESTION,
        "answer": "square, red" if number == 1 else place,
        "category": place.split()[0],
        "image": base64.b64encode(saved(picture("red", place=place))).decode(),
    }
    for number, place in enumerate(PLACES)
]


async def run(page, app, name, data):
    await page.goto(f"{app.url}/batch")
    await page.set_input_files("[data-picker=files]", file(name, data))
    await expect(page.locator("[data-census]")).to_have_text("Cases that can be run: 4")
    await page.get_by_role("button", name="Start the batch").click()
    await expect(page.locator("[data-state]")).to_have_text("done", timeout=120_000)
    return page.url.rpartition("=")[2]


async def test_a_tsv_becomes_a_grid_that_is_settled_and_compared(app, page, monkeypatch):
    table = "\n".join("\t".join(map(str, cells)) for cells in (ROWS[0], *(row.values() for row in ROWS)))
    before = await run(page, app, "bench.tsv", table.encode())
    rows, unread = page.locator("[data-case]"), page.locator("[data-engines] [data-unread]")
    await expect(rows.locator("[data-open]")).to_have_text(["100", "101", "102", "103"])
    await expect(page.locator("[data-cases]")).to_contain_text("image_pixels inferred")
    await expect(page.locator("[data-by=category] tr")).to_have_count(3)
    exported = await (await page.request.get(f"{app.url}/history/export?format=csv&batch={before}")).text()
    assert '"image_pixels","category: ' in exported

    await expect(unread).to_have_text(["1 unread"])
    await unread.click()
    await expect(rows).to_have_count(1)
    for key, count in (("j", 1), ("r", 0), ("u", 1), ("w", 0), ("u", 1), ("r", 0)):
        await page.keyboard.press(key)
        await expect(unread).to_have_count(count)
    await page.goto(f"{app.url}/batch?id={before}&group=category%3Dtop")
    await expect(rows).to_have_count(2)
    await expect(rows.nth(1).locator("[data-title=hf]")).to_contain_text("✓ right")
    await expect(rows.nth(1).locator("[data-title=hf]")).to_contain_text("Settled by local")

    await page.set_viewport_size({"width": 1200, "height": 300})
    await page.get_by_role("link", name="Show all").click()
    await rows.nth(3).scroll_into_view_if_needed()
    await expect(page.locator(".bt-grid th").first).to_be_in_viewport()

    def failing(engine, body, answer=Engine.answer):
        if body["max_tokens"] == 77:
            raise ValueError("Out of memory.")
        return answer(engine, body)

    monkeypatch.setattr(Engine, "answer", failing)
    later = [row | {"max_tokens": 77} if row["category"] == "bottom" else row for row in ROWS]
    after = await run(page, app, "later.jsonl", jsonl(later))
    await page.goto(f"{app.url}/batch?id={after}&against={before}")
    left_out = page.locator("[data-left-out]").last
    await expect(left_out).to_contain_text("of the 4 paired cases. 2 failed with an error after.")
    change = page.locator("[data-changes] tr", has_text="102").last
    await expect(change).to_contain_text(QUESTION)
    await expect(change.locator("[data-answer]").first).to_contain_text("bottom left")
    await change.scroll_into_view_if_needed()
    await expect(change.locator("img")).to_have_js_property("naturalWidth", 112)


async def test_a_golden_files_row_says_that_it_answered_and_was_not_timed(app, page, toy_servers):
    checked = app.command("check", "--golden", GOLDEN, "--server", toy_servers.good, "--json")
    await page.goto(f"{app.url}/batch?id={json.loads(checked.stdout)['id']}")
    await expect(page.locator("[data-engines] tr", has_text="reference")).to_contain_text("Not timed")
    await expect(page.locator("[data-engines]")).not_to_contain_text("No answers")
