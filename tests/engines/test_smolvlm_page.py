"""A real model and a real photograph, in transformers beside an attached vLLM, in the browser."""

import io

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.engines.support import configs, servers
from tests.support.compare_page import ComparePage
from tests.support.paths import SMOLVLM
from tests.support.photos import photo
from tests.support.server import App

ONE_TILE = {"do_image_splitting": False}
CAT = photo("chelsea.png")


@pytest.fixture
def app(tmp_path):
    with servers.vllm_server(SMOLVLM, wait=False) as vllm:
        backends = {
            "hf": configs.transformers(SMOLVLM, processor=ONE_TILE),
            "vllm": vllm.replace(processor=ONE_TILE),
        }
        with App(tmp_path, configs.toml(backends)) as running:
            servers.wait_for(vllm)
            yield running


@pytest.fixture
def processor():
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(SMOLVLM)


def logprobs(result):
    return [logprob for _, logprob, _ in result["logprobs"]]


async def test_two_turns_match_the_processor_and_each_other_and_reopen_after_a_restart(page, app, processor):
    compare = await ComparePage(page).open(app.url)
    await compare.set(max_tokens=8)
    messages, answers = [], []
    for question, image in (("What animal is this?", CAT), ("What colour are its eyes?", None)):
        run = await compare.ask(question, image)
        parts = [{"type": "image"}] * bool(image) + [{"type": "text", "text": question}]
        messages.append({"role": "user", "content": parts})
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
        ids = processor(text=prompt, images=[Image.open(io.BytesIO(CAT))], **ONE_TILE)["input_ids"][0]

        hf, vllm = run["results"]
        for result in (hf, vllm):
            assert (result["error"], result["prompt"]) == (None, prompt)
            assert result["prompt_token_ids"] == list(ids)
            assert set(result["provenance"].values()) == {"engine"}
            await expect(compare.answer(result["backend"])).to_have_text(hf["text"])
        assert (vllm["token_ids"], vllm["pixels"]) == (hf["token_ids"], hf["pixels"])
        assert logprobs(vllm) == pytest.approx(logprobs(hf), abs=1e-4)
        assert run["verdict"] == "identical"
        answers.append(hf["text"])
        messages.append({"role": "assistant", "content": [{"type": "text", "text": hf["text"]}]})
    assert "cat" in answers[0].lower()

    app.stop()
    app.start()
    reopened = await ComparePage(await page.context.new_page()).open(f"{app.url}/?run={run['id']}")
    await expect(reopened.answer("vllm")).to_have_text(answers[1])
