import base64
import json

from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.toy import picture, saved

RED, BLUE = saved(picture("red")), saved(picture("blue", "circle", "bottom right"))
HAND_OVER = """(target, [kind, data]) => {
    const files = new DataTransfer();
    files.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], `${kind}.png`));
    const options = { bubbles: true, cancelable: true, dataTransfer: files, clipboardData: files };
    target.dispatchEvent(kind === "drop" ? new DragEvent(kind, options) : new ClipboardEvent(kind, options));
}"""


def turns(run):
    def shown(content):
        return (
            content if isinstance(content, str) else [part.get("text", part.get("name")) for part in content]
        )

    return [(m["role"], shown(m["content"])) for m in run["request"]["conversation"]["messages"]]


async def test_a_two_turn_conversation_shows_its_evidence_and_reopens_after_a_restart(compare, page, app):
    first = await compare.ask("Describe the image.", RED, "red.png")
    await expect(compare.answer("hf")).to_contain_text("A red square")
    await expect(compare.answer("bgr").locator("mark").first).to_have_text("blue")
    await expect(page.locator(".run-divergence")).to_contain_text("bgr diverges from hf at token 2")
    await expect(await compare.panel("prompt")).to_contain_text("Describe·the·image.")
    await expect((await compare.panel("output_tokens")).locator("[data-column=bgr] .first")).to_have_text(
        "·blue"
    )
    await expect((await compare.panel("pixels")).locator("[data-column=bgr] img")).to_have_count(2)
    await expect((await compare.panel("drift")).locator("[data-column=bgr] rect.above").first).to_be_visible()
    await expect((await compare.panel("settings")).locator("[data-setting=max_tokens]")).to_contain_text(
        "256"
    )
    await (await compare.panel("prompt_tokens")).get_by_text("Copy IDs").first.click()
    await expect(page.get_by_text("Copied")).to_be_visible()
    assert (
        json.loads(await page.evaluate("navigator.clipboard.readText()"))
        == first["results"][0]["prompt_token_ids"]
    )

    second = await compare.ask("Where is it?")
    assert turns(second)[1:] == [("assistant", [first["results"][0]["text"]]), ("user", ["Where is it?"])]
    assert len({result["prompt"] for result in second["results"]}) == 1

    app.stop()
    app.start()
    tab = await page.context.new_page()
    reopened = await ComparePage(tab).open(f"{app.url}/?run={second['id']}")
    await expect(reopened.answer("hf")).to_have_text(second["results"][0]["text"])
    again = await reopened.press("[data-action=send]")
    assert (turns(again), again["origin"]["parent_id"]) == (turns(second), second["id"])


async def test_the_next_turn_follows_the_picked_answer_or_each_engines_own(compare, page):
    first = await compare.ask("Describe the image.", RED)
    reference, _, candidate = (result["text"] for result in first["results"])
    await page.get_by_label("Continue from").select_option("each engine's own answer")
    own = await compare.ask("What colour is it?")
    assert (reference in own["results"][0]["prompt"], candidate in own["results"][2]["prompt"]) == (
        True,
        True,
    )
    await page.get_by_label("Continue from").select_option("bgr")
    assert turns(await compare.ask("Where is it?"))[3] == ("assistant", [own["results"][2]["text"]])


async def test_a_few_shot_prompt_is_built_by_dropping_pasting_and_editing(compare, page):
    await compare.set(max_tokens=4, stop="\\n")
    await page.locator("[data-system]").select_option("empty")
    await compare.write(" before ")
    for count, (kind, data) in enumerate([("drop", RED), ("paste", BLUE)], 1):
        await compare.composer.locator("textarea").first.evaluate(
            HAND_OVER, [kind, base64.b64encode(data).decode()]
        )
        await expect(compare.composer.locator("img")).to_have_count(count)
    await compare.composer.get_by_label("Move up").last.click()
    await page.get_by_text("Add as a turn").click()
    await page.keyboard.type("An example.")
    cards = page.locator("[data-turns] .cmp-turn")
    await cards.last.get_by_label("string").check()
    await cards.last.get_by_text("Insert").click()
    await cards.nth(2).get_by_text("Delete").click()
    await page.reload()
    run = await compare.ask("你好 👋")
    assert turns(run) == [
        ("system", [""]),
        ("user", [" before ", "paste.png", "drop.png"]),
        ("assistant", "An example."),
        ("user", ["你好 👋"]),
    ]
    assert run["request"]["decoding"]["stop"] == ["\n"]


async def test_a_request_body_is_pasted_in_and_copied_out_unchanged(compare, page):
    image = {
        "type": "image_url",
        "image_url": {"url": f"data:image/png;base64,{base64.b64encode(RED).decode()}"},
    }
    messages = [
        {"role": "system", "content": ""},
        {"role": "user", "content": [{"type": "text", "text": "a\r\nb"}, image]},
    ]
    await page.get_by_text("Paste request").click()
    await page.get_by_label("OpenAI request body").fill(
        json.dumps({"messages": messages, "top_p": 0.5, "stop": "\n"})
    )
    await page.get_by_text("Replace the conversation").click()
    await expect(page.locator("[data-turns] img")).to_be_visible()
    await page.get_by_text("Copy request").click()
    await expect(page.get_by_text("Copied")).to_be_visible()
    copied = json.loads(await page.evaluate("navigator.clipboard.readText()"))
    assert (copied["messages"], copied["top_p"], copied["stop"]) == (messages, 0.5, ["\n"])


async def test_bad_input_is_refused_with_its_cause_and_the_draft_is_kept(compare, page):
    await compare.write("Keep me")
    for data, cause in [(RED[:-60], "cut.png is truncated"), (b"x" * 1_100_000, "limits.image_megabytes")]:
        await compare.pick(data, "cut.png")
        await expect(compare.error).to_contain_text(cause)
    await page.get_by_text("Paste request").click()
    await page.get_by_label("OpenAI request body").fill('{"messages": [')
    await page.get_by_text("Replace the conversation").click()
    await expect(compare.error).to_contain_text("line 1, column 15")
    await compare.set(top_p="1,5")
    await page.locator("[data-action=send]").click()
    await expect(compare.error).to_contain_text("top_p")
    await expect(compare.composer.locator("textarea")).to_have_value("Keep me")


async def test_diagnose_proves_the_cause_and_its_fix_makes_the_answers_agree(compare, page):
    await compare.ask("Describe the image.", RED)
    await page.get_by_role("button", name="Diagnose").click()
    await expect(page.locator("[data-cause=image_pixels][data-finding=proven]")).to_contain_text("BGR")
    await compare.finished()
    assert (await compare.press("[data-action=fix]"))["verdict"] == "identical"
    assert (await compare.ask("What colour is it?"))["verdict"] == "identical"
    await expect(page.locator("[data-column=bgr] [data-fixed]")).to_contain_text("bgr")
    assert (await compare.press("[data-action=unfix]"))["verdict"] == "mismatch"
    await expect(page.locator("[data-fixed]")).to_have_count(0)


async def test_an_example_runs_with_one_click_and_is_labelled_as_planted(compare, page):
    run = await compare.press("text=Never stops")
    await expect(page.locator(".run")).to_contain_text("the fault in this run is planted")
    assert run["findings"][0]["cause"] == "stop_tokens"
    await page.get_by_role("button", name="New").click()
    own = await compare.ask("Describe the image.", RED)
    assert (own["request"]["decoding"]["max_tokens"], len(own["results"])) == (256, 3)


async def test_an_image_path_in_a_pasted_request_is_asked_for_and_never_opened(compare, page, app):
    (app.folder / "cat.png").write_bytes(BLUE)
    parts = [{"type": "image_url", "image_url": {"url": str(app.folder / "cat.png")}}]
    body = {
        "messages": [{"role": "user", "content": [*parts, {"type": "text", "text": "Describe the image."}]}]
    }
    await page.get_by_text("Paste request").click()
    await page.get_by_label("OpenAI request body").fill(json.dumps(body))
    await page.get_by_text("Replace the conversation").click()
    await expect(page.locator("[data-turns]")).to_contain_text("Attach the file cat.png")
    await page.locator("[data-action=send]").click()
    await expect(compare.error).to_contain_text("Attach the file cat.png")
    file = {"name": "mine.png", "mimeType": "image/png", "buffer": RED}
    await page.locator("[data-turns] [type=file]").set_input_files(file)
    assert turns(await compare.press("[data-action=send]")) == [("user", ["mine.png", "Describe the image."])]

    await page.locator("[data-turns] textarea").fill("Where is it?")
    await compare.write("And its colour?")
    await page.locator("[data-action=send]").click()
    await expect(compare.error).to_contain_text("edited after they were answered")


async def test_a_pasted_curl_command_runs_without_its_address_and_key(compare, page):
    image = {"type": "image_url", "image_url": {"url": "https://images.invalid/a.png?key=SECRET"}}
    body = {"messages": [{"role": "user", "content": [image, {"type": "text", "text": "Where is it?"}]}]}
    await page.get_by_text("Paste request").click()
    await page.get_by_label("OpenAI request body").fill(
        f"curl SECRET.invalid/v1 \\\n  -H 'Authorization: Bearer SECRET' \\\n  -d '{json.dumps(body)}'"
    )
    await page.get_by_text("Replace the conversation").click()
    await expect(page.locator("[data-turns]")).to_contain_text("Attach the file a.png itself")
    await expect(page.get_by_label("OpenAI request body")).to_have_value("")
    assert "SECRET" not in await page.evaluate("JSON.stringify(sessionStorage)")
    file = {"name": "mine.png", "mimeType": "image/png", "buffer": RED}
    await page.locator("[data-turns] [type=file]").set_input_files(file)
    await page.get_by_text("Compare with a pasted answer").click()
    await page.get_by_label("Pasted answer").fill(" The top left.")
    run = await compare.press("[data-action=send]")
    assert turns(run) == [("user", ["mine.png", "Where is it?"])]
    assert "SECRET" not in json.dumps(run)
    assert await compare.answer("pasted answer").text_content() == " The top left."
