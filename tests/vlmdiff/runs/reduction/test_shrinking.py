"""The edits, against faults that are plain functions of the request."""

from datetime import UTC, datetime

import pytest
from PIL import ImageCms

from tests.support.requests import ask
from tests.support.toy import picture, saved
from vlmdiff.inputs.limits import Limits
from vlmdiff.runs.reduction import edits
from vlmdiff.runs.reduction.leftovers import leftovers, size_of
from vlmdiff.runs.reduction.shrinking import Shrinker
from vlmdiff.runs.reduction.stand_ins import has_profile
from vlmdiff.runs.reduction.target import Target
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Result, Run
from vlmdiff.transforms.overrides import Overrides

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
HISTORY = [(role, f"{role} {turn}") for turn in range(6) for role in ("user", "assistant")]


def run_of(request, *findings):
    results = (Result(backend="b", status="ok", verdict="mismatch"),)
    now = datetime.now(UTC)
    return Run(id="0", created_at=now, request=request, reference="a", results=results, findings=findings)


async def shrunk(scene, fails):
    """The smallest request, what it holds of the user's, and every request that was tried."""
    (request, blobs), tried = scene, []

    async def test(case):
        tried.append(case)
        return fails(case)

    shrinker = Shrinker(request, blobs, test, Limits())
    await shrinker.shrink()
    return shrinker.best, leftovers(run_of(request), run_of(shrinker.best), blobs), tried


async def test_every_trial_takes_turns_and_keeps_string_content_a_string():
    scene = ask("last", history=HISTORY, system="Secret.")
    best, left, tried = await shrunk(scene, lambda case: size_of(case).turns >= 2)
    assert ([message.role for message in best.conversation.messages], left) == (
        ["user", "assistant", "user"],
        (),
    )
    for case in tried:
        turns = case.conversation.messages[case.conversation.system is not None :]
        assert [m.role for m in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"]
        assert all(isinstance(message.content, str) and message.content for message in turns[:-1])


async def test_a_fault_that_needs_a_long_text_gets_filler():
    best, left, _ = await shrunk(ask("my secret " * 40), lambda case: size_of(case).characters > 200)
    assert (left, "secret" in best.conversation.question) == ((), False)
    assert 200 < size_of(best).characters < 220


async def test_text_without_spaces_is_cut_by_character():
    best, left, _ = await shrunk(ask("这是我的护照号码"), lambda case: "护" in case.conversation.question)
    assert (best.conversation.question, left) == ("护", ("text",))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("needed", [False, True])
async def test_a_colour_profile_is_kept_only_if_the_fault_needs_it(kind, needed):
    scene = ask(saved(picture(), kind, icc_profile=PROFILE), "?")

    def fails(case):
        return any(has_profile(scene[1][image.sha256]) or not needed for image in case.conversation.images())

    assert (await shrunk(scene, fails))[1] == ("colour_profiles",) * needed


async def test_what_cannot_be_taken_out_is_all_listed():
    column = Column(name="b", backend="b", fixes=(Overrides(system="Ours."),))
    scene = ask(saved(picture()), "Mine.", columns=(column,), stop=("x",), json_schema={"type": "object"})
    _, left, _ = await shrunk(scene, lambda _: False)
    assert left == ("images", "text", "stop_strings", "json_schema", "fixes")
    assert (await shrunk(scene, lambda _: True))[1] == ()


def test_file_names_and_other_columns_are_dropped_before_any_trial():
    request, _ = ask(saved(picture()), columns=tuple(Column(name=name, backend=name) for name in "abc"))
    named = edits.with_parts(request, lambda _, __, part: part.replace(name="visa.heic", original="f" * 64))
    start = edits.starting_point(run_of(named), "b")
    assert (start.conversation, [column.name for column in start.columns]) == (
        request.conversation,
        ["a", "b"],
    )


def test_another_step_a_guess_or_a_harmless_difference_is_not_the_same_cause():
    def finding(name, **changes):
        difference = Difference(stage="image_loading", kind="step", name=name)
        found = Finding(
            backend="b", cause="image_pixels", status="proven", summary="", differences=(difference,)
        )
        return found.replace(**changes)

    others = [finding("bgr"), finding("exif", harmless=True), finding("exif", status="suspected")]
    target, (request, _) = Target(finding("exif")), ask("?")
    assert not target.shows(run_of(request, *others))
    assert target.shows(run_of(request, *others, finding("exif")))
    assert Target(finding("exif", differences=())).shows(run_of(request, finding("bgr")))
