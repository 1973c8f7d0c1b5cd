"""Evidence is what the adapter declares, equals transformers' own, and what is missing is explained."""

import io
import os

import numpy as np
import pytest
from PIL import Image

from tests.engines.conformance.engine import BLUE_CIRCLE, DESCRIBE, RED_SQUARE
from tests.engines.support.configs import DTYPE, ON_GPU
from tests.support.requests import compare
from vlmdiff.schema.trace import EVIDENCE

ROUNDING = 0.5 if ON_GPU else 1e-4
"""In logprob: float32 through the stand-ins, bfloat16 on a GPU."""
WITH_PIXELS = ("transformers", "vllm", "lmdeploy", "vllm-by-url", "lmdeploy-by-url", "transformers-by-url")


async def test_declared_evidence_is_there_and_the_rest_is_explained(engine, model):
    result, declared = await engine.answer(*DESCRIBE), engine.backend.capabilities.evidence
    for piece in EVIDENCE:
        if declared.get(piece) == "":
            assert result.seen(piece), piece
        if piece not in declared:
            assert not result.seen(piece), piece
        if result.source(piece) == "unavailable":
            assert getattr(result, piece) is None
            assert result.withheld[piece]
    assert result.engine.model == str(model)
    assert result.raw_response
    assert "sha256:" in str(result.raw_request)


async def test_no_key_reaches_the_result_or_the_log(engines):
    for name in ("transformers", "vllm", "lmdeploy"):
        key = os.environ[f"KEY_OF_{name.upper()}"]
        for engine in (engines[name], engines[f"{name}-by-url"]):
            assert key not in (await engine.answer(*DESCRIBE)).model_dump_json() + engine.backend.log()


@pytest.mark.parametrize("name", WITH_PIXELS)
async def test_pixels_are_each_image_as_the_processor_resizes_and_scales_it(engines, processor, name):
    result = await engines[name].answer(RED_SQUARE, "and", BLUE_CIRCLE, max_tokens=1)
    blobs = engines[name].runner.store.blobs({tile.sha256 for tile in result.pixels.tiles})
    mean, std = (np.array(getattr(processor.image_processor, key)) for key in ("image_mean", "image_std"))
    assert result.pixels.low == pytest.approx(-mean / std, abs=1e-4)
    assert result.pixels.high == pytest.approx((1 - mean) / std, abs=1e-4)
    for tile, sent in zip(result.pixels.tiles, (RED_SQUARE, BLUE_CIRCLE), strict=True):
        expected = Image.open(io.BytesIO(sent)).resize((56, 56), Image.Resampling.BICUBIC)
        found = np.asarray(Image.open(io.BytesIO(blobs[tile.sha256])), int)
        assert np.abs(found - np.asarray(expected, int)).max() <= 2


@pytest.mark.parametrize("name", WITH_PIXELS)
async def test_resolved_settings_are_those_asked_for(engines, processor, name):
    asked = {"temperature": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "repetition_penalty": 1.25}
    asked |= {"seed": 11, "max_tokens": 16, "stop": ["zzz"], "skip_special_tokens": False}
    settings = (await engines[name].answer(*DESCRIBE, stop_token_ids=(9,), **asked)).settings
    assert {key: settings[key] for key in asked} == asked
    if name == "vllm-by-url":  # somebody else's copy of the model may have other end tokens
        assert "stop_token_ids" not in settings
    else:
        assert set(settings["stop_token_ids"]) == {9, processor.tokenizer.eos_token_id}


async def test_a_vllm_without_the_flags_answers_and_names_the_flag_for_each_thing_withheld(engines):
    overrides = {"chat_template": "{{ messages }}", "processor": {"max_pixels": 9000}}
    result = await engines["vllm-without-flags"].answer(*DESCRIBE, overrides=overrides)
    assert "--enable-scale-out" in result.withheld["pixels"]
    assert "--enable-scale-out" in result.withheld["settings"]
    assert "--trust-request-chat-template" in result.support["chat_template"].note
    assert "--trust-request-mm-kwargs" in result.support["processor"].note
    assert not {"chat_template", "mm_processor_kwargs"} & result.raw_request.keys()


async def test_ids_mapped_from_token_strings_are_labelled_reconstructed(engines):
    mapped, given = [await engines[name].answer(*DESCRIBE) for name in ("openai-without-ids", "openai")]
    assert (mapped.source("token_ids"), given.source("token_ids")) == ("reconstructed", "engine")
    assert mapped.token_ids == given.token_ids


@pytest.mark.parametrize(
    ("name", "named"), [("vllm", "vllm-without-flags"), ("lmdeploy", "lmdeploy-api-server")]
)
async def test_a_recognised_server_is_asked_as_one_that_the_config_names(engines, name, named):
    found, expected = [await engines[one].answer(*DESCRIBE) for one in (f"recognised-{name}", named)]
    assert found.engine.engine == name
    assert (found.raw_request, found.provenance) == (expected.raw_request, expected.provenance)


async def test_launched_vllm_reports_its_version_type_and_device(engines):
    info = engines["vllm"].backend.status().info
    assert (info.dtype, info.device) == (DTYPE, "cuda" if ON_GPU else "cpu")
    assert info.version == ("0.35.0" if ON_GPU else "0.32.0")


def assert_same_answer(result, reference):
    assert result.status == "ok", result.error
    assert (result.text, result.token_ids) == (reference.text, reference.token_ids), result.backend
    for step, expected in zip(result.logprobs, reference.logprobs, strict=True):
        assert step.logprob == pytest.approx(expected.logprob, abs=ROUNDING)
        assert [value for _, value in step.top] == pytest.approx([v for _, v in expected.top], abs=ROUNDING)
        if not ON_GPU and result.seen("token_ids"):
            assert dict(step.top) == pytest.approx(dict(expected.top), abs=ROUNDING), result.backend


@pytest.mark.parametrize("which", [0, 1], ids=["launched", "attached"])
async def test_all_engines_agree_through_two_turns(runners, which):
    runner, parts, history = runners[which], (RED_SQUARE, "Locate the shape."), []
    # The toy answers the second question in two ways that are too close a tie for bfloat16.
    for question in (parts, ("Locate the shape." if ON_GPU else "What colour is it?",)):
        run = await compare(runner, *question, history=history, depth="static")
        reference = run.result(run.reference)
        assert reference.engine.engine == "transformers"
        assert len(run.results) >= 3
        for result in run.results:
            assert_same_answer(result, reference)
            assert result.prompt_token_count == len(reference.prompt_token_ids)
            assert (
                not result.seen("prompt_token_ids") or result.prompt_token_ids == reference.prompt_token_ids
            )
        history += [("user", question), ("assistant", reference.text)]
