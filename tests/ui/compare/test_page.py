import base64
import json

from playwright.async_api import expect

from tests.support.compare_page import SEND, ComparePage
from tests.support.toy import picture, saved

RED, BLUE = saved(picture("red")), saved(picture("blue", "circle", "bottom right"))
HAND_OVER = """(target, [kind, data]) => {
    const files = new DataTransfer();
    const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
    files.items.add(new File([bytes], `${kind}.png`, { type: "image/png" }));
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
    await expect(page.get_by_role("radio", name="Frames")).to_be_hidden()
    await expect(page.locator("#slider img")).to_have_count(2)
    await expect(page.locator("#slider")).to_contain_text("Left: hf. Right: bgr.")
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
    await expect(page.locator(".run-headline")).to_contain_text("bgr swapped the red and blue channels")
    await expect(page.locator("[data-line=bgr]")).to_contain_text("The answer is the same this time")

    app.stop()
    app.start()
    tab = await (await page.context.browser.new_context()).new_page()
    reopened = await ComparePage(tab).open(f"{app.url}/?run={second['id']}")
    await expect(reopened.answer("hf")).to_have_text(second["results"][0]["text"])
    await expect(reopened.answer("bgr", 0)).to_have_text(first["results"][2]["text"])
    await expect(reopened.message("bgr", 0)).to_contain_text("The next turn had the answer of hf")
    await reopened.act(reopened.button("show", "bgr", 0))
    await expect(tab.locator(".run-divergence")).to_contain_text("bgr diverges from hf at token 2")
    await expect(tab.locator("[data-evidence=prompt]")).to_have_attribute("data-of", first["id"])
    again = await reopened.press(reopened.button("retry", "hf"))
    assert (turns(again), again["origin"]["parent_id"]) == (turns(second), second["id"])
    await tab.context.close()


async def test_the_next_turn_follows_the_picked_answer_or_each_engines_own(compare, page):
    first = await compare.ask("Describe the image.", RED)
    reference, _, candidate = (result["text"] for result in first["results"])
    await page.get_by_label("Each engine goes on from its own answer").check()
    own = await compare.ask("What colour is it?")
    assert reference in own["results"][0]["prompt"] and candidate in own["results"][2]["prompt"]
    await compare.act(compare.button("follow", "bgr"))
    assert turns(await compare.ask("Where is it?"))[3] == ("assistant", [own["results"][2]["text"]])

    await compare.act(compare.button("follow", "bgr", 0))
    assert turns(await compare.ask("And?"))[1:] == [("assistant", [candidate]), ("user", ["And?"])]
    await compare.act("[data-action=restore]")
    await expect(page.locator(".run-answer[data-column=hf]")).to_have_count(3)


async def test_an_earlier_turn_is_edited_and_run_from_there(compare, page):
    await compare.ask("Describe the image.", RED, "red.png")
    await compare.ask("Where is it?")
    await compare.write("Not sent")
    await compare.act("[data-action=edit]")
    await expect(page.locator("#edited textarea")).to_have_value("Describe the image.")
    await page.locator("#edited textarea").fill("What colour is it?")
    assert turns(await compare.press("#save_and_run")) == [("user", ["red.png", "What colour is it?"])]
    await expect(compare.box).to_have_value("Not sent")


async def test_a_few_shot_prompt_is_built_by_dropping_pasting_and_editing(compare, page):
    await compare.set(max_tokens=4, stop="\\n")
    await page.get_by_label("Send it even when it is empty").check()
    for count, (kind, data, on) in enumerate(
        [("drop", RED, compare.first_column), ("paste", BLUE, compare.box)], 1
    ):
        await on.evaluate(HAND_OVER, [kind, base64.b64encode(data).decode()])
        await expect(compare.files).to_have_count(count)
    await compare.act("#add")
    await compare.write("An example.")
    await compare.act("#add")

    async def edit(role, text, content):
        await compare.act(f"[data-role={role}] [data-action=edit]")
        await page.locator("#edited textarea").fill(text)
        await page.get_by_label("Content").click()
        await page.get_by_role("option", name=content).click()

    await edit("user", " before [[2]][[1]]", "Images at")
    await compare.act("#save")
    await edit("assistant", "An example.", "A plain string")
    await compare.act("#insert")
    await compare.act("#delete")
    await compare.open(page.url)
    run = await compare.ask("你好 👋")
    assert turns(run) == [
        ("system", [""]),
        ("user", [" before ", "paste.png", "drop.png"]),
        ("assistant", "An example."),
        ("user", ["你好 👋"]),
    ]
    assert run["request"]["decoding"]["stop"] == ["\n"]


async def test_copy_request_gives_what_ran_and_not_what_the_page_holds_now(compare):
    address = f"data:image/png;base64,{base64.b64encode(RED).decode()}"
    parts = [{"type": "text", "text": "a\r\nb"}, {"type": "image_url", "image_url": {"url": address}}]
    messages = [{"role": "system", "content": "c\r\n"}, {"role": "user", "content": parts}]
    await compare.paste_request({"messages": messages, "top_p": 0.5, "stop": "\n"})
    await expect(compare.page.locator("#pictures img")).to_be_visible()
    await compare.press(SEND)
    await compare.write("Not sent")
    await compare.set(top_p=0.9, system="Typed later")
    copied = await compare.copied_request("twin")
    assert (copied["messages"], copied["top_p"], copied["stop"]) == (messages, 0.5, ["\n"])


async def test_bad_input_is_refused_with_its_cause_and_the_draft_is_kept(compare, page):
    await compare.write("Keep me")
    for data, cause in [(RED[:-60], "cut.png is truncated"), (b"x" * 1_100_000, "limits.image_megabytes")]:
        await compare.pick(data, "cut.png")
        await expect(compare.toast).to_contain_text(cause)
    await compare.set(request='{"messages": [')
    await page.locator("#paste_request").click()
    await expect(compare.error).to_contain_text("line 1, column 15")
    assert turns(await compare.press(SEND)) == [("user", ["Keep me"])]
    await expect(compare.error).to_have_count(0)


async def test_an_invalid_setting_gets_a_sentence_beside_its_field(compare, page):
    await compare.set(top_p="1.5", tools="[{")
    await compare.write("Keep me")
    await expect(page.locator("#top_p")).to_contain_text("Enter a number above 0, up to 1.")
    await expect(page.locator("#tools")).to_contain_text("This is not JSON: see line 1, column 3.")
    await compare.set(tools="")
    await page.locator(SEND).click()
    await expect(compare.error).to_contain_text("Correct top_p in the settings.")
    await expect(page.locator("#tools")).not_to_contain_text("not JSON")
    await compare.set(top_p="0.5")
    assert (await compare.press(SEND))["request"]["decoding"]["top_p"] == 0.5


async def test_diagnose_proves_the_cause_and_its_fix_is_shown_until_it_is_removed(compare, page):
    await compare.ask("Describe the image.", RED)
    await page.get_by_role("button", name="Diagnose").click()
    await expect(page.locator("[data-cause=image_pixels][data-finding=proven]")).to_contain_text("BGR")
    await compare.finished()
    assert (await compare.press("[data-action=fix]"))["verdict"] == "identical"
    assert (await compare.ask("What colour is it?"))["verdict"] == "identical"
    await expect(compare.message("bgr").locator("[data-fixed]")).to_contain_text("bgr")
    assert (await compare.press("[data-action=unfix]"))["verdict"] == "mismatch"
    await expect(page.locator("[data-last] [data-fixed]")).to_have_count(0)


async def test_an_example_runs_with_one_click_and_is_labelled_as_planted(compare, page):
    await compare.set(max_tokens=77)
    run = await compare.press(page.locator("#examples").get_by_role("button", name="Never stops"))
    await expect(page.locator("#verdict")).to_contain_text("the fault in this run is planted")
    assert run["findings"][0]["cause"] == "stop_tokens"
    await compare.set(seed=5)
    await compare.act("#new")
    own = await compare.ask("Describe the image.", RED)
    assert own["request"]["decoding"]["seed"] == 5
    assert (own["request"]["decoding"]["max_tokens"], len(own["results"])) == (77, 3)


async def test_a_pasted_curl_command_runs_without_its_address_and_key_and_opens_no_path(compare, page, app):
    (app.folder / "cat.png").write_bytes(BLUE)
    places = ("https://images.invalid/a.png?key=SECRET", str(app.folder / "cat.png"))
    images = [{"type": "image_url", "image_url": {"url": place}} for place in places]
    body = {"messages": [{"role": "user", "content": [*images, {"type": "text", "text": "Where is it?"}]}]}
    await compare.paste_request(
        f"curl SECRET.invalid/v1 \\\n  -H 'Authorization: Bearer SECRET' \\\n  -d '{json.dumps(body)}'"
    )
    await expect(page.locator("#request textarea")).to_have_value("")
    await page.locator(SEND).click()
    await expect(compare.error).to_contain_text("Attach a.png, cat.png below")
    await compare.attach(RED, "one.png")
    await compare.attach(RED, "two.png")
    await compare.set(pasted=" The top left.")
    run = await compare.press(SEND)
    assert turns(run) == [("user", ["one.png", "two.png", "Where is it?"])]
    assert "SECRET" not in json.dumps(run)
    assert await compare.answer("pasted answer").text_content() == " The top left."
    assert len((await compare.ask("And its colour?"))["results"]) == 3


async def test_a_paste_is_judged_only_against_its_own_question(compare):
    await compare.ask("Describe the image.", RED)
    second = await compare.ask("Where is it?")
    await compare.set(pasted=second["results"][0]["text"])
    assert len((await compare.press(compare.button("retry", "hf")))["results"]) == 4
    assert len((await compare.press(compare.button("retry", "hf", 0)))["results"]) == 3


async def test_a_turn_says_when_it_ran_with_another_system_message(compare, page):
    await compare.set(system="Be brief.", max_tokens=4)
    await expect(page.locator("[data-changed]")).to_have_text("max_tokens=4")
    await compare.ask("Describe the image.", RED)
    await compare.set(system="Be long.")
    await compare.ask("Where is it?")
    await expect(compare.first_column.locator("[data-other-system]")).to_have_text(
        ["This ran with another system message: “Be brief.”"]
    )
    await compare.act("#reset")
    await expect(page.locator("[data-changed]")).to_have_count(0)


async def test_the_editor_loses_nothing_and_leaves_nothing_behind(compare, page):
    first = await compare.ask("Describe the image.", RED)
    await compare.ask("Where is it?")
    last_question = compare.first_column.locator("[data-role=user] [data-action=edit]").last
    for steps in (("#insert", "#cancel"), ("#delete",)):
        await expect(page.locator(".run-answer[data-column=hf]")).to_have_count(2)
        for step in (last_question, *steps):
            await compare.act(step)
    assert compare.run_id == first["id"]
    await compare.act(last_question)
    await page.locator("#edited textarea").fill("Typed and not saved")
    await compare.act("#new")
    await expect(page.locator("[data-aside]")).to_contain_text("Typed and not saved")
