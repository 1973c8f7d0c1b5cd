import shutil

import pytest

from tests.support.releases import plan
from tests.vlmdiff.regression.searching import Words, search_with
from vlmdiff.diagnosis.distance import between
from vlmdiff.diagnosis.explain.timeline import conclusion
from vlmdiff.errors import EngineError

pytestmark = pytest.mark.slow


@pytest.fixture
def bisect(store, tmp_path):
    async def run(
        releases, good="v0", bad="v15", questions=("What is it?",), aspect=None, load=1, **settings
    ):
        shutil.rmtree(tmp_path / "journal", ignore_errors=True)
        words = Words(lambda variant: releases[variant.version], **settings)
        ends = {"versions": tuple(releases), "good": good, "bad": bad}
        found = await search_with(words, store, tmp_path, ends, questions, aspect, load=load).releases()
        assert found.starts == len(words.starts)
        return found

    return run


@pytest.fixture
def switches(store, tmp_path):
    async def run(changes, good=None):
        ends = {"versions": (*filter(None, [good]), "new"), "good": good, "bad": "new", "of_flags": True}
        return await search_with(Words(changes), store, tmp_path, ends).switches(tuple("abcdef"))

    return run


@pytest.mark.parametrize("first", [1, 15])
async def test_it_finds_the_first_bad_release_in_six_starts_of_sixteen(bisect, store, first):
    found = await bisect(plan(fault=first))
    assert (found.ending, found.first_bad, found.last_good) == ("found", f"v{first}", f"v{first - 1}")
    assert found.starts <= 6
    last = store.get(found.run_id)
    assert [result.backend for result in last.results] == [found.last_good, found.first_bad]
    assert all(store.get(step.run_id).timeline == found for step in found.steps)


async def test_a_newer_good_end_finds_the_release_that_fixed_it(bisect):
    found = await bisect(plan(fault=range(6)), good="v15", bad="v0")
    assert (found.fixed_in, found.first_bad) == ("v6", "v5")
    assert conclusion(found)[0].startswith("v6 is the release that fixed it")


@pytest.mark.parametrize("harmless", [{"space": 3}, {"space": 13}, {"slight": 3}, {"slight": 3, "space": 3}])
async def test_a_harmless_or_slight_change_is_not_taken_for_the_fault(bisect, harmless):
    found = await bisect(plan(fault=10, **harmless))
    assert (found.first_bad, found.change.aspect) == ("v10", "logprobs")
    assert found.starts <= 6


async def test_another_change_is_followed_when_it_is_named(bisect):
    assert (await bisect(plan(fault=10, space=3), aspect="prompt_tokens")).first_bad == "v3"


async def test_tokens_for_images_are_followed_through_other_faults_which_are_then_reported(bisect):
    found = await bisect(plan(other_fault=2, space=4, tiles=6, fault=11))
    assert (found.first_bad, found.change.good, found.change.bad) == ("v6", 20, 60)
    assert "prompt_tokens" in found.before and "logprobs" in found.after


async def test_a_release_with_another_fault_alone_is_not_bad(bisect):
    found = await bisect(plan(other_fault=(7, 8), fault=12))
    assert found.first_bad == "v12"
    assert {step.version: step.skip for step in found.steps}["v7"] == "unlike_both"


async def test_two_hidden_faults_give_a_range_that_holds_both(bisect):
    found = await bisect(plan(other_fault=3, fault=13))
    assert (found.ending, found.first_bad, found.range[0], found.range[-1]) == ("range", None, "v3", "v13")
    assert found.starts < 12


async def test_releases_that_do_not_start_or_answer_are_skipped(bisect):
    assert (await bisect(plan(broken=(7,), refuses=(8,), fault=11))).first_bad == "v11"
    found = await bisect(plan(broken=(7,), refuses=(8,), fault=8))
    assert (found.ending, found.first_bad, found.range) == ("range", None, ("v7", "v8", "v9"))


async def test_a_refusal_is_itself_a_difference_to_follow(bisect):
    found = await bisect(plan(fault=3, refuses=9))
    assert (found.first_bad, found.change.aspect) == ("v9", "failure")


async def test_an_intermittent_fault_does_not_steer_by_luck(bisect):
    found = await bisect(plan(other_fault=2, fault=9), aspect="varies", rate=0.3)
    assert found.first_bad == "v9"
    assert all(step.answers > 10 for step in found.steps[2:] if step.mark == "good")


async def test_a_good_end_that_was_only_lucky_gives_no_release(bisect):
    found = await bisect(plan(4, fault=0), bad="v3", rate=0.25, seed=1)
    assert found.first_bad is None and found.ending in ("both_ends", "rare")


async def test_a_steady_harmless_change_does_not_hide_an_intermittent_fault(bisect):
    found = await bisect(plan(3, space=1, fault=2), bad="v2", rate=0.2, seed=3)
    assert found.first_bad == "v2"


async def test_the_case_with_a_fault_goes_before_one_with_only_a_harmless_change(bisect):
    releases = plan(3, only_dogs=0, space=1, fault=2)
    found = await bisect(releases, bad="v2", questions=("A cat?", "A dog?"), rate=0.3)
    assert (found.first_bad, found.case) == ("v2", "A dog?")


async def test_a_change_of_the_inputs_alone_is_said_to_leave_the_answer(bisect):
    found = await bisect(plan(2, space=1), bad="v1")
    assert found.first_bad == "v1" and "may be harmless" in conclusion(found)[-1]


async def test_a_release_that_is_always_wrong_is_not_good_for_agreeing_with_itself(bisect):
    found = await bisect(plan(3, fault=1, always=(1,)), bad="v2", rate=0.4)
    assert found.first_bad == "v1"


async def test_the_last_run_shows_a_wrong_answer_where_most_are_wrong(bisect, store):
    found = await bisect(plan(2, fault=1), bad="v1", aspect="varies", rate=0.75)
    good, bad = store.get(found.run_id).results
    assert between(good, bad).gap.mean > 0.3


async def test_swapped_ends_of_an_intermittent_fault_are_not_called_alike(bisect):
    assert (await bisect(plan(2, fault=1), good="v1", bad="v0", rate=0.3)).ending == "good_varies"


async def test_a_release_that_answers_nothing_is_soon_given_up(bisect):
    found = await bisect(plan(3, refuses=(1,), fault=2), bad="v2", rate=0.3)
    assert (found.steps[2].skip, found.steps[2].answers) == ("failed", 4)


async def test_a_fault_that_needs_a_batch_is_followed_under_load(bisect):
    found = await bisect(plan(4, only_in_a_batch=0, fault=2), bad="v3", load=4, fault="batch")
    assert found.first_bad == "v2"


async def test_ends_that_agree_start_nothing_between_them(bisect):
    found = await bisect(plan(fault=(7,)))
    assert (found.ending, found.first_bad, found.starts) == ("no_difference", None, 2)


@pytest.mark.parametrize(("since", "said"), [({"broken": (0,)}, "good end"), ({"broken": 15}, "bad end")])
async def test_an_end_that_does_not_start_is_an_error(bisect, since, said):
    with pytest.raises(EngineError, match=f"{said}.*No kernels"):
        await bisect(plan(**since))


async def test_of_several_cases_the_one_that_differs_is_followed(bisect):
    found = await bisect(plan(only_dogs=0, fault=5), questions=("A cat?", "A dog?", "A hen?"))
    assert (found.first_bad, found.case) == ("v5", "A dog?")


async def test_servers_with_no_logprobs_are_judged_by_text_with_a_caution(bisect):
    found = await bisect(plan(fault=5), logprobs=False, noise=0)
    assert (found.first_bad, found.change.aspect) == ("v5", "text")
    assert "may be rounding" in conclusion(found)[-1]


@pytest.mark.parametrize("cure", ["e", "bf"])
async def test_it_finds_the_fewest_switches(switches, cure):
    found = await switches(lambda variant: [] if set(cure) <= set(variant.flags) else ["fault"])
    assert (found.ending, found.flags) == ("found", tuple(cure))


async def test_a_switch_that_stops_the_engine_from_starting_is_left_out(switches):
    def changes(variant):
        return ["broken"] if "b" in variant.flags else [] if "d" in variant.flags else ["fault"]

    assert (await switches(changes)).flags == ("d",)


async def test_a_switch_that_only_changes_the_fault_is_no_cure(switches):
    def changes(variant):
        return [] if variant.version == "old" else ["other_fault" if "c" in variant.flags else "fault"]

    found = await switches(changes, good="old")
    assert (found.ending, found.flags) == ("no_cure", ())
