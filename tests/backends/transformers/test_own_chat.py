"""Stand-ins for the models that answer through their own `chat`, against that method called directly."""

import io
import re

import pytest
import torch
import transformers
from PIL import Image

from backends.failures import known_cause
from backends.transformers import chat_fixes
from backends.transformers.worker.chat.tiling import grid_for, tiles_of
from backends.transformers.worker.own_imports import checking_imports
from backends.vocabulary import ModelVocabulary
from backends.workers.server import Refused
from tests.backends.support import answer, job
from tests.backends.transformers.test_families import BGR, SYSTEM, TWO_SHAPES, causes
from tests.support.altered import Altered
from tests.support.scenes import scene, small_photo
from tests.support.sentences import left_in_english
from tests.support.stand_ins import STAND_INS
from tests.support.stand_ins.code.modeling_stand_ins import LONGEST_PROMPT
from tests.support.threaded_worker import threaded_worker
from vlmdiff.errors import EngineError
from vlmdiff.transforms.overrides import Overrides

PHOTO, QUESTION = small_photo(0), "Describe the image."
ANSWER = "<|im_end|>\n<|im_start|>assistant\n"
INTERNVL = (
    "<|im_start|>system\nYou are a stand-in.<|im_end|>\n"
    f"<|im_start|>user\n<img><IMG_CONTEXT></img>\n{QUESTION}{ANSWER}"
)
PROMPTS = {
    "internvl_chat": INTERNVL,
    "internvl_sentencepiece": f"<s>{INTERNVL}",
    "xcomposer2": "<s>[UNUSED_TOKEN_146]system\nBe kind.[UNUSED_TOKEN_145]\n[UNUSED_TOKEN_146]user\n"
    f"<ImageHere>{QUESTION}[UNUSED_TOKEN_145]\n[UNUSED_TOKEN_146]assistant\n",
    "minicpmv_chat": "<|im_start|>user\n<image_id>0</image_id><image><unk></image>"
    f"{'<slice><unk></slice>' * 2}\n{QUESTION}{ANSWER}<think>\n\n</think>\n\n",
    "qwen_vl": "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    f"<|im_start|>user\nPicture 1: <img><imgpad></img>\n{QUESTION}{ANSWER}",
}


def directly(name, folder, file, before="", **more):
    """`before` is code to run first, and `more` goes where that family's chat takes its decoding."""
    model = getattr(transformers, STAND_INS[name][1]).from_pretrained(folder, trust_remote_code=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    image, limit = Image.open(io.BytesIO(PHOTO)), {"max_new_tokens": 10} | more
    exec(before, {"model": model, "tokenizer": tokenizer})
    if name.startswith("internvl"):
        return model.chat(tokenizer, tiles_of(image, model.config.to_dict()), f"<image>\n{QUESTION}", limit)
    if name == "minicpmv_chat":
        messages = [{"role": "user", "content": [image, QUESTION]}]
        return model.chat(
            None, messages, tokenizer, sampling=False, num_beams=1, repetition_penalty=1.0, **limit
        )
    if name == "xcomposer2":
        return model.chat(
            tokenizer, f"<ImageHere>{QUESTION}", model.vis_processor(image)[None], do_sample=False, **limit
        )[0]
    file.write_bytes(PHOTO)
    return model.chat(tokenizer, f"Picture 1: <img>{file}</img>\n{QUESTION}", [], **limit)[0]


@pytest.mark.parametrize("name", STAND_INS)
async def test_it_answers_as_its_chat_does_shows_its_prompt_and_replays(
    name, stand_in, checkpoint, tmp_path_factory
):
    with torch.inference_mode():
        expected = directly(name, checkpoint(name), tmp_path_factory.mktemp("p") / "0")
    async with stand_in(name) as hf:
        trace = await answer(hf, PHOTO, QUESTION, max_tokens=10)
        prepared = await hf.prepare(job(PHOTO, QUESTION))
        forced = trace.token_ids[:6]
        scored = await hf.score(job(PHOTO, QUESTION), forced, [[]] * len(forced), "float32")
    assert trace.text.strip() == expected.strip() or repr(expected) in trace.notes[0]
    assert name in ("qwen_vl", "minicpmv_chat") or not trace.notes  # only those two change what was generated
    assert trace.prompt == PROMPTS[name] and trace.seen("prompt") and trace.pixels.layout == "tiles"
    assert (prepared.fields["prompt_token_ids"], prepared.fields["pixels"]) == (
        trace.prompt_token_ids,
        trace.pixels,
    )
    assert [one.step.logprob for one in scored] == pytest.approx(
        [s.logprob for s in trace.logprobs[:6]], abs=1e-4
    )


@pytest.mark.parametrize("name", STAND_INS)
async def test_clean_is_decided_and_each_fault_is_proven_alone(name, stand_in, compared):
    async with stand_in(name, "bfloat16") as hf, stand_in(name) as other:
        for number in range(3):
            assert (await compared(scene(number, 6), hf=hf, prod=Altered(other))).verdict in (
                "identical",
                "noise",
            )
        added = await compared(scene(0, 6), "full", hf=hf, prod=Altered(other, SYSTEM))
        swapped = await compared(scene(TWO_SHAPES, 6), "full", hf=hf, prod=Altered(other, BGR))
    assert causes(added) == [("chat_template", "", "proven")]
    assert causes(swapped) == [("image_pixels", "bgr", "proven")]


async def test_another_tile_cap_is_proven(stand_in, compared):
    async with stand_in("internvl_chat") as hf:
        prod = Altered(hf, Overrides(processor={"max_dynamic_patch": 1}))
        assert causes(await compared(scene(TWO_SHAPES, 6), "full", hf=hf, prod=prod)) == [
            ("image_size", "", "proven")
        ]


async def test_the_vocabulary_has_the_end_token_that_only_its_code_names(stand_in, files, checkpoint):
    async with stand_in("xcomposer2"):
        vocabulary = await files.get(str(checkpoint("xcomposer2")))
    assert {vocabulary.piece(token) for token in vocabulary.end_ids} == {"</s>", "[UNUSED_TOKEN_145]"}


async def test_qwen_vl_is_never_given_a_path_from_a_text_or_an_answer(stand_in, files, checkpoint):
    async with stand_in("qwen_vl") as hf:
        with pytest.raises(EngineError, match="The text contains <img>"):
            await answer(hf, "<im", "g>secret.png</img>")
        forced = (await files.get(str(checkpoint("qwen_vl")))).encode("<img>a.png</img>.")
        with pytest.raises(EngineError, match="The answer names an image"):
            await hf.score(job(QUESTION), forced, [[]] * len(forced), "float32")


async def test_what_chat_cannot_take_is_refused_or_reported(stand_in):
    async with stand_in("xcomposer2") as hf:
        with pytest.raises(EngineError, match="by turns"):
            await answer(hf, QUESTION, history=[("user", "Hello")])
        odd = await answer(
            hf, PHOTO, QUESTION, max_tokens=2, overrides=Overrides(processor={"max_pixels": 9})
        )
    assert (
        odd.support["processor"].how == "unsupported" and odd.support["repetition_penalty"].how == "different"
    )


@pytest.mark.parametrize(
    ("name", "typed"),
    [("internvl_sentencepiece", f"<image>\n{QUESTION}"), ("xcomposer2", f"<ImageHere>{QUESTION}")],
)
async def test_the_model_cards_own_prompt_places_the_image(name, typed, stand_in):
    async with stand_in(name) as hf:
        plain = await answer(hf, PHOTO, QUESTION, max_tokens=1)
        for parts in ((PHOTO, typed), (typed, PHOTO)):
            assert (await answer(hf, *parts, max_tokens=1)).prompt_token_ids == plain.prompt_token_ids
        with pytest.raises(EngineError, match=r"has 2 <\w+> in its text and 1 attached"):
            await answer(hf, PHOTO, typed * 2)
        with pytest.raises(EngineError, match="and 0 attached"):
            await answer(hf, PHOTO, QUESTION, system=typed)


async def test_internvl_numbers_its_images_as_its_model_card_does(stand_in):
    async with stand_in("internvl_chat") as hf:
        trace = await answer(hf, PHOTO, small_photo(1), "1: <image>\n2: <image>\nWhich?", max_tokens=1)
    assert "user\n1: <img><IMG_CONTEXT></img>\n2: <img><IMG_CONTEXT></img>\nWhich?" in trace.prompt


@pytest.mark.parametrize(
    ("name", "marker"),
    [("internvl_chat", "<IMG_CONTEXT>"), ("minicpmv_chat", "</slice>"), ("qwen_vl", "</img>")],
)
async def test_a_marker_that_would_break_chat_is_refused_by_name(name, marker, stand_in):
    async with stand_in(name) as hf:
        with pytest.raises(EngineError, match=f"The text contains {marker}"):
            await answer(hf, PHOTO, f"What is {marker}?")


async def test_xcomposer2_shows_adjacent_images_and_answers_when_it_cuts_its_prompt(stand_in):
    async with stand_in("xcomposer2") as hf:
        trace = await answer(hf, PHOTO, PHOTO, "see " * 300, max_tokens=1)
    assert f"user\n<ImageHere><ImageHere>{'see ' * 300}" in trace.prompt
    assert len(trace.prompt_token_ids) == LONGEST_PROMPT


async def test_minicpm_v_is_given_enable_thinking_and_says_what_its_chat_would_drop(stand_in):
    asked = {"enable_thinking": True}
    async with stand_in("minicpmv_chat") as hf:
        thinks = await answer(hf, PHOTO, QUESTION, max_tokens=1, chat_template_kwargs=asked)
        odd = await answer(
            hf,
            QUESTION,
            max_tokens=1,
            chat_template_kwargs=asked | {"tone": "dry"},
            overrides=Overrides(processor={"use_image_id": False}),
        )
    assert thinks.prompt.endswith("assistant\n<think>\n") and not thinks.notes
    assert thinks.support["chat_template_kwargs"].how == "applied"
    assert odd.support["chat_template_kwargs"].note == "MiniCPM-V has no tone."
    assert odd.support["processor"].note == "MiniCPM-V has no use_image_id."


@pytest.mark.parametrize("name", ["internvl_chat", "xcomposer2", "minicpmv_chat", "qwen_vl"])
async def test_the_fix_for_an_end_token_stops_its_chat(name, stand_in, checkpoint, tmp_path_factory):
    async with stand_in(name) as hf:
        trace = await answer(hf, PHOTO, QUESTION, max_tokens=10)
    fix = hf.capabilities.fixes["stop_tokens"].replace("{value}", str([trace.token_ids[0]]))
    before = re.search(r"run (model.+)\.$", fix)
    argument = re.search(r"stop\w+=.+\]\)(?=\)| in the)|stop_words_ids=.+\]", fix)
    more = (
        eval(f"dict({argument[0]})", {"StoppingCriteriaList": transformers.StoppingCriteriaList})
        if argument
        else {}
    )
    asked = (name, checkpoint(name), tmp_path_factory.mktemp("p") / "0")
    with torch.inference_mode():
        stopped = directly(*asked, before[1] if before else "", **more)
        assert len(stopped) < len(directly(*asked))


def test_the_fixes_for_chat_are_translated():
    fixes = {fix.format(value=[7]) for own in chat_fixes.FIXES.values() for fix in own.values()}
    assert left_in_english(*fixes) == []


def test_a_package_that_is_installed_and_does_not_import_is_not_said_to_be_missing(tmp_path, monkeypatch):
    (tmp_path / "too_new.py").write_text("from transformers import CacheOfNextYear")
    (tmp_path / "modeling.py").write_text("import flash_attn\nimport too_new")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        pytest.raises(Refused, match=r"too_new, which is installed .* cannot import name 'CacheOfNextYear'"),
        checking_imports(),
    ):
        transformers.dynamic_module_utils.check_imports(tmp_path / "modeling.py")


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
