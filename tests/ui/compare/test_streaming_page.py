"""On simulated engines, which can be slow, and can answer with any text."""

import pytest
from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.server import App
from tests.support.simulated import Simulator


@pytest.fixture(scope="module")
def simulated_app(tmp_path_factory):
    with Simulator() as engines:
        config = engines.backend("quick", echo=1) + engines.backend("slow", tokens=4000, rate=20)
        with App(tmp_path_factory.mktemp("streaming"), config) as app:
            yield app


async def test_a_slow_column_streams_beside_a_finished_one_until_stop(page, simulated_app):
    compare = await ComparePage(page).open(simulated_app.url)
    await compare.set(max_tokens=4000)
    await compare.write("**Bold** ![x](http://127.0.0.1:9/x.png) <i>tag</i> ${1+1} {{value}}")
    await compare.start()
    await expect(compare.answer("quick")).to_contain_text("<i>tag</i> ${1+1} {{value}}")
    growing = page.locator("[data-column=slow][data-streaming]")
    await expect(growing).not_to_be_empty()
    await expect(growing).not_to_have_text(await growing.inner_text())
    await page.locator("#composer .stop-button").click()
    slow = (await compare.finished())["results"][1]
    assert (slow["status"], bool(slow["text"])) == ("cancelled", True)

    await page.get_by_label("Markdown").check()
    await expect(compare.answer("quick").locator("strong")).to_have_text("Bold")
    await expect(page.locator(".run-markdown :is(img, i, a)")).to_have_count(0)


async def test_an_answer_streams_beside_a_reference_with_no_weights(page, toy, tmp_path):
    with Simulator() as engines:
        bare = f"[backends.hf]\nengine = 'transformers'\nmodel = '{toy}'\nweights = false\n"
        with App(tmp_path, bare + engines.backend("slow", tokens=4000, rate=20)) as app:
            compare = await ComparePage(page).open(app.url)
            await compare.set(max_tokens=4000)
            await compare.write("Hello")
            await compare.start()
            await expect(page.locator("[data-column=hf][data-status=ok]")).to_be_visible(timeout=120_000)
            growing = page.locator("[data-column=slow][data-streaming]")
            await expect(growing).not_to_be_empty()
            await expect(growing).not_to_have_text(await growing.inner_text())
