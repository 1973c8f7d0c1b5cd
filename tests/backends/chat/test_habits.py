"""What servers do to a request or a reply that is no fault of their model."""

import asyncio
import itertools

import httpx
import pytest

from tests.backends.chat.scripted import Scripted, chunk, finish, hello, refusal, stream, token
from tests.support.vocabularies import byte_fallback

LISTED_SYSTEM = {"system": ("Be ", "brief.")}


def tokens(*entries):
    return {"content": [entry for one in entries for entry in one["content"]]}


async def test_an_empty_stop_list_is_not_sent():
    server = Scripted(lambda body: refusal("Oops", 500) if body.get("stop") == [] else hello())
    assert not (await server.answer()).notes
    assert len(server.bodies) == 1


async def test_a_crash_costs_only_what_is_optional_and_its_words_are_shown():
    server = Scripted(lambda body: refusal("KeyError: 7", 500) if "logprobs" in body else hello())
    result = await server.answer(stop=("x",))
    assert server.bodies[-1].keys() >= {"temperature", "max_tokens", "stop"}
    assert "KeyError: 7" in result.withheld["logprobs"]
    assert any("sent again without" in note and "logprobs" in note for note in result.notes)


async def test_one_crash_is_blamed_on_no_field():
    replies = [refusal("Oops", 500), hello()]
    server = Scripted(lambda _: replies.pop(0))
    assert not (await server.answer()).notes
    assert server.bodies[0] == server.bodies[1]


async def test_a_403_to_logprobs_is_asked_again_without_them():
    said = "You are not allowed to request logprobs from this model"
    server = Scripted(lambda body: refusal(said, 403) if "logprobs" in body else hello())
    assert said in (await server.answer()).withheld["logprobs"]


async def test_a_403_that_names_no_evidence_is_an_error():
    server = Scripted(lambda _: refusal("Your key may not use this temperature", 403))
    assert "forbids" in (await server.result()).error
    assert len(server.bodies) == 1


def asserts_on(fails):
    """As ms-swift does: a stream breaks off after its headers, and only a whole reply has the reason."""

    def reply(body):
        if not fails(body):
            return hello()
        return stream(httpx.RemoteProtocolError("cut")) if body.get("stream") else refusal("assert in encode")

    return Scripted(reply)


async def test_a_list_form_system_message_that_fails_is_sent_as_a_string_and_said_so():
    server = asserts_on(lambda body: isinstance(body["messages"][0]["content"], list))
    result = await server.answer(**LISTED_SYSTEM)
    assert result.raw_request == server.bodies[-1]
    assert result.raw_request["messages"][0]["content"] == "Be brief."
    assert result.raw_request["stream"]
    (note,) = result.notes
    assert "as a string" in note
    assert "assert in encode" in note


async def test_a_stream_that_breaks_off_at_once_is_explained_in_the_servers_words():
    server = asserts_on(lambda _: True)
    result = await server.result(**LISTED_SYSTEM)
    assert result.error == "The server refused the request: assert in encode."
    assert result.raw_request == server.bodies[0]


async def test_rivals_that_are_copied_across_a_chunk_are_left_out(toy):
    rivals = [(" red", -0.1), (" blue", -3)]
    both = tokens(token(" red", -0.1, rivals), token(" square", -0.2, rivals))
    server = Scripted(lambda _: stream(chunk(" red square", logprobs=both), finish()), model=str(toy))
    first, second = (await server.answer()).logprobs
    assert (len(first.top), second.top, second.logprob) == (2, (), -0.2)


@pytest.mark.parametrize(
    ("middle", "ending"),
    [
        (" red", finish()),
        (" red", finish(completion_tokens=3)),
        ("", finish("length", completion_tokens=3)),
        ("", finish(completion_tokens=4)),
    ],
)
async def test_one_missing_entry_withholds_the_tokens(toy, middle, ending):
    pieces = chunk("A", logprobs=token("A")), chunk(middle), chunk(" square", logprobs=token(" square"))
    result = await Scripted(lambda _: stream(*pieces, ending), model=str(toy)).answer(max_tokens=3)
    assert (result.token_ids, result.logprobs) == (None, None)
    assert "only 2 of its" in result.withheld["logprobs"]


async def test_a_missing_end_token_is_no_gap(toy):
    pieces = chunk("A", logprobs=token("A")), finish(completion_tokens=2)
    assert len((await Scripted(lambda _: stream(*pieces), model=str(toy)).answer()).logprobs) == 1


async def test_stripped_spaces_are_put_back_from_the_text(tmp_path):
    ids = byte_fallback(tmp_path).get_vocab()
    entries = token("一"), token("b", rivals=[("b", -0.5), ("c", -1), ("一", -2)]), token("b")
    server = Scripted(
        lambda _: stream(chunk("一 bb", logprobs=tokens(*entries)), finish()), model=str(tmp_path)
    )
    result = await server.answer()
    assert result.token_ids == (ids["一"], ids["▁b"], ids["b"])
    assert result.logprobs[1].top == ((ids["▁b"], -0.5), (ids["一"], -2))  # "c" could be either token


async def test_a_stripped_space_that_the_text_does_not_settle_withholds_the_tokens(tmp_path):
    byte_fallback(tmp_path)
    server = Scripted(lambda _: stream(chunk("b", logprobs=token("b")), finish()), model=str(tmp_path))
    assert "without their spaces" in (await server.answer()).withheld["logprobs"]


@pytest.mark.parametrize("more", [{}, {"token_ids": [1]}])
async def test_a_server_that_ignores_max_tokens_is_cut_off(more):
    async def endless():
        for piece in itertools.repeat(chunk(" and", **more)):
            yield piece

    result = await Scripted(lambda _: httpx.Response(200, content=endless())).answer(max_tokens=8)
    assert (result.finish_reason, result.support["max_tokens"].how) == ("length", "unsupported")
    assert 8 < len(result.text.split()) < 200


@pytest.mark.parametrize(("texts", "pause"), [(["word " * 50], 0.02), (["word "] * 50, 0)])
async def test_an_answer_that_comes_in_one_burst_has_no_rate(texts, pause):
    async def body():
        yield b"".join(map(chunk, texts))
        await asyncio.sleep(pause)
        yield finish(completion_tokens=50)

    result = await Scripted(lambda _: httpx.Response(200, content=body())).answer()
    assert result.timings.total
    assert result.timings.tokens_per_second is None
