"""The verdict at a glance, with five engines on a laptop's screen."""

import psutil
import pytest
from playwright.async_api import expect

from tests.support.compare_page import SEND, ComparePage
from tests.support.server import App, free_port
from tests.support.toy import picture, saved
from vlmdiff.examples.catalog import EXAMPLES

RED = saved(picture("red"))
CONFIG = """
model = '{toy}'
backends.hf = {{ engine = "transformers" }}
backends.down = {{ engine = "openai", url = "http://127.0.0.1:{port}" }}
backends.endless = {{ engine = "transformers", overrides.ignore_eos = true }}
backends.staging = {{ engine = "transformers", overrides = {{ system = "Be terse.", images = ["mirror"] }} }}
backends.prod = {{ engine = "transformers", overrides.images = ["bgr"] }}
"""
TEXT_BEFORE = """(mark) => {
    const range = new Range();
    range.setStart(mark.closest(".run-text"), 0);
    range.setEndBefore(mark);
    return range.toString();
}"""


@pytest.fixture(scope="module")
def app(toy, tmp_path_factory):
    with App(tmp_path_factory.mktemp("verdict"), CONFIG.format(toy=toy, port=free_port())) as started:
        yield started


async def only(compare, *names):
    await compare.open_settings()
    for name in ("hf", "down", "endless", "staging", "prod"):
        await compare.page.locator("#engines").get_by_label(name, exact=True).set_checked(name in names)


async def diagnosed(compare):
    await compare.act("[data-action=diagnose]")
    await expect(compare.page.locator("[data-action=diagnose]")).to_have_count(0)
    return await compare.finished()


async def test_every_wrong_engines_line_is_on_the_first_screen_with_the_largest_cause_first(page, app):
    await page.set_viewport_size({"width": 1280, "height": 800})
    compare = await ComparePage(page).open(app.url)
    await compare.set(max_tokens=24)
    await compare.ask("Describe the image.", RED)
    run = await diagnosed(compare)
    await compare.open(page.url)

    drift = {result["backend"]: result["drift"] for result in run["results"]}
    largest = max(run["findings"], key=lambda one: (one["share"] or 0) * drift[one["backend"]]["mean"])
    await expect(page.locator(".run-headline")).to_have_text(largest["summary"])
    first, second = sorted(("prod", "staging"), key=lambda name: name != largest["backend"])
    await expect(page.locator("[data-line] h3")).to_have_text([first, second, "endless", "down"])
    for name, why, what_to_do in [
        ("prod", "proven", "Fix (checked):"),
        ("staging", "added a system prompt", "Fix (checked):"),
        ("endless", "ran past the end token", "overrides.ignore_eos"),
        ("down", "failed", "Check that the server is running"),
    ]:
        line = page.locator(f"[data-line={name}]")
        await expect(line).to_contain_text(why, use_inner_text=True)
        await expect(line).to_contain_text(what_to_do, use_inner_text=True)
        await expect(compare.message(name)).to_be_in_viewport()
    await page.wait_for_function(
        "document.querySelector('.run-verdict').getBoundingClientRect().bottom"
        " <= document.querySelector('#foot').getBoundingClientRect().top"
    )
    assert await page.evaluate("scrollY") == 0
    await expect(page.locator("[data-line=staging] [data-share] i")).to_have_count(2)
    await expect(page.locator("#conversation img")).to_have_count(1)

    experiment = page.locator("[data-line=prod]").get_by_text("Experiment:").first
    await expect(experiment).to_be_hidden()
    await page.locator("[data-line=prod] summary").click()
    await page.get_by_label("Spaces").check()  # which draws the verdict again
    await expect(compare.answer("hf")).to_contain_text("·")
    await expect(experiment).to_be_visible()

    for name, before in [("prod", "A·"), ("endless", "A·red·square·at·the·top·left.")]:
        assert await compare.message(name).locator("[data-parted]").evaluate(TEXT_BEFORE) == before


async def test_a_diagnosis_counts_its_seconds_and_has_a_stop_that_says_what_it_stops(compare, page, app):
    await only(compare, "hf", "prod")
    await compare.ask("Describe the image.", RED)
    workers = psutil.Process(app.process.pid).children(recursive=True)
    try:
        for worker in workers:
            worker.suspend()
        await compare.act("[data-action=diagnose]")
        timer = page.locator("[data-elapsed]")
        await expect(timer).to_contain_text(" s")
        await expect(timer).not_to_have_text(await timer.inner_text())
        await page.get_by_role("button", name="Stop the diagnosis").click()
        await expect(page.locator(".run-verdict")).to_contain_text("Stopped before the diagnosis ended.")
        await expect(timer).to_have_count(0)
    finally:
        for worker in workers:
            worker.resume()


@pytest.mark.parametrize("example", [example.title for example in EXAMPLES])
async def test_an_example_ends_in_agreement(compare, page, example):
    run = await compare.press(page.locator("#examples").get_by_role("button", name=example))
    await expect(page.locator(".run-headline")).not_to_contain_text("temperature")
    if run["request"]["decoding"]["temperature"]:
        await compare.press(page.get_by_role("button", name="Run again, greedy"))
    if run["verdict"] != "identical":  # The toy takes no notice of the demo's empty system message.
        run = await compare.press(page.get_by_role("button", name="Remove the planted fault and run again"))
        assert run["origin"]["example"] is None
    assert run["verdict"] == "identical"


async def test_a_fix_is_back_when_its_engine_is_ticked_again(compare, page):
    await only(compare, "hf", "prod")
    await compare.ask("Describe the image.", RED)
    await diagnosed(compare)
    await compare.press("[data-action=fix]")
    await only(compare, "hf")
    await compare.ask("Where is it?")
    await only(compare, "hf", "prod")
    run = await compare.ask("What colour is it?")
    assert run["verdict"] == "identical"
    await expect(page.locator("[data-with-a-fix]")).to_contain_text("prod ran with a fix")


async def test_a_rebuilt_prompt_is_marked_when_the_server_counted_other_tokens(
    page, toy, toy_servers, tmp_path
):
    server = f'backends.prod = {{ engine = "openai", url = "{toy_servers.without_system}" }}'
    with App(tmp_path, f"model = '{toy}'\nbackends.hf.engine = 'transformers'\n{server}") as app:
        compare = await ComparePage(page).open(app.url)
        await compare.set(system="Be brief.")
        reference, prod = (await compare.ask("Describe the image.", RED))["results"]
        lacking = reference["prompt_token_count"] - prod["prompt_token_count"]
        for name in ("prompt", "prompt_tokens"):
            column = (await compare.panel(name)).locator("[data-column=prod]")
            await expect(column).to_contain_text(f"it counted {lacking} fewer tokens than this has")


async def test_retry_gives_each_engine_its_own_history_only_while_that_is_ticked(compare, page, app):
    def prompts(run):
        return {result["prompt"] for result in run["results"]}

    await only(compare, "hf", "prod")
    await page.get_by_label("Each engine goes on from its own answer").check()
    await compare.ask("Describe the image.", RED)
    own = await compare.ask("Where is it?")
    tab = await (await page.context.browser.new_context()).new_page()
    opened = await ComparePage(tab).open(f"{app.url}/?run={own['id']}")
    assert (
        prompts(await opened.press(opened.button("retry", "hf"))) == prompts(own) and len(prompts(own)) == 2
    )
    await tab.context.close()

    await page.get_by_label("Each engine goes on from its own answer").uncheck()
    assert prompts(await compare.press(compare.button("retry", "hf"))) == {own["results"][0]["prompt"]}
    await expect(page.locator(".run-answer[data-column=prod]")).to_have_count(2)


async def test_a_pasted_answer_is_compared_by_its_button_and_the_draft_stays(compare, page):
    await only(compare, "hf")
    await compare.set(pasted="A blue square.")
    await page.locator("#compare_pasted").click()
    await expect(compare.error).to_contain_text("Write the question that it answers")
    await compare.set(pasted="")
    first = await compare.ask("Describe the image.", RED)
    await compare.write("Not sent")
    await compare.set(pasted="A blue square.")
    run = await compare.press("#compare_pasted")
    assert run["request"]["conversation"] == first["request"]["conversation"]
    assert [result["text"] for result in run["results"]][1:] == ["A blue square."]
    await expect(compare.box).to_have_value("Not sent")


@pytest.mark.parametrize("target", [SEND, "#composer .upload-button"])
async def test_on_a_phone_the_composer_stays_under_the_first_tap(browser, app, target):
    phone = await browser.new_context(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
    page = await phone.new_page()
    page.on("filechooser", lambda _: None)  # Playwright takes a moment to start listening
    compare = await ComparePage(page).open(app.url)
    await compare.write("Hello")
    await compare.box.blur()
    box = await page.locator(target).bounding_box()
    await page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    await page.mouse.down()
    assert await page.locator(target).bounding_box() == box
    if target == SEND:
        await page.mouse.up()
        await expect(compare.message("hf")).to_be_attached()
    else:
        async with page.expect_file_chooser():
            await page.mouse.up()
    await phone.close()
