"""A visitor whose space is full does as the page says, and goes on."""

import os

from PIL import Image
from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.toy import saved


def noise():
    """About 0.12 MB, of the 0.2 MB that a visitor has here."""
    return saved(Image.frombytes("L", (350, 350), os.urandom(350 * 350)))


async def test_a_visitor_who_deletes_a_run_or_an_unsent_image_can_go_on(public, page):
    page.on("dialog", lambda dialog: dialog.accept())
    compare = await ComparePage(page).open(public.url)

    async def refused_and_in_history():
        await compare.pick(noise(), "more.png")
        await expect(compare.toast).to_contain_text("Delete some of your runs or unsent images in History")
        await page.get_by_role("link", name="History").click()

    await compare.attach(noise())
    await page.locator("#composer .delete-button").click()
    await refused_and_in_history()
    await expect(page.locator("[data-unsent]")).to_contain_text("take 0.1 MB")
    await page.get_by_role("button", name="Delete them").click()
    await expect(page.locator("[data-unsent]")).to_be_hidden()

    await compare.open(public.url)
    await compare.ask("First", noise())
    await refused_and_in_history()
    await page.get_by_role("button", name="Delete", exact=True).click()
    await expect(page.get_by_text("No runs yet")).to_be_visible()

    await compare.open(public.url)
    run = await compare.ask("Second", noise())
    assert [result["status"] for result in run["results"]] == ["ok", "ok"]
