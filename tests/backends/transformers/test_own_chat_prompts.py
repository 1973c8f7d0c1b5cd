"""A model's own `chat` as the reference, beside an engine that uses the checkpoint's chat template."""

import json
import shutil
from dataclasses import replace

import pytest
import transformers

from tests.backends.transformers.test_families import causes
from tests.backends.transformers.test_own_chat import PHOTO, QUESTION
from tests.support.altered import Altered, Edited
from tests.support.requests import ask
from tests.support.sentences import left_in_english, sentences_of
from tests.support.threaded_worker import threaded_worker
from ui.run.panels import render_panel
from vlmdiff.diff.alignment import prompt_spans
from vlmdiff.diff.placeholders import written_like
from vlmdiff.schema.trace import Evidence, Trace
from vlmdiff.transforms.overrides import Overrides

SCENE = ask(PHOTO, QUESTION, max_tokens=6)


def by_template(backend, folder, image="<image>\n"):
    """As vLLM: it writes `image` for an image, renders the template, and expands the images in the IDs."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    rendered = []

    async def render(job, _):
        messages = [
            {"role": m.role, "content": "".join(getattr(part, "text", image) for part in m.parts)}
            for m in job.conversation.messages
        ]
        variables = job.decoding.chat_template_kwargs
        text = tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, **variables
        )
        rendered.append(text)
        own = Trace(**(await backend.prepare(job)).fields)
        lengths = (span.length for span in prompt_spans(own) if span.image)
        ids = []
        for token in tokenizer.encode(written_like(own.prompt, text), add_special_tokens=False):
            ids += [token] * (next(lengths) if token in own.image_token_ids else 1)
        return replace(job, prompt_token_ids=tuple(ids))

    def show(update):
        engine = update.fields["engine"].replace(libraries={})
        return Evidence(update.fields | {"prompt": rendered[-1], "engine": engine}, update.blobs)

    return Edited(Altered(backend, render), show)


def is_translated(run):
    return not left_in_english(*(english for _, english in sentences_of(run)))


async def test_internvls_own_system_message_is_the_one_difference_and_the_fix(stand_in, checkpoint, compared):
    name = "internvl_sentencepiece"
    async with stand_in(name) as hf:
        prod = by_template(hf, checkpoint(name))
        run = await compared(SCENE, "full", hf=hf, prod=prod)
        (finding,) = run.findings
        message = json.loads(finding.fix.partition("send ")[2].removesuffix(" first."))
        fixed = await compared(
            ask(PHOTO, QUESTION, system=message["content"], max_tokens=6), hf=hf, prod=prod
        )
    assert (finding.differences[0].kind, finding.status) == ("no_default_system", "proven")
    assert message == {"role": "system", "content": "You are a stand-in."} and finding.fix_checked
    assert len(finding.evidence) == 1 and is_translated(run)
    assert (fixed.verdict, fixed.findings) == ("identical", ())
    assert "<image>" in fixed.result("prod").prompt
    panel = render_panel("prompt", fixed, {}).partition('data-column="prod"')[2].partition("</pre>")[0]
    assert "Describe" in panel and "<mark" not in panel and "<del" not in panel


async def test_minicpm_vs_empty_think_block_is_proven_and_has_a_checked_fix(stand_in, checkpoint, compared):
    async with stand_in("minicpmv_chat") as hf:
        prod = by_template(hf, checkpoint("minicpmv_chat"), "(<image>./</image>)\n")
        run = await compared(SCENE, "full", hf=hf, prod=prod)
    (finding,) = (one for one in run.findings if one.cause != "detokenization")
    assert (finding.cause, finding.status, finding.fix_checked) == ("chat_template", "proven", True)
    assert finding.repair.decoding == {"chat_template_kwargs": {"enable_thinking": False}}
    assert finding.fix.endswith('Send chat_template_kwargs={"enable_thinking": false}.')
    assert ["<think>" in line for line in finding.evidence] == [True] and is_translated(run)


@pytest.mark.parametrize(
    ("name", "image", "sent"),
    [
        ("internvl_sentencepiece", "<image>\n", '"content": "You are a stand-in."'),
        ("minicpmv_chat", "(<image>./</image>)\n", '{"enable_thinking": false}'),
    ],
)
async def test_the_same_is_found_behind_a_server_that_hides_its_prompt(
    name, image, sent, stand_in, checkpoint, compared
):
    async with stand_in(name) as hf:
        prod = Altered(by_template(hf, checkpoint(name), image), view="plain")
        run = await compared(SCENE, "full", hf=hf, prod=prod)
    (finding,) = (one for one in run.findings if one.backend == "prod")
    assert (finding.cause, finding.status, finding.fix_checked) == ("chat_template", "proven", True)
    assert sent in finding.fix and is_translated(run)


async def test_a_template_with_other_markers_than_chat_must_be_changed(checkpoint, files, compared, tmp_path):
    """As InternVL2's, which has a newline after each turn where its chat method has none."""
    folder = shutil.copytree(checkpoint("internvl_chat"), tmp_path / "model")
    settings = json.loads((file := folder / "tokenizer_config.json").read_text())
    template = settings["chat_template"].replace("<|im_end|>", "<|im_end|>\\n")
    file.write_text(json.dumps(settings | {"chat_template": template}))
    async with threaded_worker(folder, files, dtype="float32", trust_remote_code=True) as hf:
        run = await compared(SCENE, "full", hf=hf, prod=by_template(hf, folder))
        hidden = await compared(SCENE, "full", hf=hf, prod=Altered(by_template(hf, folder), view="plain"))
    assert hidden.findings[0].fix == run.findings[0].fix
    assert causes(run) == [("chat_template", "", "proven")] and is_translated(run)
    assert "Change chat_template in its tokenizer_config.json" in run.findings[0].fix
    assert run.findings[0].repair is None


async def test_a_placeholder_that_an_engine_reads_as_words_is_to_be_removed(stand_in, checkpoint, compared):
    async with stand_in("internvl_chat") as hf:
        prod = by_template(hf, checkpoint("internvl_chat"), "<img><IMG_CONTEXT></img>\n")  # as LMDeploy
        scene = ask(PHOTO, f"<image>\n{QUESTION}", system="Be brief.", max_tokens=6)
        run = await compared(scene, "full", hf=hf, prod=prod)
    assert causes(run) == [("chat_template", "", "proven")] and is_translated(run)
    assert run.findings[0].fix.startswith("Remove <image> from the text")


async def test_an_engines_own_fault_keeps_its_own_fix(stand_in, checkpoint, compared):
    scene = ask(PHOTO, QUESTION, history=[("user", "Hi"), ("assistant", ["Yes?"])], max_tokens=6)
    async with stand_in("internvl_chat") as hf:
        prod = Altered(by_template(hf, checkpoint("internvl_chat")), Overrides(messages=("print_lists",)))
        run = await compared(scene, hf=hf, prod=prod)
    assert run.findings[0].differences[0].name == "print_lists"
    assert run.findings[0].fix == "Send assistant and system content as a string, not as a list."


async def test_with_no_template_in_the_checkpoint_the_fix_is_to_write_one(
    checkpoint, files, compared, tmp_path
):
    folder = shutil.copytree(checkpoint("internvl_chat"), tmp_path / "model")
    settings = json.loads((file := folder / "tokenizer_config.json").read_text())
    file.write_text(json.dumps(settings | {"chat_template": None}))
    async with threaded_worker(folder, files, dtype="float32", trust_remote_code=True) as hf:
        run = await compared(SCENE, hf=hf, prod=by_template(hf, checkpoint("internvl_chat")))
    assert run.findings[0].fix.startswith("Give the engine a chat template") and is_translated(run)


async def test_the_two_bos_tokens_of_xcomposer2s_own_chat_are_no_fault(stand_in, compared):
    async with stand_in("xcomposer2") as hf:
        run = await compared(ask(QUESTION, max_tokens=4), hf=hf, prod=Altered(hf))
    assert run.result("hf").prompt_token_ids[:2] == (1, 1)
    assert (run.verdict, run.findings) == ("identical", ())


async def test_pixels_that_are_rounded_to_bfloat16_do_not_make_the_model_suspect(stand_in, compared):
    async with stand_in("internvl_chat") as hf, stand_in("internvl_chat") as other:
        tower = other.engine.model.vision_model
        tower.register_forward_pre_hook(
            lambda _, args, given: (args, {"pixel_values": given["pixel_values"].bfloat16()}),
            with_kwargs=True,
        )
        tower.patches.register_forward_pre_hook(lambda _, args: args[0].float())
        run = await compared(SCENE, "full", hf=hf, prod=Altered(other))
    prod = run.result("prod")
    assert (prod.engine.dtype, prod.pixels.dtype) == ("float32", "bfloat16")
    assert prod.verdict in ("identical", "noise") and not run.findings and prod.drift.floors < 1


@pytest.mark.parametrize(
    ("expanded", "plain"),
    [
        ("a<img><IMG_CONTEXT></img>b", "a<image>b"),
        ("Picture 1: <img><imgpad></img>\n", "Picture 1: <img></img>\n"),
        (
            "<image_id>0</image_id><image><unk></image><slice><unk></slice>\n<slice><unk></slice>\n"
            "<image_id>1</image_id><image><unk></image>\n?",
            "(<image>./</image>)\n(<image>./</image>)\n?",
        ),
    ],
)
def test_an_image_is_written_as_the_other_prompt_writes_it(expanded, plain):
    assert (written_like(expanded, plain), written_like(plain, expanded)) == (expanded, plain)
    assert (written_like(plain, plain), written_like("no image", expanded)) == (plain, expanded)
