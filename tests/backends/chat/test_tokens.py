"""Token IDs and logprobs: the server's own where it gives them, else mapped back and labelled so."""

import json

import pytest

from tests.backends.chat.scripted import Scripted, chunk, finish, stream, token


@pytest.fixture(scope="module")
def ids(toy):
    """The vocabulary file's own spelling of each token."""
    return json.loads((toy / "tokenizer.json").read_text("utf-8"))["model"]["vocab"]


async def answer(*pieces, engine="openai", usage=None, routes=None, model=None, **decoding):
    server = Scripted(
        lambda _: stream(*pieces, finish(**usage or {})), engine, routes, model=model and str(model)
    )
    return await server.answer(**decoding)


async def test_token_bytes_are_mapped_to_ids_and_labelled_reconstructed(toy, ids):
    result = await answer(
        chunk(" red", logprobs=token(" red", rivals=[(" red", -0.5), (" blue", -2)])),
        chunk("", logprobs=token(b"\xc3")),
        chunk("é", logprobs=token(b"\xa9")),
        model=toy,
    )
    assert result.token_ids == (ids["Ġred"], ids["Ã"], ids["©"])
    assert result.logprobs[0].top == ((ids["Ġred"], -0.5), (ids["Ġblue"], -2))
    assert (result.source("token_ids"), result.source("logprobs")) == ("reconstructed", "engine")


@pytest.mark.parametrize("piece", [" giraffe", "\ufffd", ""])
async def test_a_token_that_the_vocabulary_cannot_name_keeps_only_its_text(toy, piece):
    result = await answer(chunk("x", logprobs=token(piece)), model=toy)
    assert result.token_ids[0] < 0
    assert result.pieces[result.token_ids[0]] == piece


async def test_ids_beside_the_tokens_are_the_servers_own():
    result = await answer(chunk("a", logprobs=token("a", id=41)))
    assert (result.token_ids, result.source("token_ids"), result.pieces) == ((41,), "engine", {41: "a"})


@pytest.mark.parametrize(
    ("logprob", "rivals", "order"),
    [
        (-9, [("z", -9), ("a", -1), ("b", -2), ("c", -3), ("d", -4), ("e", -5)], "abcde"),  # vLLM
        (-2.5, [("a", -1), ("b", -2), ("c", -3), ("d", -4)], "abzcd"),  # LMDeploy
        (-1, [("a", -1), ("z", -1), ("b", float("-inf"))], "zab"),  # a tie must not look like a penalty
    ],
)
async def test_the_likeliest_tokens_come_best_first_with_the_chosen_at_its_rank(logprob, rivals, order):
    result = await answer(chunk("z", logprobs=token("z", logprob, rivals)))
    (step,) = result.logprobs
    assert "".join(result.pieces[candidate] for candidate, _ in step.top) == order
    assert (result.pieces[step.id], step.logprob) == ("z", logprob)


@pytest.mark.parametrize(
    ("pieces", "says"),
    [
        ([chunk("a", token_ids=[1], logprobs=token("a", 14.5, [("b", 3.0)]))], "logits"),
        ([chunk("a", token_ids=[1], logprobs=token("a", 0.0, [("b", -9999.0)]))], "after top-k"),
        ([chunk("a", token_ids=[1], logprobs=token("a")), chunk("b", token_ids=[2])], "only some"),
    ],
)
async def test_logprobs_that_would_mislead_a_replay_are_withheld(pieces, says):
    result = await answer(*pieces)
    assert (result.logprobs, result.source("logprobs")) == (None, "unavailable")
    assert says in result.withheld["logprobs"]
    assert result.seen("token_ids")


async def test_tokens_with_gaps_are_withheld():
    result = await answer(chunk("a", logprobs=token("a")), chunk("b c d"), usage={"completion_tokens": 4})
    assert (result.text, result.token_ids, result.logprobs) == ("ab c d", None, None)
    assert "1 of its 4" in result.withheld["token_ids"]


async def test_a_hidden_length_cap_is_reported():
    result = await Scripted(lambda _: stream(chunk("a"), finish("length", completion_tokens=16))).answer()
    assert result.support["max_tokens"].how == "different"
    assert "16 tokens" in result.support["max_tokens"].note


async def test_lmdeploys_candidates_are_read_as_vocabulary_spellings(toy, ids):
    logprobs = token("A", -0.5, [("Ġred", -1), ("é", -2)])
    result = await answer(chunk("A", output_ids=[ids["A"]], logprobs=logprobs), engine="lmdeploy", model=toy)
    assert [candidate for candidate, _ in result.logprobs[0].top] == [ids["A"], ids["Ġred"], ids["é"]]


@pytest.mark.parametrize(("pytorch", "source"), [(True, "engine"), (False, "unavailable")])
async def test_sampled_logprobs_are_taken_only_from_lmdeploys_pytorch_engine(pytorch, source):
    routes = {"/distserve/engine_info": "{}"} if pytorch else {}
    piece = chunk("a", output_ids=[1], logprobs=token("a", rivals=[("b", -2)]))
    assert (await answer(piece, engine="lmdeploy", routes=routes, temperature=0.5)).source(
        "logprobs"
    ) == source


@pytest.mark.parametrize("by", ["stop", "stop_token_ids"])
async def test_lmdeploy_is_cut_inside_a_chunk_of_several_tokens(toy, ids, by):
    said = [ids[spelling] for spelling in ("A", "Ġred", "Ġsquare", "Ġat", "Ġthe")]
    stop = {"stop": (" square",), "stop_token_ids": (ids["Ġsquare"],)}[by]
    pieces = chunk("A", output_ids=said[:1]), chunk(" red square at the", output_ids=said[1:]), chunk(" top")
    result = await answer(*pieces, engine="lmdeploy", model=toy, **{by: stop})
    assert (result.text, list(result.token_ids), result.stop_reason) == ("A red", said[:3], stop[0])
