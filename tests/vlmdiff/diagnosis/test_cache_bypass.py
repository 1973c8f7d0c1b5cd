"""An engine that can bypass its caches. tests/engines/test_vllm_evidence.py has the real one."""

import itertools
from dataclasses import replace

import pytest

from tests.support.requests import ask
from tests.support.toy import picture, saved
from vlmdiff.transforms.overrides import Overrides

SCENE = ask(saved(picture("red")), "Describe the image.")


def wrong_when(condition):
    async def fault(job, _):
        return job.with_overrides(Overrides(images=("invert",))) if condition(job) else job

    return fault


@pytest.fixture
def stale_caches(diagnosed, engine):
    async def run(condition):
        prod = engine(wrong_when(condition), view="plain")
        prod.capabilities = prod.capabilities.replace(bypass_caches=True)
        found = (await diagnosed(SCENE, prod=prod)).findings
        return [(f.differences[0].name, f.repair) for f in found if (f.cause, f.status) == PROVEN]

    return run


PROVEN = ("stale_cache", "proven")


@pytest.mark.parametrize(("cache", "bypassed"), [("prefix", ("prefix",)), ("image", ("prefix", "image"))])
async def test_the_cache_is_named_by_what_must_be_bypassed(stale_caches, cache, bypassed):
    found = await stale_caches(lambda job: cache not in job.bypass_caches)
    assert found == [(cache, Overrides(bypass_caches=bypassed))]


async def test_a_fault_that_stays_is_not_a_cache(stale_caches):
    assert await stale_caches(lambda _: True) == []


@pytest.mark.parametrize("turns", [(True, False), (False, True), (False, True, True)])
async def test_a_bad_replica_that_answers_in_turn_is_not_a_cache(stale_caches, turns):
    """The turns begin at the first request past the caches, which is where they could mislead."""
    bad, begun = itertools.cycle(turns), []

    def condition(job):
        begun.extend(job.bypass_caches)
        return next(bad) if begun else True

    assert await stale_caches(condition) == []
    assert begun


async def test_a_stale_prefix_is_proven_with_no_image(diagnosed, engine):
    async def stale(job, _):
        return job if job.bypass_caches else replace(job, conversation=ask("Where is it?")[0].conversation)

    prod = engine(stale, view="plain")
    prod.capabilities = prod.capabilities.replace(bypass_caches=True)
    (finding,) = (await diagnosed(ask("Describe the image."), prod=prod)).findings
    assert ((finding.cause, finding.status), "prefix cache" in finding.summary) == (PROVEN, True)
