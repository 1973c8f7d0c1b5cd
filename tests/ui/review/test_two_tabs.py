"""What one tab or one lead has written is not lost to another."""

import httpx
from playwright.async_api import expect

from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from tests.support.stored_runs import person
from tests.support.team import add_accounts, visit
from tests.ui.review.test_page import press_and_move_on
from tests.ui.review.test_team import at_the_desk, queue_of, votes
from vlmdiff.review.votes import Ballot


async def write(tab, name, text):
    async with tab.expect_response(lambda reply: text in (reply.request.post_data or "")):
        await tab.locator(f"textarea[name={name}]").fill(text)
    await tab.keyboard.press("Escape")


def correct(app, queue, reviewer, text):
    desk = SqlDesk(app.store.database)
    token = desk.hand(person(reviewer), queue.id).tokens[0]
    desk.save(person(reviewer), token, Ballot(choice="all_bad", correction=text))


def decision(app, queue):
    return SqlQueues(app.store.database).votes(queue.id)[0].decision


async def test_notes_from_two_tabs_join_a_vote_that_was_cast_in_one(team, page):
    await at_the_desk(page, team, queue := queue_of(team, 1))
    other = await page.context.new_page()
    await other.goto(page.url)
    await expect(other.locator(".review-card")).to_be_visible()
    await write(page, "note", "Blurry")
    await write(other, "note", "Dark")
    await press_and_move_on(other, "x")
    await write(page, "correction", "A fox.")
    assert [(v.choice, v.note, v.correction) for v in votes(team, queue)] == [
        ("all_bad", "Blurry\nDark", "A fox.")
    ]


async def test_a_second_lead_is_shown_the_first_ones_decision(team, page, browser):
    correct(team, queue := queue_of(team, 1), "ana", "A fox.")
    async with await browser.new_context() as elsewhere:
        second = await elsewhere.new_page()
        for tab, name in ((page, "lea"), (second, "root")):
            await visit(tab, team, name, f"review?results={queue.id}")
            await expect(tab.locator(".review-decision")).to_be_visible()
        await page.get_by_role("button", name="Tie").click()
        await expect(page.locator("[data-settled]")).to_be_visible()
        await second.get_by_role("button", name="All bad").click()
        await expect(second.locator(".review-decision [role=alert]")).to_contain_text("Another lead")
        await expect(second.locator("[data-settled]")).to_have_text("settled: a tie")
        assert decision(team, queue).by == "lea"
        await second.get_by_role("button", name="All bad").click()
        await expect(second.locator("[data-settled]")).to_have_text("settled: all bad")


async def test_turning_down_a_later_correction_keeps_the_approved_one(team, page):
    correct(team, queue := queue_of(team, 1), "ana", "A fox.")
    await visit(page, team, "lea", f"review?results={queue.id}")
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("[data-approved]")).to_be_visible()
    correct(team, queue, "bo", "A hen.")
    await page.reload()
    await page.get_by_role("button", name="Turn down the new corrections").click()
    await expect(page.locator("[data-waiting-count]")).to_have_text("0")
    assert decision(team, queue).correction == "A fox."


async def test_a_token_outlasts_a_reload(team, page):
    add_accounts(team, dee="annotator")
    await visit(page, team, "dee", "account/me")
    await page.get_by_role("button", name="Make a token").click()
    token = await page.locator(".access-token").inner_text()
    await page.reload()
    await expect(page.locator(".access-token")).to_have_count(0)
    reply = httpx.get(f"{team.url}/account/me", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
    assert reply.is_success and "<bdi>dee</bdi>" in reply.text


async def test_a_note_that_waited_for_the_connection_joins_the_other_tabs_after_a_reload(team, page):
    await at_the_desk(page, team, queue := queue_of(team, 1))
    other = await page.context.new_page()
    await other.goto(url := page.url)
    await expect(other.locator(".review-card")).to_be_visible()
    await page.evaluate("() => { window.fetch = () => Promise.reject(); }")
    await page.locator("textarea[name=note]").fill("Blurry")
    await write(other, "note", "Dark")
    await page.goto(url)
    await expect(page.locator("textarea[name=note]")).to_have_value("Blurry")
    await press_and_move_on(page, "x")
    assert [vote.note for vote in votes(team, queue)] == ["Dark\nBlurry"]
