"""Faults whose errors show in one place and whose cause is in another. No wrong place may be proven."""

from types import SimpleNamespace

import pytest
import torch

from tests.backends.transformers.test_bisect import LAYERS, SQUARE, with_config
from tests.support import fine_tunes
from tests.support.bisecting import blamed, expected
from tests.support.model_faults import FAULTS, bent, decoder_of, named, planted, stacks
from tests.support.scenes import scene
from tests.support.threaded_worker import threaded_worker


@pytest.fixture(scope="module")
async def hf(toy):
    async with threaded_worker(toy, dtype="float32") as worker:
        yield worker


@pytest.fixture(scope="module")
async def prod(toy):
    async with threaded_worker(toy, dtype="float32", attention="eager") as worker:
        yield worker


def in_every_attention(change):
    def fault(model):
        def before(module, args, kwargs):
            return args, kwargs | change(module, kwargs)

        attentions = (layer.self_attn for layer in decoder_of(model).layers)
        return [one.register_forward_pre_hook(before, with_kwargs=True) for one in attentions]

    return fault


def mask(allowed):
    def change(module, given):
        rows = given["hidden_states"].shape[1]
        total = rows + given["cache"].get_seq_length(module.layer_idx)
        seen = allowed(torch.arange(total - rows, total)[:, None], torch.arange(total)[None], rows)
        return {"attention_mask": torch.where(seen.expand(rows, total), 0.0, -1e9)[None, None]}

    return in_every_attention(change)


def cache(stored):
    def change(_, given):
        def update(keys, values, layer, *_, **__):
            return given["cache"].update(*stored(keys, values), layer)

        return {"cache": SimpleNamespace(update=update)}

    return in_every_attention(change)


def coarse(tensor):
    step = tensor.abs().amax(-1, keepdim=True) / 2
    return (tensor / step).round() * step


SHARED = {
    "not causal": (mask(lambda query, key, rows: key >= 0), "attention_mask"),
    "sees the next token": (mask(lambda query, key, rows: key <= query + 1), "attention_mask"),
    "a window": (mask(lambda query, key, rows: (key <= query) & (key > query - 11)), "attention_mask"),
    "a coarse cache": (cache(lambda keys, values: (coarse(keys), coarse(values))), "kv_cache"),
    "a scaled cache": (cache(lambda keys, values: (keys, values * 0.5)), "kv_cache"),
}


@pytest.mark.parametrize("name", SHARED)
async def test_a_mask_or_cache_that_changes_the_first_token_blames_no_layer(compared, hf, prod, name):
    fault, where = SHARED[name]
    with planted(prod.engine.model, fault):
        (finding,) = (await compared(SQUARE, "full", hf=hf, prod=prod)).findings
    assert (finding.status, finding.cause) == ("proven", "model") and finding.where in (where, None)


async def test_a_window_that_only_the_answer_passes_is_not_the_cache(compared, hf, prod):
    size = len((await compared(SQUARE, "replay", hf=hf, prod=prod)).result("hf").prompt_token_ids) + 2
    hides_the_image = mask(lambda query, key, rows: (key <= query) & ((query < size) | (key > query - 8)))
    with planted(prod.engine.model, hides_the_image):
        (finding,) = (await compared(SQUARE, "full", hf=hf, prod=prod)).findings
    assert finding.cause == "model" and finding.where in ("attention_mask", None)


async def test_a_harmless_difference_in_every_layer_does_not_move_a_cache_fault(compared, hf, toy, tmp_path):
    folder = with_config(toy, tmp_path, lambda config: config["text_config"].update(rms_norm_eps=1.1e-6))
    async with threaded_worker(folder, dtype="float32") as other:
        with planted(other.engine.model, FAULTS["kv_cache"]):
            run = await compared(SQUARE, "full", hf=hf, prod=other)
    assert blamed(run) == expected("kv_cache", hf.engine.model)


async def test_a_missing_vision_block_is_not_the_projector(compared, checkpoint):
    async with (
        threaded_worker(checkpoint("gemma3"), dtype="float32") as hf,
        threaded_worker(checkpoint("gemma3"), dtype="float32") as prod,
    ):
        del stacks(prod.engine.model)[0][1][-1]
        run = await compared(scene(1, 6), "full", hf=hf, prod=prod)
    assert blamed(run) == [("proven", "model", "vision")]
    assert "blocks in its vision model" in run.findings[0].summary


async def test_the_last_norm_of_the_vision_model_is_not_the_projector(compared, checkpoint):
    async with (
        threaded_worker(checkpoint("gemma3"), dtype="float32") as hf,
        threaded_worker(checkpoint("gemma3"), dtype="float32") as prod,
    ):
        name, norm = named(prod.engine.model, "post_layernorm")
        with planted(prod.engine.model, lambda _: bent(norm, -1)):
            run = await compared(scene(1, 6), "full", hf=hf, prod=prod)
    assert blamed(run) == [("proven", "model", "vision", name)]


async def test_a_layer_with_a_side_input_keeps_its_own_fault(compared, checkpoint):
    async with (
        threaded_worker(checkpoint("gemma4"), dtype="float32") as hf,
        threaded_worker(checkpoint("gemma4"), dtype="float32") as prod,
    ):
        projector = named(prod.engine.model, "embed_vision")[1]
        with planted(prod.engine.model, lambda _: bent(projector, 1.001), FAULTS["language"]):
            run = await compared(scene(1, 6), "full", hf=hf, prod=prod)
    assert blamed(run)[0] == expected("language", hf.engine.model)[0]


async def test_an_adapter_that_only_the_engine_has_is_named(compared, hf, tmp_path):
    async with threaded_worker(fine_tunes.build(tmp_path / "lora", strength=0.3), dtype="float32") as tuned:
        (finding,) = (await compared(SQUARE, "full", hf=hf, prod=tuned)).findings
    assert (finding.status, finding.where) == ("proven", "adapter")
    assert all(name.startswith(LAYERS) for name in finding.modules)


async def test_a_norm_folded_into_the_head_is_not_blamed_for_a_later_bias(compared, hf, toy):
    def bias(model):
        def add(_, __, output):
            output.logits = output.logits + 3.0 * (torch.arange(output.logits.shape[-1]) % 2)

        return [model.register_forward_hook(add)]

    async with threaded_worker(toy, dtype="float32") as other:
        model, norm = other.engine.model, decoder_of(other.engine.model).norm
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight * norm.weight * 2)
        norm.weight.data.fill_(0.5)
        with planted(model, bias):
            run = await compared(SQUARE, "full", hf=hf, prod=other)
    assert run.verdict == "mismatch" and not any(finding.modules for finding in run.findings)
