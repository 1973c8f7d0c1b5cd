"""Annotators and a lead, logged in. tests/engines/test_postgres.py runs these on PostgreSQL too."""

import csv
import io
import json
import secrets
import time

import httpx
import pytest
from playwright.async_api import expect

from storage.accounts import AccountStore
from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from tests.support.stored_runs import keep, make_queue, person, png, work_through
from tests.support.team import PASSWORD, log_in, visit
from tests.ui.review.test_page import MARKUP, place_of, press_and_move_on
from vlmdiff.runs.history import RunFilter

PHONE = {"width": 390, "height": 700}


def queue_of(app, runs, *parts, answers=None, **options):
    batch = secrets.token_hex(8)
    for number in range(runs):
        keep(app.store, *parts, f"Case {number}", answers=answers, batch_id=batch)
    return make_queue(app.store, source=RunFilter(batch=batch), **options)


def votes(app, queue):
    return [vote for run in SqlQueues(app.store.database).votes(queue.id) for vote in run.votes]


async def at_the_desk(page, app, queue, name="ana"):
    await visit(page, app, name, f"review?desk={queue.id}")
    await expect(page.locator(".review-card")).to_be_visible()


async def pause_clock(page):
    """The date is fixed first, because a clock that has passed the moment refuses to pause at it."""
    now = int(time.time()) + 1
    await page.clock.set_fixed_time(now)
    await page.clock.pause_at(now)
    await page.clock.set_system_time(now)


async def follow_plan(tab, plan):
    for done in range(len(plan)):
        await expect(tab.locator("[data-voted] + [data-left]")).to_have_text(str(len(plan) - done))
        pick, correction = plan[int((await tab.locator(".review-question").inner_text())[-1])]
        if correction:
            await tab.locator("textarea[name=correction]").fill(correction)
            await tab.locator("textarea[name=note]").fill(f"Look again. {MARKUP}")
            await tab.keyboard.press("Escape")
        await press_and_move_on(
            tab, {"skip": "s", "bad": "x"}.get(pick) or str(await place_of(tab, pick) + 1)
        )


async def test_two_annotators_and_a_lead_take_a_queue_from_its_start_to_its_export(team, page, browser):
    for number in range(4):
        keep(team.store, png("red"), f"Case {number}", batch_id="whole")
    other = make_queue(team.store, source=RunFilter(batch="whole"))
    work_through(SqlDesk(team.store.database), person("outsider"), other, "prod")

    await visit(page, team, "lea", "review?batch=whole")
    await page.get_by_role("textbox", name="Name").first.fill("Whole")
    await page.locator("[name=reviewers]").fill("Anna\nbo")
    await page.get_by_role("button", name="Make the queue").click()
    await expect(page.get_by_role("alert")).to_have_text(
        "There is no account named 'anna'. The nearest is 'ana'."
    )
    await page.locator("[name=reviewers]").fill("Ana\nbo")
    await page.get_by_role("button", name="Make the queue").click()
    link = page.locator("section", has_text="Whole").get_by_role("link", name="Results")
    queue_id = (await link.get_attribute("href")).rpartition("=")[2]

    plans = {
        "ana": [("cat", ""), ("cat", ""), ("bad", f"A fox. {MARKUP}"), ("cat", "")],
        "bo": [("cat", ""), ("dog", ""), ("bad", "A hen."), ("skip", "")],
    }
    for name, plan in plans.items():
        async with await browser.new_context() as elsewhere:
            await visit(tab := await elsewhere.new_page(), team, name, f"review?desk={queue_id}")
            await follow_plan(tab, plan)
            await expect(tab.locator("[data-skipped]" if name == "bo" else "[data-finished]")).to_be_visible()
            await expect(tab.get_by_role("progressbar")).to_have_js_property(
                "position", 0.75 if name == "bo" else 1
            )
            await expect(tab.get_by_role("button", name="Reveal")).to_have_count(0)
            assert (await tab.request.post(f"{team.url}/review/queues/{queue_id}/reveal")).status == 403

    def exported(kind):
        where = {"params": {"format": kind, "queue": queue_id}, "headers": team.tokens["lea"]}
        return httpx.get(f"{team.url}/history/export", trust_env=False, **where).content.decode("utf-8-sig")

    def pairs():
        lines = map(json.loads, exported("pairs").splitlines())
        return [[p["prompt"][0]["content"][1]["text"], p["chosen"][0]["content"][0]["text"]] for p in lines]

    assert pairs() == [["Case 0", "A cat."], ["Case 3", "A cat."]]
    await link.click()
    await expect(page.locator("[data-waiting-count]")).to_have_text("3")
    await expect(page.locator("[data-complete]")).to_contain_text("3 of 4 runs")
    cards = [page.locator(".review-decision", has_text=f"Case {number}") for number in range(4)]
    await expect(cards[2]).to_contain_text(f"ana: all bad — Look again. {MARKUP}")
    await cards[2].get_by_label("The correction by ana").fill("A red fox.")
    await cards[1].locator("section", has_text="A dog.").get_by_role("button").dblclick()
    await expect(cards[1].locator("[data-settled]")).to_have_text("settled: prod")
    await cards[2].get_by_role("button", name="Approve").first.click()
    await cards[3].get_by_role("button", name="Tie").click()
    await expect(page.locator("[data-waiting-count]")).to_have_text("0")
    await expect(page.locator("[data-complete]")).to_contain_text("4 of 4 runs")
    await page.reload()
    await expect(cards[2].locator("[data-approved]")).to_have_text("Approved correction: A red fox.")
    await expect(page.locator("[data-endings]")).to_contain_text(
        "winner: 2. Tied: 1. All bad: 1. Votes evenly split: 0"
    )

    assert pairs() == [["Case 0", "A cat."], ["Case 1", "A dog."], *[["Case 2", "A red fox."]] * 2]
    rows = list(csv.DictReader(io.StringIO(exported("csv"), newline="")))[::2]
    assert [(row["outcome"], row["settled_by"], row["approved_correction"]) for row in rows] == [
        ("hf", "", ""),
        ("prod", "lea", ""),
        ("all bad", "", "A red fox."),
        ("a tie", "lea", ""),
    ]
    assert rows[0]["votes"] == "ana: hf\nbo: hf"
    async with page.expect_download() as download:
        await page.get_by_role("link", name="JSONL").click()
    lines = map(json.loads, (await (await download.value).path()).read_text().splitlines())
    assert [[review["queue"]["id"] for review in line["reviews"]] for line in lines] == [[queue_id]] * 4


@pytest.mark.parametrize("second_click", [{"click_count": 2}, {}])
async def test_a_double_click_votes_once_and_a_skipped_run_can_be_seen_again(team, page, second_click):
    await at_the_desk(page, team, queue := queue_of(team, 3))
    box = await page.get_by_role("button", name="Skip").bounding_box()
    await page.mouse.move(box["x"] + 5, box["y"] + 5)
    await pause_clock(page)
    token = await page.locator(".review-card").get_attribute("data-token")
    await page.mouse.down()
    await page.mouse.up()
    await expect(page.locator(f"[data-token='{token}']")).to_have_count(0)
    await page.mouse.down(**second_click)
    await page.mouse.up(**second_click)
    await page.clock.resume()
    for left in ("2", "1"):
        await expect(page.locator("[data-left]")).to_have_text(left)
        await page.get_by_role("button", name="Tie").click()
    await page.get_by_role("button", name="See them again").click()
    await expect(page.locator(f"[data-token='{token}']")).to_be_visible()
    await press_and_move_on(page, "x")
    await expect(page.get_by_text("You have finished this queue")).to_be_visible()
    assert sorted(vote.choice for vote in votes(team, queue)) == ["all_bad", "tie", "tie"]


@pytest.mark.parametrize("key", ["1", "t", "x", "s"])
async def test_a_double_key_press_does_not_vote_on_the_next_run(team, page, key):
    await at_the_desk(page, team, queue := queue_of(team, 2))
    await pause_clock(page)
    await press_and_move_on(page, key)
    await expect(page.locator("[data-left]")).to_have_text("1")
    await page.keyboard.press(key)
    await page.clock.resume()
    await press_and_move_on(page, "2")
    await expect(page.locator("[data-left]")).to_have_text("0")
    assert [vote.choice for vote in votes(team, queue)].count("best") == 1 + (key == "1")


async def test_a_reload_keeps_the_run_and_a_correction_that_the_server_never_got(team, page):
    await at_the_desk(page, team, queue := queue_of(team, 1, reviews=1))
    await page.route("**/review/tasks/*", lambda route: route.abort())
    await page.locator("textarea[name=correction]").fill(
        long := "A fox. " * 12_000
    )  # too long for a last request
    await page.goto(f"{team.url}/health")
    await page.unroute_all()
    left = httpx.delete(
        f"{team.url}/review/queues/{queue.id}/hand", headers=team.tokens["ana"], trust_env=False
    )
    assert left.is_success and SqlDesk(team.store.database).hand(person("bo"), queue.id).tokens == ()
    await page.go_back()
    await expect(page.locator("textarea[name=correction]")).to_have_value(long)
    await press_and_move_on(page, "x")
    assert [vote.correction for vote in votes(team, queue)] == [long]


async def test_on_a_phone_a_failed_vote_is_seen_a_failed_draft_is_sent_again_and_a_log_in_goes_on(team, page):
    await page.set_viewport_size(PHONE)
    await at_the_desk(page, team, queue := queue_of(team, 2, png("red", (900, 600))), "bo")
    await page.route("**/review/tasks/*", lambda route: route.abort())
    await page.locator("textarea[name=note]").fill("Blurry")
    await page.get_by_role("button", name="All bad").click()
    await expect(page.locator("[data-status]")).to_have_text("Not saved")
    await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    async with page.expect_response(lambda reply: "Blurry" in (reply.request.post_data or "")):
        await page.unroute_all()
    assert SqlDesk(team.store.database).hand(person("bo"), queue.id).new[0].ballot.note == "Blurry"

    AccountStore(team.store.database).revoke("bo", "session")
    await page.locator("textarea[name=note]").fill("Blurry, and dark")
    await page.get_by_role("link", name="Log in again").click()
    await log_in(page, "bo")
    await expect(page.locator("textarea[name=note]")).to_have_value("Blurry, and dark")
    assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


async def test_a_page_is_shown_at_a_readable_width_and_long_answers_open_where_they_differ(team, page):
    filler = "The same words again. " * 150
    answers = {"hf": f"{filler}It is 12. {filler}", "prod": f"{filler}It is 21. {filler}Also this."}
    await at_the_desk(page, team, queue_of(team, 1, png("white", (1000, 5000)), answers=answers))
    document = page.locator(".review-images img")
    await expect(document).to_have_js_property("naturalWidth", 1000)
    assert (await document.bounding_box())["width"] > 600
    for word in ("12", "21"):
        await expect(page.locator("mark", has_text=word)).to_be_in_viewport()
    await page.keyboard.press("d")
    await expect(page.locator("mark", has_text="Also")).to_be_in_viewport()
    await expect(page.locator("mark", has_text="12")).not_to_be_in_viewport()
    await page.keyboard.press("z")
    assert (await page.locator("[data-zoomed]").bounding_box())["width"] > 1000


async def test_an_admin_manages_accounts_and_a_changed_password_is_confirmed(team, page):
    accounts = AccountStore(team.store.database)
    await visit(page, team, "root", "account/me")
    await page.get_by_role("link", name="Manage accounts").click()
    for password, said in (("short", "at least 10"), (PASSWORD, "cy was added.")):
        await page.locator("[data-new]").get_by_label("User name").fill("Cy")
        await page.locator("[data-new]").get_by_label("Password").fill(password)
        await page.get_by_role("button", name="Add the account").click()
        await expect(page.locator("[role=status], [role=alert]")).to_contain_text(said)
    row = page.locator("[data-person=cy]")
    await row.locator("summary").click()
    await row.get_by_label("Role").select_option("member")
    await row.get_by_role("button", name="Change the role").click()
    await expect(page.get_by_role("status")).to_have_text("cy has a new role.")
    assert accounts.role_of("cy") == "member"
    people = f"{team.url}/account/people"
    assert (await page.request.post(people, form={"action": "remove", "name": "ROOT"})).status == 400
    removal = {"data": {"action": "remove", "name": "cy"}, "trust_env": False}
    assert httpx.post(people, headers=team.tokens["root"], **removal).status_code == 403

    await visit(page, team, "cy", "account/me")
    assert (await page.request.get(people)).status == 403
    for repeated, said in (("another one!", "passwords differ"), ("a new password", "was changed")):
        await page.get_by_label("Current password").fill(PASSWORD)
        await page.get_by_label("New password").fill("a new password")
        await page.get_by_label("Type it again").fill(repeated)
        await page.get_by_role("button", name="Change password").click()
        await expect(page.locator("[role=status], [role=alert]")).to_contain_text(said)
    assert accounts.verify("cy", "a new password")

    await visit(page, team, "root", "account/people")
    await row.locator("summary").click()
    await row.get_by_role("checkbox").check()
    await row.get_by_role("button", name="Remove the account").click()
    await expect(row).to_have_count(0)
