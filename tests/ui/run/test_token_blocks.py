import secrets

from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.ui.run.test_long_answers import RUN


async def test_a_closed_block_of_tokens_loads_once_when_it_is_opened(page, served):
    app, store = served
    store.create(run := RUN.replace(id=secrets.token_hex(8), state="done"), {})
    compare = await ComparePage(page).open(f"{app.url}/?run={run.id}")
    column = (await compare.panel("output_tokens")).locator("[data-column=b]")
    await expect(column.locator(".first")).to_have_attribute("data-id", "7")
    await column.get_by_text("Tokens 15,001 to 16,000").click()
    block = column.get_by_text("Tokens 15,501 to 15,600 1 outlier")
    await block.click()
    outlier = column.locator(".outlier[data-id='115500']")
    await expect(outlier).to_be_visible()
    await block.dblclick()
    await expect(outlier).to_have_count(1)
    assert "(115504)" in await outlier.get_attribute("data-top")
