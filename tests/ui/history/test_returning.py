"""From History to a run and back, with nothing lost on the way."""

import asyncio

from playwright.async_api import expect

from tests.support.batches import jsonl, questions
from tests.support.stored_runs import keep
from tests.ui.batch.test_page import file
from tests.ui.history.test_page import MARKUP


async def test_an_opened_run_takes_tags_and_notes_and_back_returns_to_its_row(served, page):
    app, store = served
    runs = [keep(store, f"Row {number}", batch_id="return") for number in range(25)]
    row = page.locator(f".history-run[data-run='{runs[2].id}']")
    await page.goto(f"{app.url}/history?batch=return")
    await row.get_by_role("button", name="+ Tag").click()
    await row.get_by_label("New tag").fill("first")
    await page.keyboard.press("Enter")
    await row.get_by_role("button", name="+ Note").click()
    await row.get_by_label("New note").fill(MARKUP)
    await expect(row.locator(".history-tag")).to_be_visible()
    await row.locator(".history-question").click()

    opened = page.locator("#annotations")
    await expect(opened.locator(".history-tag")).to_contain_text("first")
    await expect(opened.get_by_label("New note")).to_have_value(MARKUP)
    await opened.get_by_role("button", name="Save note").dblclick()
    await expect(opened.locator(".vd-note .vd-text")).to_have_text([MARKUP])
    await opened.get_by_role("button", name="+ Tag").click()
    await opened.get_by_label("New tag").fill("second")
    await page.keyboard.press("Enter")
    await expect(opened.locator(".history-tag")).to_have_count(2)
    await opened.get_by_label("Remove the tag first").click()
    await expect(opened.locator(".history-tag")).to_contain_text(["second"])
    await expect(opened.locator(".history-tag")).to_have_count(1)
    await expect(page.locator("[data-error]")).to_have_count(0)

    for number in range(5):  # they push it off the first page
        keep(store, f"Newer {number}", batch_id="return")
    await page.go_back()
    await expect(row.locator(".history-question")).to_be_focused()
    await expect(row).to_be_in_viewport()
    await expect(row.locator(".vd-note .vd-text")).to_have_text([MARKUP])


async def test_what_is_typed_outlasts_a_reload_a_refusal_and_a_slow_save(served, page):
    app, store = served
    keep(store, "Typing", batch_id="typing")
    await page.goto(f"{app.url}/history?batch=typing")
    await page.get_by_role("searchbox").fill("half a wo")
    await page.get_by_role("button", name="+ Note").click()
    await page.keyboard.insert_text(too_long := "Long. " * 2000)
    await page.get_by_role("button", name="Save note").click()
    await expect(page.get_by_role("alert")).to_be_visible()
    await page.reload()
    await expect(page.get_by_label("New note")).to_have_value(too_long)
    await expect(page.get_by_role("searchbox")).to_have_value("half a wo")

    held = asyncio.Queue()
    await page.route("**/notes?*", lambda route: held.put_nowait(route))
    await page.get_by_label("New note").fill("First.")
    await page.get_by_role("button", name="Save note").click()
    await page.get_by_label("New note").fill("First. And more.")
    await (await held.get()).continue_()
    await expect(page.locator(".vd-note .vd-text")).to_have_text(["First."])
    await expect(page.get_by_label("New note")).to_have_value("And more.")


async def test_a_batchs_form_outlasts_a_reload_and_its_name_finds_its_runs(served, page):
    app, _ = served
    await page.goto(f"{app.url}/batch")
    await page.get_by_label("Prompt, for images alone").fill("What is it?")
    await page.get_by_text("More options").click()
    await page.get_by_label("Name", exact=True).fill("Nightly Zürich 发票")
    await page.reload()
    await expect(page.get_by_label("Prompt, for images alone")).to_have_value("What is it?")
    await expect(page.get_by_label("Name", exact=True)).to_be_visible()
    cases = [case | {"expected": "12"} for case in questions(2)]
    await page.set_input_files("[data-picker=files]", file("c.jsonl", jsonl(cases)))
    await page.get_by_role("button", name="Start the batch").click()
    await expect(page.locator("[data-state]")).to_have_text("done")
    await page.get_by_text("Score again").click()
    await page.get_by_label("A number may be off by").fill("5%")
    await page.reload()
    await expect(page.get_by_label("A number may be off by")).to_have_value("5%")

    await page.goto(f"{app.url}/batch")
    await expect(page.get_by_label("Prompt, for images alone")).to_have_value("")
    await page.get_by_role("link", name="History").click()
    await page.get_by_role("searchbox").fill("zurich 发票")
    await page.keyboard.press("Enter")
    await expect(page.locator("[data-count]")).to_have_text("2 runs match.")
