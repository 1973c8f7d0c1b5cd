"""Long corrections, scans, a phone, and a connection that fails."""

import pytest
from playwright.async_api import expect

from storage.review.queues import SqlQueues
from tests.support.stored_runs import png
from tests.support.team import visit
from tests.ui.review.test_page import MARKUP, place_of, press_and_move_on
from tests.ui.review.test_team import PHONE, at_the_desk, queue_of, votes
from vlmdiff.auth.viewer import LOCAL

SCAN = png("white", (1000, 2400))
CARET_IS_IN_VIEW = """box => {
    const lines = box.value.split("\\n").length;
    const line = box.value.slice(0, box.selectionStart).split("\\n").length;
    const y = (line - 0.5) / lines * box.scrollHeight;
    return y > box.scrollTop && y < box.scrollTop + box.clientHeight;
}"""


def invoice(total):
    return "\n".join(f"Total: {total}" if line == 40 else f"Item {line}" for line in range(60))


async def test_a_long_correction_opens_at_the_difference_and_the_lead_sees_what_it_changed(team, page):
    await page.set_viewport_size({"width": 1280, "height": 800})
    queue = queue_of(team, 1, answers={"hf": invoice("12"), "prod": invoice("21")})
    await at_the_desk(page, team, queue)
    if await place_of(page, "Total: 21"):
        await page.keyboard.press("ArrowRight")
    await page.keyboard.press("e")
    box = page.locator("[name=correction]")
    await expect(box).to_be_in_viewport(ratio=0.99)
    assert (await box.bounding_box())["height"] > 300 and await box.evaluate(CARET_IS_IN_VIEW)
    await page.keyboard.press("Shift+End")
    await page.keyboard.insert_text(f"12 {MARKUP}")  # nearer to the other answer than to its own
    await page.reload()
    await expect(box).to_have_value(invoice(f"12 {MARKUP}"))
    await box.fill(invoice(f"12 {MARKUP}!"))
    await page.keyboard.press("Escape")
    await press_and_move_on(page, "x")

    await visit(page, team, "lea", f"review?results={queue.id}")
    await expect(page.locator("[data-correction]")).to_contain_text("What ana changed in the answer of prod")
    await expect(page.locator("[data-changes] del")).to_have_text(["21"])
    await expect(page.locator("[data-changes] ins")).to_have_text([f"12 {MARKUP}!"])
    await expect(page.locator("[data-changes]")).not_to_contain_text("Item 20")
    box = page.get_by_label("The correction by ana")
    assert (await box.bounding_box())["height"] > 300 and await box.evaluate(CARET_IS_IN_VIEW)
    await box.fill(invoice("13"))
    await page.reload()
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("[data-approved]")).to_contain_text("Total: 13")


@pytest.mark.parametrize("image", [SCAN, png("red", (900, 600))], ids=["scan", "photo"])
async def test_on_a_phone_zoom_enlarges_and_a_correction_starts_from_an_answer(team, browser, image):
    async with await browser.new_context(viewport=PHONE, has_touch=True, is_mobile=True) as phone:
        await at_the_desk(page := await phone.new_page(), team, queue := queue_of(team, 1, image))
        shown, box = page.locator(".review-images img"), page.locator("[name=correction]")
        await expect(shown).not_to_have_js_property("naturalWidth", 0)
        await page.locator(".review-images").tap()
        widths = [(await one.bounding_box())["width"] for one in (shown, page.locator("[data-zoomed]"))]
        assert widths[1] > 2 * widths[0]
        await page.get_by_role("button", name="Close", exact=True).tap()

        async def start_from(text):
            await page.locator(".review-answer", has_text=text).get_by_text("Correct this").tap()

        for text in ("A cat.", "A dog."):
            await start_from(text)
            await expect(box).to_have_value(text)
        await box.fill("A red dog.")
        await start_from("A cat.")
        await page.get_by_role("button", name="All bad").tap()
        await expect(page.locator("[data-finished]")).to_be_visible()
    [vote] = votes(team, queue)
    assert (vote.correction, vote.shown[vote.started_from]) == ("A red dog.", ("prod",))


async def test_an_image_that_fails_says_so_and_comes_later_and_keys_scroll_it(team, page):
    await page.route("**/images/1*", lambda route: route.abort())
    await at_the_desk(page, team, queue := queue_of(team, 1, SCAN))
    await expect(page.get_by_text("The image did not load")).to_be_visible()
    await page.unroute_all()
    await expect(page.get_by_text("scroll the image")).to_be_visible()
    await expect(page.get_by_text("The image did not load")).to_be_hidden()
    scan = page.locator(".review-images")
    await page.keyboard.press("j")
    await expect(scan).not_to_have_js_property("scrollTop", 0)
    await page.keyboard.press("k")
    await expect(scan).to_have_js_property("scrollTop", 0)

    await page.route("**/*zoomed=1", lambda route: route.abort())
    await page.keyboard.press("z")
    await expect(page.get_by_text("The full-size image did not load")).to_be_visible()
    await page.unroute_all()
    await expect(page.get_by_text("The full-size image did not load")).to_be_hidden()
    for key in ("Escape", "e", "Escape"):  # a copy that is left as it is
        await page.keyboard.press(key)
    await press_and_move_on(page, "t")
    assert [(vote.correction, vote.started_from) for vote in votes(team, queue)] == [("", None)]


async def test_a_queues_settings_outlast_a_reload_a_refusal_and_another_lead(team, page):
    await visit(page, team, "lea", f"review?queue={queue_of(team, 1).id}")
    await page.locator("[name=name]").fill("Kept")
    await page.get_by_label("Guidelines").focus()
    await page.keyboard.insert_text(too_long := "Be strict. " * 1000)
    await page.get_by_label("Every run with an answer").check()
    await page.get_by_role("button", name="Make the queue").click()
    await expect(page.get_by_role("alert")).to_be_visible()
    await page.reload()
    await expect(page.get_by_label("Guidelines")).to_have_value(too_long)
    await expect(page.get_by_label("Every run with an answer")).to_be_checked()
    await page.get_by_label("Guidelines").fill("Be strict.")
    await page.get_by_role("button", name="Make the queue").dblclick()
    await page.locator("section", has_text="Kept").get_by_role("link", name="Results").click()
    await page.get_by_text("Change or delete").click()
    await page.get_by_label("Guidelines").fill("Count the legs.")

    other = await page.context.new_page()
    await other.goto(page.url)
    await other.get_by_text("Change or delete").click()
    await other.locator("[name=name]").fill("Renamed")
    await other.get_by_label("Guidelines").fill("Count the ears.")
    await other.get_by_role("button", name="Save").click()
    await expect(other.get_by_role("heading", name="Renamed")).to_be_visible()

    await page.reload()
    await page.get_by_role("button", name="Save").click()
    await expect(page.locator("form [data-seen]")).to_contain_text("Count the ears.")
    await expect(page.get_by_label("Guidelines")).to_have_value("Count the legs.")
    await page.get_by_role("button", name="Save").click()
    await expect(page.locator("form [role=alert]")).to_have_count(0)
    queue = SqlQueues(team.store.database).progress(LOCAL, page.url.rpartition("=")[2]).queue
    assert (queue.name, queue.guidelines, queue.reveal) == ("Renamed", "Count the legs.", False)
