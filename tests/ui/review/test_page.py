import asyncio
import math
import re

from playwright.async_api import expect

from storage.review.queues import SqlQueues
from tests.support.stored_runs import keep, make_queue, png
from vlmdiff.inputs.images import digest
from vlmdiff.runs.history import RunFilter

MARKUP = "<img src=x onerror=\"throw new Error('ran')\">"
# What each reviewer decides, by case. The column "kestrel" always says "cat", and "osprey" says "dog".
PLAN = {
    "Ana": ["cat", "cat", "cat", "dog", "cat", "tie"],
    "李明": ["cat", "cat", "cat", "dog", "dog", "all bad"],
}


async def sit_down(tab, url, name):
    await tab.goto(url)
    await expect(tab.get_by_label("Your name")).to_be_focused()
    await tab.keyboard.type(name)
    await tab.keyboard.press("Enter")
    await expect(tab.locator(".review-card")).to_be_visible()


async def press_and_move_on(tab, key):
    await expect(tab.locator("[data-votes][aria-disabled]")).to_have_count(0)
    token = await tab.locator(".review-card").get_attribute("data-token")
    await tab.keyboard.press(key)
    await expect(tab.locator(f"[data-token='{token}']")).to_have_count(0)


async def place_of(tab, word):
    answers = await tab.locator("[data-words]").all_inner_texts()
    return next(place for place, text in enumerate(answers) if word in text)


async def review(tab, name):
    await press_and_move_on(tab, "x")  # a slip, taken back
    await press_and_move_on(tab, "u")
    seen = []
    for _ in PLAN[name]:
        seen.append(
            case := int(re.search(r"Case (\d)", await tab.locator(".review-question").inner_text())[1])
        )
        assert sorted(await tab.locator("mark").all_inner_texts()) == ["cat", "dog"]
        if case == 4:
            if await place_of(tab, "dog"):
                await tab.keyboard.press("ArrowRight")
            for key in ("h", "n", *"sixty", "Escape", "e", "Control+End", *" Or two.", "Escape"):
                await tab.keyboard.press(key)
        pick = PLAN[name][case]
        await press_and_move_on(
            tab, {"tie": "t", "all bad": "x"}.get(pick) or str(await place_of(tab, pick) + 1)
        )
    await expect(tab.get_by_text("You have finished this queue")).to_be_visible()
    assert sorted(seen) == list(range(6))


def listen(tab, wire):
    """Keep all that crosses the wire but the page's own scripts and styles."""

    async def record(route):
        response = await route.fetch()
        body = (await response.body()).decode(errors="replace")
        wire.append(f"{route.request.url} {response.headers} {body}")
        await route.fulfill(response=response)

    return tab.route(re.compile(r"^(?!.*\.(js|css|woff2)(\?|$))(?!.*/(heartbeat|queue/data))"), record)


def wilson(won, runs, z=1.959964):
    middle, spread = won + z * z / 2, z * math.sqrt(won * (runs - won) / runs + z * z / 4)
    return " to ".join(f"{(middle + sign * spread) / (runs + z * z):.0%}" for sign in (-1, 1))


async def test_two_reviewers_finish_one_queue_at_once_by_keyboard_without_learning_an_engine(
    served, page, browser
):
    app, store = served
    options = {"causes": [("osprey", "chat_template", "proven")], "model": "heron-2b", "batch_id": "blind"}
    answers = {"kestrel": f"A cat. {MARKUP}", "osprey": f"A dog. {MARKUP}"}
    runs = [keep(store, png("red"), f"Case {n} {MARKUP}", answers=answers, **options) for n in range(6)]
    keep(store, "Case 9", answers={"kestrel": "Same.", "osprey": "Same."}, batch_id="blind")

    await page.goto(f"{app.url}/review?batch=blind&backend=osprey")
    await expect(page.get_by_label("Only runs whose answers differ (6)")).to_be_checked()
    await page.get_by_role("textbox", name="Name").fill("Pets")
    await page.get_by_label("Guidelines").fill(f"Name the animal. {MARKUP}")
    await page.get_by_label("reviewers can see who wrote").check()
    await page.get_by_role("button", name="Make the queue").click()
    link = page.locator("section", has_text="Pets").get_by_role("link", name="Review")
    url, wire = await link.evaluate("link => link.href"), []

    async with await browser.new_context() as elsewhere:
        tabs = dict(zip(PLAN, (page, await elsewhere.new_page()), strict=True))
        for tab in tabs.values():
            await listen(tab, wire)
        await asyncio.gather(*(sit_down(tab, url, name) for name, tab in tabs.items()))
        await expect(page.locator("[data-guidelines] p")).to_have_text(f"Name the animal. {MARKUP}")
        await asyncio.gather(*(review(tab, name) for name, tab in tabs.items()))
        for tab in tabs.values():
            await tab.unroute_all(behavior="ignoreErrors")

    secrets = [
        "kestrel",
        "osprey",
        "heron-2b",
        "chat_template",
        "Planted",
        digest(png("red")),
        *(r.id for r in runs),
    ]
    assert all(f"Case {n}" in "".join(wire) for n in range(6))
    assert any("image/webp" in message for message in wire)
    assert [secret for secret in secrets if secret in "".join(wire)] == []
    await page.keyboard.press("v")
    await expect(page.get_by_role("dialog")).to_contain_text("osprey, proven: Planted chat_template.")

    await page.goto(url.replace("desk=", "results="))
    await expect(page.locator("[data-complete]")).to_have_text(
        "6 of 6 runs are settled or have their 2 reviews"
    )

    async def table(name):
        return [row.split("\t") for row in await page.locator(f"[data-{name}] tbody tr").all_inner_texts()]

    assert await table("people") == [["Ana", "6", "0"], ["李明", "6", "0"]]
    assert [[*row[:4], row[6]] for row in await table("win-rates")] == [
        ["kestrel", "3 of 4", "75%", wilson(3, 4), "0"],
        ["osprey", "1 of 4", "25%", wilson(1, 4), "2"],
    ]
    # 12 votes: 7 kestrel, 3 osprey, 1 tie, 1 all bad. Two runs disagree, which is 4 ordered pairs.
    alpha = 1 - (12 - 1) * 4 / (12**2 - (7**2 + 3**2 + 1 + 1))
    await expect(page.locator("[data-alpha] b")).to_have_text(f"{alpha:.3f}")
    await expect(page.locator("[data-disputed] a.review-title")).to_have_text(
        [f"Case 4 {MARKUP}", f"Case 5 {MARKUP}"]
    )
    written = SqlQueues(store.database).votes(url.rpartition("=")[2])[4].votes
    assert {(vote.note, vote.correction) for vote in written} == {("sixty", f"A dog. {MARKUP} Or two.")}


async def test_the_desk_zooms_and_keeps_a_draft_through_a_failed_save_and_a_reload(served, page):
    app, store = served
    for number in range(3):
        keep(store, png("blue", (900, 600)), f"Draft {number}", batch_id="drafts")
    queue = make_queue(store, source=RunFilter(batch="drafts"))
    await sit_down(page, f"{app.url}/review?desk={queue.id}", "Cy")
    question, zoomed = await page.locator(".review-question").inner_text(), page.locator("[data-zoomed]")

    await page.keyboard.press("z")
    await page.wait_for_function("document.querySelector('[data-zoomed]').width > 1000")
    for key in ("+", "+", "1"):  # a vote key does nothing while the image covers the answers
        await page.keyboard.press(key)
    assert (await zoomed.bounding_box())["width"] > 2 * 1000
    await page.keyboard.press("Escape")

    async with page.expect_response(lambda reply: "blurry" in (reply.request.post_data or "")):
        for key in ("w", "n", *"blurry", "Escape"):
            await page.keyboard.press(key)
    await page.route("**/review/tasks/*", lambda route: route.abort())
    await page.keyboard.press("1")
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    await expect(page.locator(".review-question")).to_have_text(question)
    await page.unroute_all()
    await page.reload()
    await expect(page.locator(".review-question")).to_have_text(question)
    await expect(page.locator("textarea[name=note]")).to_have_value("blurry")
    await press_and_move_on(page, "1")
    [run] = SqlQueues(store.database).votes(queue.id)
    assert [(v.reviewer, v.best, v.flaws, v.note) for v in run.votes] == [
        ("Cy", 0, {0: ("wrong",)}, "blurry")
    ]
