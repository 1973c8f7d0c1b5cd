import json

import psutil
from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.server import App
from tests.support.toy import picture, saved

RED = saved(picture("red"))
CONFIG = """
model = '{toy}'

[backends.hf]
engine = "transformers"

[backends.bgr]
engine = "transformers"
overrides.images = ["bgr"]
"""


async def test_a_stage_opens_its_evidence_and_reduce_opens_the_smaller_case(compare, page):
    await compare.set(max_tokens=12)
    run = await compare.ask("Describe the passport of Ingrid.", RED, "ingrid.png")
    await expect(page.locator("[data-strip=twin] [data-stage=image_loading]")).to_contain_text("same")
    loading = page.locator("[data-strip=bgr] [data-stage=image_loading]")
    await expect(loading).to_contain_text("differs")
    await loading.click()
    await expect(page.locator("[data-evidence=pixels]")).to_be_in_viewport()

    await page.get_by_role("button", name="Reduce").dblclick()
    await expect(page.locator("[data-reduced]")).to_contain_text("None of your images or text is left")
    case = await compare.finished()
    assert (case["origin"]["parent_id"], case["findings"][0]["cause"]) == (run["id"], "image_pixels")
    assert "ingrid" not in json.dumps(case).lower()
    await page.get_by_role("link", name="The original run").click()
    await expect(page.get_by_role("link", name="Open the reduced case")).to_have_attribute(
        "href", f"./?run={case['id']}"
    )


async def test_a_reduction_on_a_frozen_engine_survives_a_reload_and_can_be_stopped(page, toy, tmp_path):
    with App(tmp_path, CONFIG.format(toy=toy)) as app:
        compare = await ComparePage(page).open(app.url)
        await compare.set(max_tokens=12)
        await compare.ask("Describe the image.", RED)
        workers = psutil.Process(app.process.pid).children(recursive=True)
        try:
            for worker in workers:
                worker.suspend()
            await page.get_by_role("button", name="Reduce").click()
            await expect(page.locator("[data-reduction=running]")).to_be_visible()
            await page.reload()
            await page.get_by_role("button", name="Stop reducing").click()
            await expect(page.locator("[data-reduction=failed]")).to_contain_text("Stopped")
            await expect(page.get_by_role("button", name="Reduce")).to_be_enabled()
        finally:
            for worker in workers:
                worker.resume()
