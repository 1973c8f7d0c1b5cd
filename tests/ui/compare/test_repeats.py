from playwright.async_api import expect

from tests.support.compare_page import SEND
from tests.support.toy import picture, saved


async def test_samples_are_asked_for_shown_and_kept_through_a_reload(compare, page):
    await compare.set(samples=101, temperature=1.5, max_tokens=8)
    await compare.attach(saved(picture(side=56)))
    await compare.write("Describe the image.")
    await page.locator(SEND).click()
    await expect(compare.error).to_contain_text("samples in the settings. Enter a whole number from 1 to 100")
    await compare.set(samples=5)
    run = await compare.press(SEND)
    assert [result["repeats"]["answers"] for result in run["results"]] == [5, 5, 5]
    await page.reload()
    await page.locator("[data-column=hf] [data-repeats] summary").click()
    await expect(page.locator("[data-column=hf] .run-repeat")).to_have_count(
        run["results"][0]["repeats"]["distinct"]
    )
    await expect(page.locator("#samples input")).to_have_value("5")
