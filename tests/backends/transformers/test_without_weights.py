"""`weights = false`: a reference that compares inputs, from a checkpoint with no weights in it."""

import shutil

import pytest

from tests.backends.transformers.test_families import BGR, SYSTEM, causes
from tests.support.altered import Altered
from tests.support.scenes import scene
from tests.support.threaded_worker import threaded_worker
from vlmdiff.diff.divergence import describe_divergence
from vlmdiff.review.blinding import shuffled
from vlmdiff.transforms.overrides import Overrides


@pytest.fixture(scope="module")
async def pair(toy, tmp_path_factory):
    folder = shutil.copytree(
        toy, tmp_path_factory.mktemp("bare") / "toy", ignore=shutil.ignore_patterns("*.safetensors")
    )
    async with threaded_worker(folder, weights=False) as bare, threaded_worker(toy) as whole:
        yield bare, whole


async def test_equal_inputs_are_inconclusive_and_it_says_what_weights_would_add(pair, compared):
    run = await compared(scene(0), "full", hf=pair[0], prod=Altered(pair[1]))
    reference, prod = run.results
    assert (run.verdict, run.findings, reference.inputs_only, reference.text) == (
        "inconclusive",
        (),
        True,
        "",
    )
    assert "The same: rendered prompt, prompt token IDs, pixels." in prod.verdict_reason
    assert "With weights, the reference would replay the answer" in prod.verdict_reason
    assert not run.answers_differ and shuffled(run) == (("prod",),)
    assert describe_divergence(run) == "hf has no weights, so only the inputs are compared."


@pytest.mark.parametrize(
    ("fault", "cause"), [(SYSTEM, ("chat_template", "")), (BGR, ("image_pixels", "bgr"))]
)
async def test_a_fault_in_the_inputs_is_observed_and_not_proven(pair, compared, fault, cause):
    run = await compared(scene(0), "full", hf=pair[0], prod=Altered(pair[1], fault))
    assert run.verdict == "mismatch" and causes(run) == [(*cause, "observed")]


async def test_a_server_that_hides_its_inputs_is_compared_by_its_count(pair, compared):
    plain = {"view": "plain", "model": pair[0].info.model}
    same = await compared(scene(0), "full", hf=pair[0], prod=Altered(pair[1], **plain))
    longer = await compared(scene(0), "full", hf=pair[0], prod=Altered(pair[1], SYSTEM, **plain))
    assert "The same: count of prompt tokens. Not compared: rendered prompt" in same.results[1].verdict_reason
    assert longer.verdict == "inconclusive" and causes(longer) == [("chat_template", "counted", "suspected")]


async def test_an_answer_that_runs_past_its_end_is_still_found(pair, compared):
    run = await compared(scene(0, 40), "full", hf=pair[0], prod=Altered(pair[1], Overrides(ignore_eos=True)))
    assert causes(run) == [("stop_tokens", "<|im_end|>", "proven")]
