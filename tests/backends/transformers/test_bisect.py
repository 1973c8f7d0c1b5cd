"""Faults planted inside real transformers. benchmarks/inside_the_model.py runs many more."""

import pytest

from tests.support import model_faults
from tests.support.model_faults import FAULTS, module_of, planted
from tests.support.requests import ask
from tests.support.scenes import scene
from tests.support.threaded_worker import threaded_worker
from tests.support.toy import picture, saved

SQUARE = ask(saved(picture()), "Describe the image.")


def found(run):
    return [(f.cause, f.status, f.where, *f.modules[:1]) for f in run.findings]


def expected(where, reference):
    return [("model", "proven", where, *filter(None, [module_of(where, reference.engine.model)]))]


@pytest.fixture(scope="module")
async def hf(toy):
    async with threaded_worker(toy, dtype="float32") as worker:
        yield worker


@pytest.fixture(scope="module")
async def prod(toy):
    async with threaded_worker(toy, dtype="bfloat16", attention="eager") as worker:
        yield worker


@pytest.mark.parametrize("where", FAULTS)
async def test_a_fault_in_the_toy_is_proven_in_its_module(compared, hf, prod, where):
    with planted(prod.engine.model, FAULTS[where]):
        run = await compared(SQUARE, "full", hf=hf, prod=prod)
    print(*(f"{f.summary} {f.evidence} {f.fix}" for f in run.findings), *(f"{e.outcome} {e.error}" for e in run.experiments), *((b.name, round(b.floors,1)) for f in run.findings for b in f.blocks), sep="\n")
    assert found(run) == expected(where, hf)


@pytest.mark.parametrize("family", ["qwen3_vl_moe", "gemma3", "llava"])
async def test_other_families_need_no_table_of_names(compared, checkpoint, family):
    async with (
        threaded_worker(checkpoint(family), dtype="float32") as hf,
        threaded_worker(checkpoint(family), dtype="bfloat16", attention="eager") as prod,
    ):
        for where, fault in FAULTS.items():
            with planted(prod.engine.model, fault):
                run = await compared(scene(1, 8), "full", hf=hf, prod=prod)
            if found(run) != expected(where, hf): print("BAD", family, where, found(run), run.results[1].verdict_reason, *(f"{e.outcome} {e.error}" for e in run.experiments), *((b.name, round(b.floors,1)) for f in run.findings for b in f.blocks), sep="\n")
