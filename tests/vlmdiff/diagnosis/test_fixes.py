"""A fix follows what the server says of itself, and names nothing that nothing points to."""

from dataclasses import replace

import pytest

from backends.vocabulary import ModelFiles
from tests.backends.chat.scripted import Scripted, hello
from tests.backends.test_setup import llama_cpp, metrics
from tests.support.paths import ROOT
from tests.support.requests import compare
from tests.support.sentences import left_in_english
from vlmdiff.config.file import Config
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.columns import cases
from vlmdiff.diagnosis.explain.findings import findings
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.transforms.overrides import Overrides

TOY = str(ROOT / "tests/support/toy_model")
LANGUAGE = difference("other_logprobs", "text_alone")


@pytest.fixture
def case_of(store):
    async def make(engine, routes=None):
        server = Scripted(hello, engine, routes, model=TOY)
        pool = BackendPool(Config(backends={"it": server.config}), {"it": server.backend}, ModelFiles())
        ((case, _),) = await cases(await compare(Runner(pool, store), "Hi", depth="static"), {}, pool)
        return case

    return make


def explained(case, found, **more):
    (finding,) = findings(case, [Symptom(found, **more)])
    assert finding.fix and left_in_english(finding.fix) == []
    return finding


async def test_weights_are_named_only_when_the_server_says_that_they_are_quantised(case_of):
    coarse, plain = [explained(await case_of("llama.cpp", llama_cpp(n, [])), LANGUAGE) for n in (562, 2000)]
    assert "4.5 bits" in coarse.fix and [one.unquantised for one in coarse.remedies] == ["weights"]
    assert "weights" not in plain.fix and "mmproj" not in plain.fix and "--lora" not in plain.fix
    assert "--cache-type-k" in plain.fix and "--cache-type-k" in plain.remedies[0].remove


async def test_quantised_weights_are_not_blamed_for_a_fault_in_another_place(case_of):
    finding = explained(await case_of("llama.cpp", llama_cpp(562, [])), LANGUAGE, where="kv_cache")
    assert [one.remove for one in finding.remedies] == [("--cache-type-k", "--cache-type-v")]


async def test_a_quantised_cache_is_named_only_when_the_server_has_one(case_of):
    coarse, plain = [explained(await case_of("vllm", metrics(kind)), LANGUAGE) for kind in ("fp8", "auto")]
    assert "fp8" in coarse.fix and "`--kv-cache-dtype auto`" in coarse.fix
    assert "cache" not in plain.fix


async def test_a_setting_that_ollama_takes_from_its_modelfile_is_given_as_that_line(case_of):
    found = difference("non_greedy", "repeats", None, {"repetition_penalty": 1.0}, 3)
    assert explained(await case_of("ollama"), found).fix.endswith(": PARAMETER repeat_penalty 1.0")


async def test_a_system_prompt_is_suggested_only_when_the_count_fits_one(case_of):
    case = await case_of("openai")
    more, one_more, fewer = (difference("prompt_length", "", None, 20, count) for count in (50, 21, 5))
    assert "hidden system prompt" in explained(case, more).fix
    assert not any("system prompt" in explained(case, found).fix for found in (one_more, fewer))
    sent = Conversation(messages=(Message(role="system", content="A"), *case.candidate.conversation.messages))
    case.candidate = replace(case.candidate, conversation=sent)
    assert "system prompt" not in explained(case, more).fix


@pytest.mark.parametrize(("version", "old"), [("0.10.0", True), ("0.32.0+cpu", False), ("0.1.dev7", False)])
async def test_vllm_is_given_the_flags_of_its_release(case_of, version, old):
    case = await case_of("vllm", {"/version": {"version": version}})
    cache = explained(case, difference("stale_cache")).fix
    assert ("--disable-mm-preprocessor-cache" in cache, "--mm-processor-cache-gb" in cache) == (old, not old)
    assert ("upgrade to vLLM 0.11.0" in explained(case, difference("other_grammar")).fix) == old


@pytest.mark.parametrize(
    ("found", "overrides", "named"),
    [
        (difference("image_step", "bgr"), {"images": ["bgr"]}, True),
        (difference("added_system", candidate="Be terse."), {"system": "Be terse."}, True),
        (difference("only_as_sent"), {"images": ["normalise"]}, False),
    ],
)
async def test_an_override_is_named_as_the_cause_unless_it_is_the_cure(case_of, found, overrides, named):
    case = await case_of("vllm")
    candidate = replace(case.candidate, result=case.result.replace(config={"overrides": overrides}))
    finding = explained(replace(case, candidate=candidate), found, repair=Overrides(**overrides))
    assert finding.fix.startswith("This backend's config sets overrides.") == named


async def test_an_override_that_the_reference_has_too_is_not_named(case_of):
    case = await case_of("vllm")
    result = case.result.replace(config={"overrides": {"images": ["normalise"]}})
    both = {role: replace(case.candidate, result=result) for role in ("candidate", "reference")}
    assert "overrides" not in explained(replace(case, **both), difference("resize_filter")).fix


async def test_the_references_own_override_is_named_when_it_is_the_cause(case_of):
    case, swap = await case_of("vllm"), {"images": ["bgr"]}
    reference = replace(case.candidate, result=case.result.replace(config={"overrides": swap}))
    found = difference("reference_image_step", "bgr")
    finding = explained(replace(case, reference=reference), found, repair=Overrides(**swap))
    assert finding.fix.startswith("This backend's config sets overrides.images")
