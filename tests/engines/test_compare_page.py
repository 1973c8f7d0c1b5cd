"""The page on transformers, vLLM and LMDeploy, all launched by the app."""

import io

import pytest
import transformers
from PIL import Image
from playwright.async_api import expect

from tests.support.compare_page import ComparePage
from tests.support.toy import picture, saved, sideways_jpeg

RED = saved(picture("red", "triangle"))


@pytest.fixture
async def compare(page, engines_app):
    return await ComparePage(page).open(engines_app.url)


def directly(toy, messages):
    """The prompt IDs and greedy tokens from calling the processor and the model."""
    processor = transformers.AutoProcessor.from_pretrained(toy)
    model = transformers.AutoModelForImageTextToText.from_pretrained(toy, dtype="float32")
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=prompt, images=[Image.open(io.BytesIO(RED))], return_tensors="pt")
    ids = inputs["input_ids"][0].tolist()
    return ids, model.generate(**inputs, do_sample=False, max_new_tokens=32)[0, len(ids) :].tolist()


async def test_three_engines_agree_with_each_other_and_with_transformers_called_directly(compare, toy):
    messages = []
    for question, image in (("Describe the image.", RED), ("Where is it?", None)):
        run = await compare.ask(question, image)
        parts = [{"type": "image"}] * bool(image) + [{"type": "text", "text": question}]
        messages.append({"role": "user", "content": parts})
        expected, reference = directly(toy, messages), run["results"][0]
        assert [result["engine"]["engine"] for result in run["results"]] == [
            "transformers",
            "vllm",
            "lmdeploy",
        ]
        for result in run["results"]:
            assert (result["prompt_token_ids"], result["token_ids"]) == expected
            assert result["provenance"]["prompt_token_ids"] == "engine"
            for (*_, top), (*_, our_top) in zip(result["logprobs"], reference["logprobs"], strict=True):
                assert [value for _, value in top] == pytest.approx([value for _, value in our_top], abs=1e-4)
            await expect(compare.answer(result["backend"])).to_have_text(reference["text"])
        assert run["verdict"] == "identical"
        messages.append({"role": "assistant", "content": reference["text"]})


@pytest.mark.parametrize(
    ("image", "odd_one", "sentence"),
    [
        (sideways_jpeg(picture("red", "triangle")), "lmdeploy", "LMDeploy ignored the photo's EXIF rotation"),
        (saved(picture("blue", ground=None)), "vllm", "vLLM put the image's transparency on white"),
    ],
    ids=["EXIF", "transparent"],
)
async def test_with_nothing_planted_they_part_and_the_fix_makes_them_agree(
    compare, page, image, odd_one, sentence
):
    await compare.ask("Describe the image.", image)
    await expect(page.locator(".run-divergence")).to_contain_text(f"{odd_one} diverges from hf")
    await page.get_by_role("button", name="Diagnose").click()
    await expect(page.locator("[data-cause=image_pixels][data-finding=proven]")).to_contain_text(sentence)
    await compare.finished()
    assert (await compare.press("[data-action=fix]"))["verdict"] == "identical"
    removed = await compare.press("[data-action=unfix]")
    assert removed["verdict"] == "mismatch" and not any(one["fixes"] for one in removed["request"]["columns"])
