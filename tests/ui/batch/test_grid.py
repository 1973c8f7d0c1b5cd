"""The preview and the results grid. tests/engines/test_postgres.py runs these on PostgreSQL too."""

import re

import httpx
import pytest
from playwright.async_api import expect

from storage.batches.store import SqlBatchStore
from tests.support.batches import jsonl
from tests.support.server import wait_until
from tests.support.simulated import Behaviour
from tests.support.stored_runs import png
from tests.support.team import visit
from tests.ui.batch.test_page import MARKUP, file

ECHOED = "".join(Behaviour().words()[1:])


def run_batch(app, count):
    """Backend a repeats the question, so it is right where that is expected. Backend b never is."""
    cases = [
        {"image": "a.png", "prompt": f"Zebra{n}", "answer": MARKUP if n % 2 else f"Zebra{n}{ECHOED}"}
        for n in range(count)
    ]
    files = [("file", ("zoo.jsonl", jsonl(cases))), ("file", ("a.png", png("red")))]
    sent = {"files": files, "data": {"representatives": 0}, "headers": app.tokens["lea"], "timeout": 60}
    batch = httpx.post(f"{app.url}/batch/new", trust_env=False, **sent).json()["id"]
    wait_until(lambda: SqlBatchStore(app.store).get(batch).state == "done")
    return batch


@pytest.fixture(scope="module")
def batch(team):
    return run_batch(team, 27)


async def test_the_first_cases_and_the_unused_columns_are_shown_before_the_start(team, page):
    await visit(page, team, "lea", "batch")
    table = f"image,question,A,B,answer,topic\na.png,{MARKUP},cat,dog,B,pets\nnone.png,Q,x,y,A,\n"
    await page.set_input_files(
        "[data-picker=files]", [file("t.csv", table.encode()), file("a.png", png("red"))]
    )
    first, second = page.locator("[data-previewed]").nth(0), page.locator("[data-previewed]").nth(1)
    await expect(first).to_contain_text(f"Question: {MARKUP}\nOptions:\nA. cat")
    await expect(first).to_contain_text("Expected: B. dog · Scored by: option")
    await expect(first.get_by_alt_text("a.png")).to_have_js_property("naturalWidth", 48)
    await expect(second).to_contain_text("bad row")
    await expect(page.locator("[data-preview]")).to_contain_text("Columns that are not sent: topic.")
    await expect(page.locator("[data-census]")).to_have_text("Cases that can be run: 1")
    await expect(page.locator("[data-missing]")).to_contain_text("line 3: The image 'none.png'")
    await page.locator("[data-column=topic]").select_option("prompt")
    await expect(first).to_contain_text("Question: pets")
    await expect(page.locator("[data-column=question]")).to_have_value("other")
    assert "t.csv" not in [one.name for one in SqlBatchStore(team.store).recent(10)]


async def test_the_grid_is_filtered_walked_by_key_and_returned_to(team, batch, page):
    await visit(page, team, "lea", f"batch?id={batch}")
    rows, current = page.locator("[data-case]"), page.locator("[data-case][aria-current]")
    await expect(rows.nth(1).locator("[data-expected]")).to_have_text(f"{MARKUP}Scored by: words")
    await expect(rows.first.locator("[data-right]")).to_have_text(["✓ right", "✗ wrong"])
    await expect(rows.first.locator("[data-answer]").first).to_contain_text("Zebra0 invoice shows")
    await rows.first.scroll_into_view_if_needed()
    await expect(rows.first.locator("img")).to_have_js_property("naturalWidth", 48)
    for name, value, total in (
        ("match", "split", 14),
        ("backend", "b", 14),
        ("match", "right", 0),
        ("backend", "a", 14),
        ("outcome", "mismatch", 0),
    ):
        async with page.expect_response(re.compile(f"/cases.*{name}={value}")):
            await page.locator(f"[data-filter={name}]").select_option(value)
        await expect(page.locator(f"[data-filter={name}] [selected]")).to_have_attribute("value", value)
        await expect(page.locator("[data-total]")).to_have_text(str(total))
    await expect(page.get_by_text("No case fits.")).to_be_visible()
    await page.get_by_role("link", name="Show all").click()

    await rows.nth(23).locator("[data-expected]").click()
    for key, case in (("j", 24), ("j", 25), ("k", 24), ("j", 25), ("j", 26)):
        await page.keyboard.press(key)
        await expect(current).to_have_attribute("data-case", str(case))
    await page.keyboard.press("Enter")
    await expect(page.locator("[data-origin]")).to_contain_text("Expected: Zebra26")
    await page.get_by_role("link", name="line 27 of the batch zoo.jsonl").click()
    await expect(current).to_contain_text("Zebra26")
    await page.go_back()
    await page.go_back()
    await expect(current).to_contain_text("Zebra26")
    await expect(current).to_be_in_viewport()

    await page.set_viewport_size({"width": 390, "height": 700})
    answer = await current.locator("[data-answer]").last.bounding_box()
    assert answer["x"] + answer["width"] <= 390 and answer["width"] > 300


async def test_a_search_shows_its_count_and_words_and_an_unsaved_note_stays(team, batch, page):
    await visit(page, team, "lea", f"history?batch={batch}&q=zebra1*")
    await expect(page.locator("[data-count]")).to_have_text("11 runs match.")
    first = page.locator("[data-run]").first
    await expect(first.locator("[data-excerpt] mark")).to_have_text(re.compile(r"Zebra1\d"))
    await expect(first).to_contain_text(f"zoo.jsonl {batch[:6]} line")
    await first.get_by_role("button", name="+ Note").click()
    await first.get_by_label("New note").fill("Half a thought")
    await page.get_by_label("Search").fill("giraffe")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No run matches.")).to_be_visible()
    await page.go_back()
    await page.reload()
    await expect(first.get_by_label("New note")).to_have_value("Half a thought")
    await first.get_by_role("button", name="Save note").click()
    await expect(first.locator(".vd-note")).to_contain_text("Half a thought")
    await expect(first.get_by_label("New note")).to_be_hidden()


async def test_batches_of_one_name_are_told_apart_in_local_time_and_deleting_one_counts_its_notes(
    team, batch, browser
):
    twin = run_batch(team, 1)
    async with await browser.new_context(timezone_id="Asia/Kathmandu", locale="en-GB") as context:
        await visit(page := await context.new_page(), team, "root", f"batch?id={twin}")
        made = SqlBatchStore(team.store).get(batch).created_at
        minutes = (made.hour * 60 + made.minute + 345) % 1440
        await expect(page.locator(f"option[value='{batch}']")).to_have_text(
            re.compile(rf"zoo.jsonl \({batch[:6]}\), .* {minutes // 60:02}:{minutes % 60:02}")
        )
        run = (await page.locator("[data-case] [data-open]").get_attribute("href")).rpartition("=")[2]
        await page.request.post(f"{team.url}/history/runs/{run}/notes", data={"text": "Keep me"})
        async with page.expect_event("dialog") as asked:
            await page.get_by_role("button", name="Delete").click()
        dialog = await asked.value
        assert "Notes: 1. Tags: 0. Votes: 0." in dialog.message
        await dialog.dismiss()
        await page.request.delete(f"{team.url}/history/runs/{run}")
        await page.reload()
        await expect(page.locator("[data-summary]")).to_contain_text("its runs were deleted")
        await expect(page.locator("[data-case]")).to_contain_text("Its run was deleted.")
