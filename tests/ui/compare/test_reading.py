"""Long answers, many columns, tall images and exact bytes. The engines are simulated."""

import io
import os

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.toy import picture, saved, sideways_jpeg
from vlmdiff.inputs.images import digest


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with Simulator() as engines:
        tables = [engines.backend(f"e{at}", tokens=1200, echo=1, variant=at % 2) for at in range(8)]
        folder = tmp_path_factory.mktemp("reading")
        with App(folder, "".join(tables), {"GRADIO_TEMP_DIR": str(folder / "cache")}) as started:
            yield started


async def test_eight_long_answers_open_at_their_first_difference_and_scroll_together(compare, page):
    await compare.set(max_tokens=2000)
    await compare.ask("Read it.")
    assert (
        len({box["y"] for box in [await one.bounding_box() for one in await page.get_by_role("log").all()]})
        == 1
    )
    await expect(page.locator("#column_1 [data-parted]").first).to_be_in_viewport()
    tops = "boxes => boxes.map((box) => Math.round(box.scrollTop))"
    before = await page.get_by_role("log").evaluate_all(tops)
    await compare.first_column.hover()
    await page.mouse.wheel(0, -400)
    await expect(page.locator("#column_1 [data-parted]").first).not_to_be_in_viewport()
    after = await page.get_by_role("log").evaluate_all(tops)
    assert len(after) == 8 and all(now < then - 100 for now, then in zip(after, before, strict=True))


async def test_a_phone_shows_the_answers_and_the_verdict_without_scrolling(page, app):
    await page.set_viewport_size({"width": 390, "height": 844})
    compare = await ComparePage(page).open(app.url)
    await compare.ask("Read it.")
    await expect(compare.answer("e0")).to_be_in_viewport()
    await expect(page.locator(".run-headline")).to_be_in_viewport()
    await expect(compare.box).to_be_in_viewport()
    assert await page.evaluate("document.documentElement.scrollWidth") <= 390


async def test_a_tall_document_is_zoomed_at_its_own_resolution(compare, page):
    await compare.ask("Read it.", saved(Image.new("L", (1200, 7000), 200)))
    await compare.first_column.locator("[data-picture]").click()
    image = page.locator("dialog img")
    await expect(image).to_have_js_property("naturalHeight", 7000)
    assert (await image.bounding_box())["width"] > 1000
    await page.get_by_role("button", name="Whole").click()
    assert (await image.bounding_box())["height"] < 900
    await page.keyboard.press("Escape")
    await expect(image).to_have_count(0)


async def test_spaces_and_special_tokens_are_kept_and_can_be_seen(compare, page):
    text = "    two  spaces\tand\n\n<|im_end|> $$x$$ __i18n__common.clear "
    await compare.set(max_tokens=1)
    await compare.ask(text)
    assert await compare.answer("e0").inner_text() == text
    await page.get_by_label("Spaces").check()
    await expect(compare.answer("e0")).to_contain_text("····two··spaces→and↵")


async def test_engines_get_the_uploaded_bytes_and_gradios_cache_gets_nothing(compare, page, app):
    sixteen_bits = io.BytesIO()
    Image.frombytes("I;16", (40, 40), os.urandom(3200)).save(sixteen_bits, "PNG")
    files = {"turned.jpg": sideways_jpeg(picture()), "deep.png": sixteen_bits.getvalue()}
    for name, data in files.items():
        await compare.attach(data, name)
    await compare.set(max_tokens=2)
    run = await compare.ask("x" * 5000)
    *images, text = run["request"]["conversation"]["messages"][0]["content"]
    assert [image["sha256"] for image in images] == [digest(data) for data in files.values()]
    assert len(text["text"]) == 5000
    assert not [file for file in (app.folder / "cache").rglob("*") if file.is_file()]
