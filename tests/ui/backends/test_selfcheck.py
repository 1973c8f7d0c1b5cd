from playwright.async_api import expect

from backends.llama_cpp.switches import SWITCHES as LLAMA_CPP
from backends.lmdeploy.switches import SWITCHES as LMDEPLOY
from backends.ollama.switches import SWITCHES as OLLAMA
from backends.sglang.switches import SWITCHES as SGLANG
from backends.vllm.switches import SWITCHES as VLLM
from tests.support.sentences import left_in_english
from tests.support.server import App
from tests.support.word_server import WordServer, serving
from vlmdiff.diagnosis.conditions import words
from vlmdiff.diagnosis.conditions.gaps import Gap
from vlmdiff.diagnosis.conditions.subject import Outcome
from vlmdiff.diagnosis.explain.remedies import in_words
from vlmdiff.runtime.backend import Capabilities


async def test_the_button_says_how_many_requests_will_go_and_opens_the_checks(page, tmp_path):
    asked = []
    page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.accept())
    with (
        serving(WordServer("leaks_stop", continues=False)) as url,
        App(tmp_path, f'[backends.prod]\nengine = "openai"\nurl = "{url}"\n') as app,
    ):
        await page.goto(f"{app.url}/backends")
        await page.get_by_role("button", name="Self-check", exact=True).click()
        await expect(page.locator("[data-run][data-state=done]")).to_be_visible()
        await expect(page.locator("[data-cause=stop_tokens]")).to_contain_text("Only in a stream, prod sends")
        for name, result in (("repeats", "passed"), ("decode", "not made"), ("load", "not asked")):
            await expect(page.locator(f"[data-check={name}] .vd-badge")).to_have_text(result)
    assert "at most 60 requests" in asked[0]


def test_every_fault_and_switch_is_translated():
    said = set()
    for fault in words.FAULTS:
        outcome = Outcome("failed", fault, Gap(0.5, 9), 0.02, 3, 16, (900, 1200))
        said |= {words.sentence("repeats", outcome, "prod"), *words.evidence(outcome)}
        for switches in ({}, LLAMA_CPP, LMDEPLOY, OLLAMA, SGLANG, VLLM):
            said.add(in_words(words.advice(fault, Capabilities(title="it", switches=switches))))
    assert left_in_english(*said) == []
