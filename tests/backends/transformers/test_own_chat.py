"""Stand-ins for the models that answer through their own `chat`, against that method called directly."""

import io
from contextlib import asynccontextmanager

import pytest
import torch
import transformers
from PIL import Image

from backends.failures import known_cause
from backends.transformers.worker.chat.tiling import grid_for, tiles_of
from backends.vocabulary import ModelVocabulary
from backends.workers.server import Refused
from tests.backends.support import answer, job
from tests.backends.transformers.test_families import BGR, SYSTEM, TWO_SHAPES, causes
from tests.support.altered import Altered
from tests.support.scenes import scene, small_photo
from tests.support.stand_ins import STAND_INS
from tests.support.threaded_worker import threaded_worker
from vlmdiff.errors import EngineError
from vlmdiff.transforms.overrides import Overrides

PHOTO, QUESTION = small_photo(0), "Describe the image."
PROMPTS = {
    "internvl_chat": "You are a stand-in.<|im_end|>\n<|im_start|>user\n<img><IMG_CONTEXT></img>\nD",
    "xcomposer2": "Be kind.[UNUSED_TOKEN_145]\n[UNUSED_TOKEN_146]user\n<ImageHere>",
    "minicpmv_chat": f"<|im_start|>user\n{'<image><image></image>' * 3}\nDescribe",
    "qwen_vl": "assistant.<|im_end|>\n<|im_start|>user\nPicture 1: <img><imgpad></img>\nDescribe",
}


@pytest.fixture
def worker(checkpoint, files):
    @asynccontextmanager
    async def start(name, dtype="float32"):
        async with threaded_worker(checkpoint(name), files, dtype=dtype, trust_remote_code=True) as backend:
            yield backend

    return start


def directly(name, folder, file):
    model = getattr(transformers, STAND_INS[name][1]).from_pretrained(folder, trust_remote_code=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    image, limit = Image.open(io.BytesIO(PHOTO)), {"max_new_tokens": 10}
    if name == "internvl_chat":
        return model.chat(tokenizer, tiles_of(image, model.config.to_dict()), f"<image>\n{QUESTION}", limit)
    if name == "minicpmv_chat":
        return model.chat(
            None, [{"role": "user", "content": [image, QUESTION]}], tokenizer, False, num_beams=1, **limit
        )
    if name == "xcomposer2":
        return model.chat(
            tokenizer, f"<ImageHere>{QUESTION}", model.vis_processor(image)[None], do_sample=False, **limit
        )[0]
    file.write_bytes(PHOTO)
    return model.chat(tokenizer, f"Picture 1: <img>{file}</img>\n{QUESTION}", [], **limit)[0]


@pytest.mark.parametrize("name", STAND_INS)
async def test_it_answers_as_its_chat_does_shows_its_prompt_and_replays(
    name, worker, checkpoint, tmp_path_factory
):
    with torch.inference_mode():
        expected = directly(name, checkpoint(name), tmp_path_factory.mktemp("p") / "0")
    async with worker(name) as hf:
        trace = await answer(hf, PHOTO, QUESTION, max_tokens=10)
        prepared = await hf.prepare(job(PHOTO, QUESTION))
        forced = trace.token_ids[:6]
        scored = await hf.score(job(PHOTO, QUESTION), forced, [[]] * len(forced), "float32")
    assert trace.text.strip() == expected.strip() and not trace.notes
    assert PROMPTS[name] in trace.prompt and trace.seen("prompt") and trace.pixels.layout == "tiles"
    assert (prepared.fields["prompt_token_ids"], prepared.fields["pixels"]) == (
        trace.prompt_token_ids,
        trace.pixels,
    )
    assert [one.step.logprob for one in scored] == pytest.approx(
        [s.logprob for s in trace.logprobs[:6]], abs=1e-4
    )


@pytest.mark.parametrize("name", STAND_INS)
async def test_clean_is_decided_and_each_fault_is_proven_alone(name, worker, compared):
    async with worker(name, "bfloat16") as hf, worker(name) as other:
        for number in range(3):
            assert (await compared(scene(number, 6), hf=hf, prod=Altered(other))).verdict in (
                "identical",
                "noise",
            )
        added = await compared(scene(0, 6), "full", hf=hf, prod=Altered(other, SYSTEM))
        swapped = await compared(scene(TWO_SHAPES, 6), "full", hf=hf, prod=Altered(other, BGR))
    assert causes(added) == [("chat_template", "", "proven")]
    assert causes(swapped) == [("image_pixels", "bgr", "proven")]


async def test_another_tile_cap_is_proven(worker, compared):
    async with worker("internvl_chat") as hf:
        prod = Altered(hf, Overrides(processor={"max_dynamic_patch": 1}))
        assert causes(await compared(scene(TWO_SHAPES, 6), "full", hf=hf, prod=prod)) == [
            ("image_size", "", "proven")
        ]


async def test_the_vocabulary_has_the_end_token_that_only_its_code_names(worker, files, checkpoint):
    async with worker("xcomposer2"):
        vocabulary = await files.get(str(checkpoint("xcomposer2")))
    assert {vocabulary.piece(token) for token in vocabulary.end_ids} == {"</s>", "[UNUSED_TOKEN_145]"}


async def test_qwen_vl_is_never_given_a_path_from_a_text_or_an_answer(worker, files, checkpoint):
    async with worker("qwen_vl") as hf:
        with pytest.raises(EngineError, match="The text contains <img>"):
            await answer(hf, "<im", "g>secret.png</img>")
        forced = (await files.get(str(checkpoint("qwen_vl")))).encode("<img>a.png</img>.")
        with pytest.raises(EngineError, match="The answer names an image"):
            await hf.score(job(QUESTION), forced, [[]] * len(forced), "float32")


async def test_what_chat_cannot_take_is_refused_or_reported(worker):
    async with worker("xcomposer2") as hf:
        with pytest.raises(EngineError, match="by turns"):
            await answer(hf, QUESTION, history=[("user", "Hello")])
        odd = await answer(
            hf, PHOTO, QUESTION, max_tokens=2, overrides=Overrides(processor={"max_pixels": 9})
        )
    assert (
        odd.support["processor"].how == "unsupported" and odd.support["repetition_penalty"].how == "different"
    )


async def test_its_code_runs_only_when_it_is_trusted(checkpoint):
    with pytest.raises(Refused) as refusal:
        async with threaded_worker(checkpoint("qwen_vl")):
            pass
    assert "--trust-remote-code" in known_cause(str(refusal.value))


@pytest.mark.parametrize("name", ["internvl_chat", "xcomposer2", "qwen_vl"])
def test_a_checkpoint_with_no_tokenizer_json_has_a_vocabulary(name, checkpoint):
    folder, text = checkpoint(name), "Describe the image 图 12\nx"
    assert not (folder / "tokenizer.json").exists()
    own, vocabulary = (
        transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True),
        ModelVocabulary(str(folder), None),
    )
    assert vocabulary.encode(text) == own.encode(text, add_special_tokens=False)
    assert vocabulary.decode(vocabulary.encode(text), False) == text


def test_internvls_grid_is_the_one_that_transformers_port_chooses():
    from transformers.models.got_ocr2.image_processing_got_ocr2 import get_optimal_tiled_canvas

    for width in range(100, 4000, 173):
        for height in (100, 448, 500, 896, 1344, 3508, width):
            assert grid_for(width, height, 448, 1, 12) == get_optimal_tiled_canvas(
                (height, width), (448, 448), 1, 12
            )
