"""Reasoning, tools, the request's other fields and video, on real vLLM beside real transformers."""

import asyncio

import pytest

from cli.wiring import build_runner, open_store
from tests.engines.support import configs
from tests.support.clips import clip
from tests.support.requests import ask, compare
from tests.support.talking_toy import TOOLS, talking_toy
from tests.support.toy import picture, saved
from vlmdiff.config.file import Config
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import parse_body
from vlmdiff.schema.request import Request

QUESTION = "Describe the image."
AGREES = ("identical", "noise")
PARSERS = {"reasoning_parser": "qwen3", "enable_auto_tool_choice": True, "tool_call_parser": "hermes"}


@pytest.fixture(scope="module")
async def runner(tmp_path_factory):
    model = talking_toy(tmp_path_factory.mktemp("talking-toy"))
    vllm = configs.vllm(model, options=PARSERS | {"limit_mm_per_prompt": {"image": 2, "video": 1}})
    config = Config(backends={"hf": configs.transformers(model), "vllm": vllm})
    with open_store(Config()) as store:
        async with build_runner(config, store) as running:
            await asyncio.gather(*(one.backend.ready() for one in running.pool.backends.values()))
            yield running


def summaries(run):
    return [run.result("vllm").verdict_reason, *(finding.summary for finding in run.findings)]


async def test_with_a_reasoning_parser_vllm_agrees_and_both_are_shown_apart(runner):
    run = await compare(runner, saved(picture()), QUESTION, depth="full")
    reference, parsed = run.result("hf"), run.result("vllm")
    assert run.verdict == "identical", summaries(run)
    assert not run.findings
    assert not run.answers_differ
    assert parsed.reasoning == "A red"
    assert parsed.generated == reference.text != parsed.text
    assert run.answer(parsed) == run.answer(reference)


async def test_a_parser_that_takes_all_for_reasoning_is_pointed_out(runner):
    run = await compare(runner, saved(picture(shape="circle")), QUESTION)
    assert run.verdict in AGREES, summaries(run)
    assert run.result("vllm").text == ""
    assert "took all of it for reasoning" in run.result("vllm").verdict_reason


async def test_with_tools_vllm_agrees_and_the_call_is_shown(runner):
    image = saved(picture(shape="triangle", place="top right"))
    off = {"enable_thinking": False}
    run = await compare(runner, image, QUESTION, tools=TOOLS, chat_template_kwargs=off, depth="full")
    reference, parsed = run.result("hf"), run.result("vllm")
    assert run.verdict == "identical", summaries(run)
    assert not run.findings
    assert "helpful assistant" in parsed.prompt == reference.prompt
    assert [call.name for call in parsed.tool_calls] == ["mark"]
    assert run.answer(parsed).calls == run.answer(reference).calls
    assert "top right" in run.answer(parsed).calls[0]


async def test_the_text_that_vllms_parser_drops_after_a_call_is_a_finding(runner):
    image = saved(picture(shape="triangle", place="bottom left"))
    off = {"enable_thinking": False}
    run = await compare(runner, image, QUESTION, tools=TOOLS, chat_template_kwargs=off, depth="full")
    (finding,) = run.findings
    assert (run.verdict, finding.cause, finding.status) == ("mismatch", "detokenization", "proven")
    assert finding.evidence == ("Among them: left",)


async def test_a_tools_result_and_a_developer_message_reach_both(runner):
    call = {"id": "1", "type": "function", "function": {"name": "mark", "arguments": '{"place": "top"}'}}
    messages = [
        {"role": "user", "content": "Where is it?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "left"},
    ]

    async def sent(messages):
        body = parse_body({"messages": messages, "tools": TOOLS, "seed": -1, "max_tokens": 8}, Limits())
        request = Request(
            conversation=body.conversation, decoding=body.decoding, columns=runner.pool.columns()
        )
        return await runner.finished((await runner.start(request, {}, depth="full")).id)

    run = await sent(messages)
    assert run.verdict in AGREES, summaries(run)
    assert "assistant\ntop<|im_end|>\n<|im_start|>tool\nleft" in run.result("vllm").prompt
    run = await sent([{"role": "developer", "content": "Be brief."}, *messages])
    assert summaries(run)[1:] == ["vLLM sent the developer message as a system message."]
    assert run.findings[0].fix_checked


async def test_template_variables_processor_options_and_a_bias_reach_both(runner):
    plain = await compare(runner, saved(picture()), QUESTION)
    red = plain.result("hf").token_ids[1]
    size = {"size": {"shortest_edge": 7056, "longest_edge": 7056}}
    extras = {"chat_template_kwargs": {"brief": True}, "mm_processor_kwargs": size, "logit_bias": {red: -100}}
    for name, value in extras.items():
        run = await compare(runner, saved(picture()), QUESTION, max_tokens=12, **{name: value})
        assert run.verdict in AGREES, (name, summaries(run))
        for result in run.results:
            before = plain.result(result.backend)
            assert (result.prompt_token_ids, result.token_ids) != (before.prompt_token_ids, before.token_ids)


async def test_n_gives_several_answers_and_says_where_it_cannot(runner):
    run = await compare(runner, saved(picture()), QUESTION, n=3, temperature=1, max_tokens=12)
    assert [len(result.other_answers) for result in run.results] == [2, 2]
    assert [finding.cause for finding in run.findings] == ["sampling"]
    run = await compare(runner, saved(picture()), QUESTION, n=2)
    assert run.verdict in AGREES, summaries(run)
    assert run.result("vllm").caveats(run.request.decoding)["n"].how == "unsupported"


async def test_a_forced_call_is_no_mismatch_and_the_verdict_says_who_lacked_it(runner):
    image = saved(picture(shape="triangle", place="top right"))
    run = await compare(runner, image, QUESTION, tools=TOOLS, tool_choice="required", max_tokens=24)
    assert run.verdict == "inconclusive", summaries(run)
    assert "transformers answered without tool_choice" in run.result("vllm").verdict_reason


async def test_a_short_video_runs_through_both_with_the_same_frames(runner):
    run = await compare(runner, clip(8, fps=2), QUESTION, max_tokens=12, depth="full")
    assert run.answered
    assert run.verdict in AGREES, summaries(run)
    for result in run.results:
        assert [(one.indices, one.size) for one in result.frames] == [(tuple(range(8)), (56, 56))]


async def test_vllms_two_frames_a_second_are_found_and_proven(runner):
    run = await compare(runner, clip(48, fps=8), QUESTION, max_tokens=12, depth="full")
    (frames,) = run.result("vllm").frames
    assert frames.indices == tuple(range(0, 48, 4))
    finding = run.findings[0]
    assert (finding.cause, finding.status) == ("video", "proven"), summaries(run)
    assert finding.summary == "vLLM gave the model 12 frames of the video, and transformers 48."


@pytest.mark.parametrize("shape", ["square", "circle"])
async def test_an_unstreamed_answer_has_the_evidence_and_the_verdict_of_a_stream(runner, shape):
    request, blobs = ask(saved(picture(shape=shape)), QUESTION)
    runs = [
        await runner.finished((await runner.start(request, blobs, streamed=one)).id) for one in (True, False)
    ]
    stream, whole = (run.result("vllm") for run in runs)
    assert "stream" not in whole.raw_request and whole.provenance == stream.provenance
    for name in ("token_ids", "generated", "prompt", "prompt_token_ids", "pixels", "settings", "verdict"):
        assert getattr(whole, name) == getattr(stream, name), name
    assert runs[1].answer(whole) == runs[0].answer(stream) and runs[1].findings == ()
    assert [step.logprob for step in whole.logprobs] == pytest.approx(
        [s.logprob for s in stream.logprobs], abs=1e-3
    )
