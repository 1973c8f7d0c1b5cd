import pytest

from tests.ui.run.test_views import run_of
from vlmdiff.diff.verdict_lines import about_the_rest, headline, verdict_lines
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Finding, Progress, worst
from vlmdiff.schema.repeats import Repeats
from vlmdiff.schema.run import Result

REFERENCE = Result(backend="hf", status="ok", text="red")


def engine(name, verdict, text="blue", **more):
    return Result(backend=name, status="ok", text=text, verdict=verdict, **more)


def found(name, status, cause="image_pixels", **more):
    return Finding(backend=name, cause=cause, status=status, summary=f"{name}: {status} {cause}", **more)


def diagnosed(results, *findings, depth="full", reference=REFERENCE):
    verdict = worst(result.verdict for result in results)
    run = run_of(reference, *results).replace(reference="hf")
    return run.replace(state="done", verdict=verdict, findings=findings, diagnosis=Progress(depth=depth))


def test_a_proven_cause_makes_the_headline_before_the_sampling_that_was_asked_for():
    run = diagnosed(
        [engine("prod", "mismatch")], found("prod", "proven", "sampling"), found("prod", "observed")
    )
    run = run.replace(request=run.request.replace(decoding=Decoding(temperature=0.6)))
    assert headline(run) == "prod: observed image_pixels"
    assert verdict_lines(run)[0].findings == (1, 0)


@pytest.mark.parametrize(
    ("findings", "depth", "said"),
    [
        ([found("prod", "suspected")], "full", "The cause is only suspected."),
        ([found("prod", "observed", harmless=True)], "full", "in a way that did not change this answer."),
        ([found("prod", "observed"), found("prod", "suspected")], "full", "matters is not proven."),
        ([], "full", "No experiment found the cause."),
        ([], "replay", "Diagnose the run to find the cause."),
    ],
)
def test_neither_a_suspect_nor_a_harmless_difference_is_headlined_as_the_cause(findings, depth, said):
    assert headline(diagnosed([engine("prod", "mismatch")], *findings, depth=depth)).endswith(said)


def test_an_engine_with_no_fault_has_no_line_and_is_named_after_them():
    results = [engine("twin", "identical", "red"), engine("prod", "inconclusive", verdict_reason="Ask more.")]
    (line,) = verdict_lines(run := diagnosed(results))
    assert (line.backend, line.remark) == ("prod", "Ask more.")
    assert about_the_rest(run) == "No fault was found in twin."
    assert about_the_rest(diagnosed(results[:1])) == ""


def test_a_failed_reference_is_the_headline_and_no_candidate_is_blamed():
    run = diagnosed([engine("prod", "inconclusive")], reference=Result(backend="hf", status="error"))
    assert [line.why for line in verdict_lines(run)] == [
        "hf failed, and gave no answer.",
        "prod could not be fully checked, because hf gave no answer.",
    ]


def test_an_engine_is_not_called_inconclusive_while_its_diagnosis_goes_on():
    run = diagnosed([engine("slow", "inconclusive"), engine("prod", "mismatch")], found("prod", "observed"))
    assert [line.backend for line in verdict_lines(run.replace(state="diagnosing"))] == ["prod"]


def test_what_the_reference_did_to_an_image_is_on_its_own_line_and_only_once():
    step = Difference(stage="image_loading", kind="reference_image_step", name="bgr")
    seen = [found(name, "proven", differences=(step,)).replace(summary="hf swapped.") for name in "ab"]
    run = diagnosed(
        [engine("a", "mismatch"), engine("b", "mismatch")], *seen, found("b", "observed", "tokenizer")
    )
    assert headline(run) == "hf swapped."
    assert [(line.backend, line.state, line.findings, line.why) for line in verdict_lines(run)] == [
        ("hf", "mismatch", (0,), ""),
        ("b", "mismatch", (2,), ""),
        ("a", "mismatch", (), "a differs from hf, which has a fault. Fix that, and run again."),
    ]


def test_beside_a_faulty_reference_another_answer_is_no_mystery():
    run = diagnosed([engine("prod", "inconclusive")], found("hf", "proven", "stop_tokens"))
    _, line = verdict_lines(run.replace(verdict="mismatch"))
    assert line.why == "prod differs from hf, which has a fault. Fix that, and run again."


def test_an_engine_with_no_weights_is_not_said_to_answer():
    run = diagnosed([engine("bare", "inconclusive", "", inputs_only=True)])
    assert headline(run) == "bare has no weights, so it gave no answer to check."


@pytest.mark.parametrize(("distinct", "is_said"), [(1, True), (2, False)])
def test_the_answer_is_called_the_same_only_if_every_repeat_was(distinct, is_said):
    result = engine("prod", "mismatch", "red", repeats=Repeats(answers=4, distinct=distinct))
    (line,) = verdict_lines(diagnosed([result], found("prod", "proven")))
    assert line.remark.startswith("The answer is the same") == is_said
