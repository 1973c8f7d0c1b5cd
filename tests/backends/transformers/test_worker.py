"""The worker on the toy, against transformers called directly in this process."""

import base64
import io
import json
import re
import shutil
from contextlib import aclosing

import numpy as np
import pytest
from PIL import Image

from backends.script.backend import ScriptBackend
from backends.transformers.backend import TransformersBackend
from tests.backends.support import answer, closing, falls_idle, job, worker_of
from tests.support.paths import ROOT
from tests.support.toy import picture, saved, sideways_jpeg
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Delta
from vlmdiff.transforms.overrides import Overrides

QUESTION = "Describe the image."
IMAGE = saved(picture("blue", "circle", "bottom right"))
ENDLESS = {"overrides": Overrides(ignore_eos=True), "max_tokens": 100_000}


@pytest.fixture(scope="module")
async def hf(toy, tmp_path_factory):
    """With a context so long that an answer which was not cancelled would still be going on."""
    folder = shutil.copytree(toy, tmp_path_factory.mktemp("long") / "toy")
    shape = (folder / "config.json").read_text()
    (folder / "config.json").write_text(re.sub(r'(?<="max_position_embeddings": )\d+', "100000", shape))
    config = BackendConfig(engine="transformers", model=str(folder), dtype="float32", device="cpu")
    async with closing(TransformersBackend("hf", config)) as backend:
        yield backend


@pytest.fixture(scope="module")
def directly(toy):
    """The prompt's IDs, the answer's IDs and text, and its logprobs, as the model GPU would get them."""
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(toy)
    model = transformers.AutoModelForImageTextToText.from_pretrained(toy, dtype="float32")

    def part(item):
        if isinstance(item, str):
            return {"type": "text", "text": item}
        return {"type": "image", "url": f"data:image/png;base64,{base64.b64encode(item).decode()}"}

    def call(turns, **options):
        messages = [{"role": role, "content": list(map(part, parts))} for role, parts in turns]
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        options = {"repetition_penalty": 1.0, "max_new_tokens": 40} | options
        output = model.generate(
            **inputs, do_sample=False, output_logits=True, return_dict_in_generate=True, **options
        )
        prompt = inputs["input_ids"][0].tolist()
        ids = output.sequences[0, len(prompt) :].tolist()
        rows = [logits[0].log_softmax(-1) for logits in output.logits]
        return tuple(prompt), tuple(ids), processor.decode(ids, skip_special_tokens=True), rows

    return call


@pytest.mark.parametrize(
    "turns",
    [
        [("user", [IMAGE, QUESTION])],
        [("system", ["Be brief."]), ("user", [QUESTION, IMAGE])],
        [("user", [IMAGE, QUESTION]), ("assistant", ["A blue circle."]), ("user", ["Where is it?"])],
        [("user", [IMAGE, "和🙂", saved(picture()), QUESTION])],
        [("user", ["No image at all."])],
    ],
)
async def test_ids_answer_and_top_five_equal_transformers_called_directly(hf, directly, turns):
    prompt, ids, text, rows = directly(turns)
    trace = await answer(hf, *turns[-1][1], history=turns[:-1], max_tokens=40)
    assert (trace.prompt_token_ids, trace.token_ids, trace.text) == (prompt, ids, text)
    for step, row in zip(trace.logprobs, rows, strict=True):
        assert [token for token, _ in step.top] == row.topk(5).indices.tolist()
        assert [value for _, value in step.top] == pytest.approx(row.topk(5).values.tolist(), abs=1e-4)


async def test_logprobs_are_taken_before_a_penalty(hf, directly):
    _, ids, _, rows = directly([("user", [IMAGE, QUESTION])], repetition_penalty=5.0)
    trace = await answer(hf, IMAGE, QUESTION, repetition_penalty=5, max_tokens=40)
    assert trace.token_ids == ids
    expected = [row[token].item() for row, token in zip(rows, ids, strict=True)]
    assert [step.logprob for step in trace.logprobs] == pytest.approx(expected, abs=1e-4)


async def test_a_replay_gives_the_answers_own_logprobs_and_bfloat16_moves_them_a_little(hf):
    trace = await answer(hf, IMAGE, QUESTION)
    asked = job(IMAGE, QUESTION), trace.token_ids, [[]] * len(trace.token_ids)
    own, rounded = [[s.step.logprob for s in await hf.score(*asked, p)] for p in ("float32", "bfloat16")]
    assert own == pytest.approx([step.logprob for step in trace.logprobs], abs=1e-4)
    assert rounded != own and rounded == pytest.approx(own, abs=0.1)


async def test_an_answer_follows_a_json_schema(hf):
    schema = {
        "type": "object",
        "properties": {"colour": {"enum": ["red", "blue"]}},
        "required": ["colour"],
        "additionalProperties": False,
        "x-guidance": {"whitespace_flexible": False},
    }
    trace = await answer(hf, IMAGE, QUESTION, json_schema=schema)
    assert json.loads(trace.text) in ({"colour": "red"}, {"colour": "blue"})
    assert trace.finish_reason == "stop" and trace.support["json_schema"].how == "emulated"


RED = picture(side=112)
GREY = RED.convert("L")
FILES = {
    **{kind: saved(RED, kind) for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")},
    "animated GIF": saved(RED, "GIF", save_all=True, append_images=[picture("blue")]),
    "CMYK JPEG": saved(RED.convert("CMYK"), "JPEG"),
    "CMYK TIFF": saved(RED.convert("CMYK"), "TIFF"),
    "EXIF-rotated": sideways_jpeg(RED),
    "transparent": saved(picture(ground=None)),
    "grey": saved(GREY),
    "16-bit": saved(Image.fromarray(np.asarray(GREY).astype(np.uint16))),
    "HEIC": None,
}


@pytest.mark.parametrize("kind", FILES)
async def test_each_kind_of_image_reaches_the_model(hf, kind):
    await hf.ready()
    evidence = await hf.prepare(job(FILES[kind] or saved(RED, "HEIF"), QUESTION))
    (tile,) = evidence.fields["pixels"].tiles
    seen = Image.open(io.BytesIO(evidence.blobs[tile.sha256]))
    expected = (GREY.getpixel((28, 28)),) * 3 if kind in ("grey", "16-bit") else (220, 30, 30)
    assert seen.getpixel((seen.width // 4, seen.height // 4)) == pytest.approx(expected, abs=12)
    assert (await answer(hf, FILES[kind] or saved(RED, "HEIF"), QUESTION, max_tokens=2)).text


async def test_a_processor_option_takes_effect_or_is_reported(hf):
    plain = await answer(hf, IMAGE, QUESTION, max_tokens=1)
    large = await answer(
        hf, IMAGE, QUESTION, max_tokens=1, overrides=Overrides(processor={"max_pixels": 112 * 112})
    )
    assert (
        large.prompt_token_count == plain.prompt_token_count + 12
        and large.support["processor"].how == "applied"
    )
    for _ in range(2):
        odd = await answer(hf, IMAGE, QUESTION, max_tokens=1, overrides=Overrides(processor={"max_tiles": 1}))
        assert odd.support["processor"].how == "unsupported" and "max_tiles" in odd.support["processor"].note


async def test_the_models_own_image_placeholder_in_the_text_is_refused_by_name(hf):
    with pytest.raises(EngineError, match=r"contains <\|image_pad\|>"):
        await answer(hf, IMAGE, "What is <|image_pad|>?")


async def test_the_example_script_agrees_with_the_worker_and_scores_like_it(hf, toy):
    example = str(ROOT / "examples" / "transformers_script.py")
    config = BackendConfig(engine="script", script=example, model=str(toy), dtype="float32", device="cpu")
    async with closing(ScriptBackend("example", config)) as script:
        candidate, reference = await answer(script, IMAGE, QUESTION), await answer(hf, IMAGE, QUESTION)
        asked = job(IMAGE, QUESTION), reference.token_ids, [[]] * len(reference.token_ids)
        own, rounded = [
            [s.step.logprob for s in await script.score(*asked, p)] for p in ("float32", "bfloat16")
        ]
    for piece in ("text", "prompt", "prompt_token_ids", "token_ids", "pixels", "finish_reason"):
        assert getattr(candidate, piece) == getattr(reference, piece)
    assert own == pytest.approx([step.logprob for step in reference.logprobs], abs=1e-4)
    assert rounded != own and rounded == pytest.approx(own, abs=0.1)


async def test_cancelling_stops_the_model(hf):
    await hf.ready()
    async with aclosing(hf.stream(job(IMAGE, QUESTION, **ENDLESS))) as updates:
        async for update in updates:
            if isinstance(update, Delta):
                break
    assert await falls_idle(worker_of(hf))
    assert (await answer(hf, IMAGE, QUESTION)).text.startswith("A blue circle")


async def test_a_worker_that_dies_in_mid_answer_is_started_again(hf):
    await hf.ready()
    worker = worker_of(hf)
    with pytest.raises(EngineError, match="started again"):
        async for update in hf.stream(job(IMAGE, QUESTION, **ENDLESS)):
            if isinstance(update, Delta) and worker:
                worker = worker.kill()
    assert (await answer(hf, IMAGE, QUESTION)).text.startswith("A blue circle")
