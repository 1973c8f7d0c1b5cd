"""A shared server, in a real browser."""

import json

import pytest
from playwright.async_api import expect

from tests.support.compare_page import SEND, ComparePage
from tests.support.page_client import PageClient
from tests.support.team import log_in
from tests.support.toy import picture, saved

MARKUP = """"'></textarea></script><img src=x data-injected onerror=alert(1)>{{7*7}}${7*7}"""
SHORT = '"><i data-injected>'
"""For names and tags, whose length is limited."""


async def shows_as_text(page, text=MARKUP):
    await expect(page.locator("body")).to_contain_text(text)
    assert await page.locator("[data-injected]").count() == 0


async def test_a_visitor_is_told_that_runs_are_logged_and_keeps_their_own(public, page):
    compare = await ComparePage(page).open(public.url)
    await expect(page.get_by_role("note")).to_contain_text("Your runs are logged")
    run = await compare.ask("Only mine")
    await page.get_by_role("link", name="History").click()
    await expect(page.locator("body")).to_contain_text("Only mine")
    await page.context.clear_cookies()
    await page.goto(f"{public.url}/?run={run['id']}")
    await expect(page.locator("body")).to_contain_text("There is no run")


async def test_an_annotator_lands_on_review_and_is_offered_nothing_else(public, page):
    await page.goto(f"{public.url}/account/login")
    await log_in(page, "annotator")
    await expect(page).to_have_url(f"{public.url}/review")
    await expect(page.locator(".vd-nav a")).to_have_text(["Review", "annotator (annotator)", "中文"])


@pytest.fixture
async def admin(public):
    async with PageClient(public.url, public.team["admin"]) as tab:
        yield tab.http


async def test_markup_in_a_prompt_answer_token_file_name_or_note_is_text_on_every_page(public, page, admin):
    """The engines echo the prompt as one token, so it is the answer and a token too."""
    await page.goto(f"{public.url}/account/login?then={SHORT}")
    await log_in(page, MARKUP)
    await shows_as_text(page, "The name or the password is wrong.")
    await log_in(page, "admin")

    compare = await ComparePage(page).loaded()
    run = await compare.ask(MARKUP, saved(picture()), f"{SHORT}.png")
    await expect(compare.answer("left")).to_contain_text(MARKUP)
    await shows_as_text(page, f"{SHORT}.png")
    await page.get_by_label("Markdown").check()
    await compare.panel("raw")
    for tab in await page.locator("#panel input").all():
        await compare.panel(await tab.get_attribute("value"))
        await shows_as_text(page)
    await page.goto("about:blank")  # or the scripts of Compare would run on in the report
    await page.set_content((await admin.get(f"runs/{run['id']}/report")).text)
    await shows_as_text(page)

    (await admin.put(f"history/runs/{run['id']}/tags", json={"tag": "markup"})).raise_for_status()
    (await admin.post(f"history/runs/{run['id']}/notes", json={"text": f"Note {MARKUP}"})).raise_for_status()
    await page.goto(f"{public.url}/history")
    await shows_as_text(page, f"Note {MARKUP}")

    brief = {"name": SHORT, "guidelines": MARKUP, "source": {"tag": "markup"}}
    queue = (await admin.post("review/queues", json=brief)).raise_for_status().json()["id"]
    await page.goto(f"{public.url}/review")
    await shows_as_text(page, SHORT)
    await page.goto(f"{public.url}/review?desk={queue}")
    await shows_as_text(page, f"{MARKUP} invoice")
    (token,) = (await admin.post(f"review/queues/{queue}/hand", json={})).json()["tokens"]
    ballot = {"choice": "all_bad", "note": MARKUP, "correction": MARKUP}
    (await admin.put(f"review/tasks/{token}", json=ballot)).raise_for_status()
    await page.goto(f"{public.url}/review?results={queue}")
    await shows_as_text(page, SHORT)

    rows = [{"id": SHORT, "prompt": MARKUP}, {"prompt": "Hi", "image": f"{SHORT}.png"}]
    cases = {"files": (f"{SHORT}.jsonl", "\n".join(map(json.dumps, rows)))}
    batch = (await admin.post("batch/new", files=cases, data={"name": SHORT})).raise_for_status().json()["id"]
    await page.goto(f"{public.url}/batch?id={batch}")
    await shows_as_text(page)
    await page.goto(f"{public.url}/batch")
    await shows_as_text(page, SHORT)


async def test_a_visitor_at_a_limit_is_told_in_plain_words_and_the_next_one_gets_nothing_of_theirs(
    public, page
):
    compare = await ComparePage(page).open(public.url)
    await compare.set(max_tokens=513)
    await compare.attach(saved(picture("green", side=61)))
    address = await compare.files.locator("img").get_attribute("src")
    await compare.write("Only mine")
    await page.locator(SEND).click()
    await expect(compare.error).to_contain_text("Visitors may ask for answers of up to 512 tokens")
    await compare.set(max_tokens=8)
    await compare.press(SEND)
    await page.get_by_role("link", name="History").click()
    page.once("dialog", lambda dialog: dialog.accept())
    await page.locator("[data-action=deleteRun]").click()
    await expect(page.locator("[data-run]")).to_have_count(0)

    await compare.open(public.url)
    await compare.write("A private draft")
    await page.context.clear_cookies()
    await compare.open(public.url)
    await expect(compare.box).to_have_value("")
    assert (await page.request.get(address)).status == 404
