import pytest
from playwright.async_api import expect

from tests.support.clips import clip
from tests.support.compare_page import SEND, ComparePage
from tests.support.server import App
from tests.support.talking_toy import TOOLS, talking_toy

CONFIG = """
model = '{model}'

[backends.hf]
engine = "transformers"

[backends.sampling]
engine = "transformers"
overrides.processor = {{ do_sample_frames = true, fps = 2 }}
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    model = talking_toy(tmp_path_factory.mktemp("talking-toy"))
    with App(tmp_path_factory.mktemp("whole-request"), CONFIG.format(model=model)) as started:
        yield started


async def test_an_imported_request_keeps_its_tools_and_calls_through_a_reload(compare, page):
    call = {"id": "1", "type": "function", "function": {"name": "mark", "arguments": '{"place": "<b>"}'}}
    messages = [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "left"},
    ]
    fields = {"tools": list(TOOLS), "chat_template_kwargs": {"brief": True}, "logit_bias": {"7": -5}, "n": 2}
    await compare.paste_request({"messages": messages, "max_tokens": 4} | fields)
    await expect(compare.first_column).to_contain_text('Calls mark({"place": "<b>"})')
    await compare.open(page.url)
    run = await compare.press(SEND)
    assert {name: run["request"]["decoding"][name] for name in fields} == fields
    assert "assistant\n<b><|im_end|>\n<|im_start|>tool\nleft" in run["results"][0]["prompt"]
    await expect(page.locator("[data-others]")).to_have_count(2)


async def test_a_video_is_attached_and_each_engines_frames_are_shown(page, app):
    compare = await ComparePage(page).open(app.url)
    await compare.set(max_tokens=6)
    await compare.attach(clip(), "clip.mp4")
    run = await compare.ask("Describe the image.")
    await expect(page.locator("#pictures")).to_contain_text("8 frames at 4 a second")
    assert [finding["cause"] for finding in run["findings"]] == ["video"]
    frames = await compare.panel("frames")
    await expect(frames.locator("[data-column=sampling] figcaption")).to_have_text(["0", "2", "4", "6"])
    for address in ("report?form=html", "report?form=markdown", "script?column=hf"):
        assert (await page.request.get(f"{app.url}/runs/{run['id']}/{address}")).ok
