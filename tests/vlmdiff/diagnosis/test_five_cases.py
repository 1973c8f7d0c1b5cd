"""The five public bug reports that vlmdiff exists for, each made again on a real engine."""

import re

import pytest

from tests.support.altered import default_system
from tests.support.requests import ask
from tests.support.toy import PLACES, picture, saved
from ui.report.documents import html_report, markdown_report
from ui.run.panels import render_panel
from vlmdiff.examples.catalog import EXAMPLES, example_request
from vlmdiff.runs.reruns import with_fix
from vlmdiff.schema.request import Column
from vlmdiff.schema.trace import Delta, observed
from vlmdiff.transforms.overrides import Overrides

RED, BLUE = saved(picture("red")), saved(picture("blue", "circle", "bottom right"))


def said(finding):
    """A text alone fits several steps. One is in the summary, and its rivals are in the evidence."""
    return " ".join((finding.summary, *finding.evidence))


def found(run):
    return [(finding.cause, finding.status) for finding in run.findings]


async def test_a_changing_answer_is_put_down_to_the_pixels_before_the_sampling(diagnosed, engine, store):
    request, blobs = ask(RED, "Describe the image.", temperature=0.6)
    faulty = engine(Overrides(images=("bgr",)))
    sampled = await diagnosed((request, blobs), prod=faulty)
    assert [finding.cause for finding in sampled.findings] == ["image_pixels", "sampling"]

    greedy = await diagnosed((with_fix(sampled, 1), blobs), prod=faulty)
    assert greedy.request.decoding.temperature == 0
    assert found(greedy) == [("image_pixels", "proven")]
    for report in (
        html_report(greedy, store.blobs(greedy.blob_names()), True),
        markdown_report(greedy, True),
    ):
        assert "swapped the red and blue" in report
        assert not re.search("base64|Describe|square", report)


async def test_a_missing_end_token_is_named_with_its_place_and_its_fix(diagnosed, engine, vocabulary):
    scene = ask(RED, "Describe the image.", max_tokens=24)
    faulty, (end,) = engine(Overrides(ignore_eos=True)), vocabulary.encode("<|im_end|>")
    run = await diagnosed(scene, prod=faulty)
    assert found(run) == [("stop_tokens", "proven")]
    assert f"<|im_end|> (ID {end}) at position {len(run.results[0].token_ids)}" in run.findings[0].summary
    assert f"eos_token_id=[{end}]" in run.findings[0].fix
    assert (await diagnosed((with_fix(run, 0), scene[1]), prod=faulty)).verdict == "identical"


async def test_a_printed_list_and_moved_images_are_each_located(diagnosed, engine):
    history = [("user", (RED, "Describe the image.")), ("assistant", ("A red square.",))]
    scene = ask("And this?", BLUE, "What colour is it?", history=history, max_tokens=12)
    run = await diagnosed(scene, prod=engine(Overrides(messages=("print_lists", "images_first"))))
    printed, moved = run.findings
    assert found(run) == [("chat_template", "proven"), ("image_order", "proven")]
    assert printed.share > moved.share > 0 and printed.share + moved.share == pytest.approx(1)
    assert "'And this?' was sent after 1 of the 2 images, and comes after 2" in moved.evidence[0]
    assert "as Python prints it" in printed.summary
    assert "[{'type': 'text', 'text': '" in printed.evidence[0]


async def demo_with(diagnosed, engine, system, scenes):
    """The first scene on which a demo that sends this system message differs by more than a near-tie."""
    for scene in scenes:
        _, demo = (await diagnosed(scene, "replay", demo=engine(default_system(system), view="text"))).results
        if demo.verdict == "mismatch":
            columns = (Column(name="hf", backend="hf"), Column(name="demo", pasted=demo.text))
            return scene[0].replace(columns=columns), scene[1]
    raise AssertionError("The system message changed no answer.")


async def test_a_pasted_answer_alone_shows_that_an_empty_system_message_explains_it(diagnosed, engine):
    questions = ("Where?", "Describe it.")
    scenes = (
        ask(saved(picture(c, place=p)), q) for q in questions for c in ("green", "cyan") for p in PLACES
    )
    run = await diagnosed(await demo_with(diagnosed, engine, "", scenes))
    (finding,) = (finding for finding in run.findings if "empty system message" in said(finding))
    assert (finding.backend, finding.cause, finding.status) == ("demo", "chat_template", "suspected")
    assert "proven" not in dict(found(run)).values()


async def test_the_boxes_of_a_pasted_answer_and_of_the_engine_are_both_drawn(diagnosed):
    columns = (Column(name="hf", backend="hf"), Column(name="demo", pasted="(50,0),(100,50)"))
    scene = ask(RED, "Locate the shape.", columns=columns)
    run = await diagnosed(scene)
    drawn = re.findall(
        r'data-column="(\w+)" viewBox="0 0 100 100".*?<rect x="(\d+)',
        render_panel("boxes", run, scene[1]),
        re.S,
    )
    assert drawn == [("hf", "0"), ("demo", "50")]
    assert run.verdict == "mismatch"
    assert any("mirrored" in said(finding) for finding in run.findings)


class EndlessWhitespace:
    """The toy never pads JSON with whitespace, so this engine does it for it."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        return getattr(self.backend, name)

    async def stream(self, job):
        if not job.decoding.constrained:
            async for update in self.backend.stream(job):
                yield update
            return
        yield Delta("{" + "\n" * 20)
        yield observed(finish_reason="length")


async def test_end_tokens_and_then_endless_whitespace_are_two_findings_with_a_fix_each(runner_of, engine):
    request, blobs = ask(RED, "Describe the image.", json_mode=True, max_tokens=21)
    runner = runner_of(reference=False, prod=EndlessWhitespace(engine(Overrides(ignore_eos=True))))
    causes = []
    for _ in range(3):
        run = await runner.finished((await runner.start(request, blobs, depth="static")).id)
        causes += [(finding.cause, bool(finding.fix)) for finding in run.findings]
        request = with_fix(run, 0) if run.findings else request
    assert causes == [("structured_output", True), ("stop_tokens", True)]
    assert run.results[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("index", "causes"),
    [
        (0, ["image_pixels", "sampling"]),
        (1, ["stop_tokens"]),
        (2, ["chat_template", "image_order"]),
        (4, ["stop_tokens", "structured_output"]),
    ],
    ids=lambda value: EXAMPLES[value].title if isinstance(value, int) else "",
)
async def test_an_example_gets_the_findings_of_its_story(runner_of, index, causes):
    runner = runner_of()
    _, request, blobs = example_request(index, runner.pool)
    run = await runner.finished((await runner.start(request, blobs, depth="full")).id)
    assert [finding.cause for finding in run.findings if finding.backend != "hf"] == causes


async def test_the_demo_example_keeps_nothing_but_the_demos_text(runner_of):
    runner = runner_of()
    _, request, blobs = example_request(3, runner.pool)
    demo = (await runner.finished((await runner.start(request, blobs)).id)).results[1]
    assert demo.text
    assert (demo.engine.engine, demo.prompt, demo.logprobs, demo.config) == ("pasted", None, None, {})
