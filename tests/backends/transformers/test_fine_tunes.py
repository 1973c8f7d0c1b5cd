"""A LoRA folder as the model."""

import json
import shutil

import peft
import pytest
import transformers
from safetensors.torch import load_file, save_file

from backends.launch.checkpoint import checkpoint_of
from backends.lmdeploy.worker.fine_tune import on_its_base as for_lmdeploy
from backends.vllm.fine_tune import on_its_base as for_vllm
from backends.vocabulary import ModelVocabulary
from backends.workers.server import Refused
from tests.support import fine_tunes
from tests.support.altered import Altered
from tests.support.requests import ask
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.schema.job import Job

REQUEST = ask(saved(picture("blue", "circle")), "Describe the image.", max_tokens=12)


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters") / "shapes"
    return fine_tunes.build(folder, fine_tunes.LANGUAGE + fine_tunes.VISION)


@pytest.fixture
def changed(adapter, tmp_path):
    """A copy of the adapter, with other values in its config and `rename` on its keys."""

    def copy(rename=lambda key: key, **values):
        folder = shutil.copytree(adapter, tmp_path / "changed")
        config, weights = folder / "adapter_config.json", folder / "adapter_model.safetensors"
        config.write_text(json.dumps(json.loads(config.read_text()) | values))
        tensors = load_file(adapter / weights.name)
        save_file({rename(key): value for key, value in tensors.items() if rename(key)}, weights)
        return folder

    return copy


def found(run):
    return [(f.status, f.where, f.differences[0].name) for f in run.findings]


async def test_it_answers_as_its_merged_weights_do_under_the_bases_names(toy, adapter, tmp_path, compared):
    base = transformers.AutoModelForImageTextToText.from_pretrained(toy, dtype="float32")
    names = {name for name, _ in base.named_modules()}
    peft.PeftModel.from_pretrained(base, adapter).merge_and_unload().save_pretrained(tmp_path / "merged")
    transformers.AutoProcessor.from_pretrained(toy).save_pretrained(tmp_path / "merged")
    async with (
        threaded_worker(adapter, dtype="bfloat16") as hf,
        threaded_worker(tmp_path / "merged", dtype="float32") as merged,
    ):
        run = await compared(REQUEST, hf=hf, prod=merged)
        assert names <= {name for name, _ in hf.engine.model.named_modules()}
    assert run.verdict in ("identical", "noise")
    assert (run.results[0].engine.libraries["adapter"], run.results[0].notes) == ("shapes", ())


async def test_a_server_with_the_base_model_is_proven_behind_a_plain_api(toy, adapter, compared):
    async with (
        threaded_worker(adapter, dtype="float32") as hf,
        threaded_worker(toy, dtype="bfloat16") as base,
    ):
        run = await compared(REQUEST, "full", hf=hf, prod=Altered(base, view="plain", model=str(adapter)))
    assert found(run) == [("proven", "adapter", "no_adapter")]
    assert "is answering with the base model" in run.findings[0].summary


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"rename": lambda key: "visual" not in key and key}, "no_vision_adapter"),
        ({"lora_alpha": 16}, "adapter_scale"),
    ],
)
async def test_an_adapter_that_is_applied_wrongly_is_proven(adapter, changed, compared, change, name):
    async with (
        threaded_worker(adapter, dtype="float32") as hf,
        threaded_worker(changed(**change), dtype="float32") as other,
    ):
        run = await compared(REQUEST, "full", hf=hf, prod=Altered(other))
        assert ("lacks 4 of the tensors" in "".join(other.engine.notes)) == ("rename" in change)
    assert found(run) == [("proven", "adapter", name)]


@pytest.mark.parametrize("view", ["offered", "full", "plain"])
async def test_a_dropped_vision_part_is_proven_where_rounding_nearly_hides_it(tmp_path, compared, view):
    tuned = fine_tunes.build(tmp_path / "tuned", fine_tunes.LANGUAGE + fine_tunes.VISION, strength=0.1)
    async with (
        threaded_worker(tuned, dtype="float32") as hf,
        threaded_worker(tuned, dtype="bfloat16") as other,
    ):
        for name, weight in other.engine.model.named_parameters():
            if "visual" in name and "lora_B" in name:
                weight.data.zero_()
        prod = other if view == "offered" else Altered(other, view=view, model=str(tuned))
        run = await compared(ask(saved(picture()), "Describe the image."), "full", hf=hf, prod=prod)
    assert run.result("prod").drift.floors < 3
    assert (run.verdict, found(run)) == ("mismatch", [("proven", "adapter", "no_vision_adapter")])


async def test_another_adapter_is_not_called_a_missing_one(adapter, tmp_path, compared):
    another = fine_tunes.build(tmp_path / "another", ["k_proj", "o_proj"])
    async with (
        threaded_worker(adapter, dtype="float32") as hf,
        threaded_worker(another, dtype="bfloat16") as other,
    ):
        run = await compared(REQUEST, "full", hf=hf, prod=Altered(other, model=str(adapter)))
    assert [(finding.cause, finding.status) for finding in run.findings] == [("model", "observed")]


async def test_a_head_that_the_adapter_holds_whole_is_loaded_and_missed(tmp_path, adapter, compared):
    targets = fine_tunes.LANGUAGE + fine_tunes.VISION
    whole = fine_tunes.build(tmp_path / "whole", targets, modules_to_save=["lm_head"])
    async with (
        threaded_worker(whole, dtype="float32") as hf,
        threaded_worker(whole, dtype="float32") as other,
    ):
        head = other.engine.model.lm_head
        head.modules_to_save["default"].weight.data.copy_(head.original_module.weight)
        run = await compared(REQUEST, "full", hf=hf, prod=Altered(other))
    assert found(run) == [("proven", "adapter", "no_saved_modules")]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/trained/elsewhere"}, "there is no such model here"),
        ({"r": "many"}, "is not one that PEFT wrote"),
        ({"rename": lambda key: key.replace("model.", "net.")}, "match none of that model's modules"),
        ({"target_modules": ["w_pack"]}, "does not fit"),
        ({"r": 8}, "have rank 4, and its adapter_config.json says r = 8"),
        (
            {"rank_pattern": {"q_proj": 8}},
            "does not fit.*other shapes than that model's layers and the ranks",
        ),
        ({"peft_type": "SHINY"}, "has peft_type 'SHINY', which PEFT .* does not know"),
        ({"peft_type": None}, "has peft_type None"),
    ],
)
async def test_an_adapter_that_cannot_be_used_says_why(changed, change, said):
    with pytest.raises(Refused, match=said):
        async with threaded_worker(changed(**change)):
            pass


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
async def test_every_engine_names_weights_that_are_cut_short(changed, tmp_path, kept):
    folder, said = changed(), "adapter_model.safetensors of .* is cut short or damaged"
    weights = folder / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(Refused, match=said):
        async with threaded_worker(folder):
            pass
    with pytest.raises(Refused, match=said):
        for_lmdeploy({"model": str(folder), "revision": None, "options": {}}, tmp_path)
    with pytest.raises(EngineError, match=said):
        for_vllm(BackendConfig(engine="vllm", model=str(folder)))


def test_lmdeploy_refuses_another_kind_of_adapter(changed, tmp_path):
    with pytest.raises(Refused, match=r"takes only LoRA.*peft_type 'SHINY'"):
        for_lmdeploy({"model": str(changed(peft_type="SHINY")), "revision": None, "options": {}}, tmp_path)


@pytest.mark.parametrize("whole_processor", [False, True])
async def test_its_own_files_come_before_its_bases(toy, changed, whole_processor):
    folder, processor = changed(), transformers.AutoProcessor.from_pretrained(toy)
    processor.chat_template = processor.tokenizer.chat_template = "Tuned. " + processor.chat_template
    (processor if whole_processor else processor.tokenizer).save_pretrained(folder)
    request, blobs = REQUEST
    async with threaded_worker(folder, weights=False) as hf:
        made = (await hf.prepare(Job(request.conversation, request.decoding, blobs))).fields
    vocabulary = ModelVocabulary(str(folder), None)
    assert made["prompt"].startswith("Tuned. ") and vocabulary.render(request.conversation) == made["prompt"]
    assert vocabulary.image_token_ids == set(made["image_token_ids"]) and vocabulary.pixel_limits


def test_launched_engines_get_the_base_and_the_adapter(toy, changed, tmp_path):
    folder = str(changed(rank_pattern={"q_proj": 20}))
    config = BackendConfig(engine="vllm", model=folder, options={"max-loras": 2})
    assert checkpoint_of(config).size == (toy / "model.safetensors").stat().st_size
    launched = for_vllm(config)
    assert (launched.model, launched.options) == (
        str(toy),
        {"lora_modules": [{"name": "changed", "path": folder}], "max_lora_rank": 32, "max_loras": 2},
    )
    settings = {"model": folder, "revision": None, "served_name": None, "options": {}}
    expected = {
        "model": str(toy),
        "served_name": "changed",
        "options": {"adapters": {"changed": str(tmp_path)}},
    }
    assert for_lmdeploy(settings, tmp_path) == settings | expected
    stored = {key.removesuffix(".weight") for key in load_file(toy / "model.safetensors")}
    keys = load_file(tmp_path / "adapter_model.safetensors")
    assert (
        len(keys) == 16
        and {key.removeprefix("base_model.model.").split(".lora_")[0] for key in keys} < stored
    )
    with pytest.raises(Refused, match="TurboMind takes no adapter"):
        for_lmdeploy(settings | {"options": {"backend": "turbomind"}}, tmp_path)


def test_vllm_is_not_launched_without_the_base(changed):
    with pytest.raises(EngineError, match="no such model here"):
        for_vllm(BackendConfig(engine="vllm", model=str(changed(base_model_name_or_path="./gone"))))
