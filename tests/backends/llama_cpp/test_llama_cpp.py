"""What a real llama.cpp cannot be made to do on demand. tests/engines/servers/ runs the real one."""

import httpx
import pytest

from tests.backends.chat.scripted import Scripted, chunk, finish, stream, token

USED = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0, "repeat_penalty": 1.0, "max_tokens": 256}
USED |= {"presence_penalty": 0.0, "frequency_penalty": 0.0, "dry_multiplier": 0.0}


def slot(task, count=2, **changes):
    return {"id_task": task, "params": USED | changes, "next_token": [{"n_decoded": count}]}


def llama_cpp(whole=None, count=2, **routes):
    def reply(body):
        if not body["stream"]:
            return httpx.Response(200, json={"choices": [whole], "usage": {"completion_tokens": count}})
        ending = finish(prompt_tokens=2, completion_tokens=count)
        return stream(chunk("A", logprobs=token("A", id=41)), ending)

    return Scripted(reply, "llama.cpp", {f"/{name.replace('_', '-')}": one for name, one in routes.items()})


async def test_another_requests_slot_is_not_taken_for_this_ones():
    others = [slot(9, temperature=0.8), slot(8, count=5), {"id": 2}]
    busy, found = [await llama_cpp(slots=slots).answer() for slots in (others, [*others, slot(7)])]
    assert (busy.settings, "busy" in busy.withheld["settings"]) == (None, True)
    assert found.settings["temperature"] == 0


async def test_a_sampler_that_the_servers_flags_add_is_noted():
    result = await llama_cpp(slots=[slot(1, dry_multiplier=0.8)]).answer()
    assert result.notes == ("The server's flags add dry_multiplier=0.8.",)


@pytest.mark.parametrize("reply", [None, [], {"prompt": 7}, {"other": ""}])
async def test_routes_that_are_hidden_or_garbled_cost_only_their_evidence(reply):
    result = await llama_cpp(apply_template=reply, slots=reply and [reply]).answer()
    assert (result.text, result.prompt, result.settings) == ("A", None, None)
    assert all(result.withheld[piece] for piece in ("prompt", "prompt_token_ids", "settings"))


async def test_ids_that_are_not_as_many_as_it_read_are_withheld():
    result = await llama_cpp(apply_template={"prompt": "a b c"}, tokenize={"tokens": [1, 2, 3]}).answer()
    assert (result.seen("prompt"), result.prompt_token_ids) == (True, None)
    assert "showed 3 IDs, and counted 2" in result.withheld["prompt_token_ids"]


async def test_the_tokens_of_another_answer_do_not_fill_a_gap():
    entries = [token("B", id=42)["content"][0]] * 3
    other = {"message": {"content": "BBB"}, "logprobs": {"content": entries}, "finish_reason": "stop"}
    result = await llama_cpp(other, count=3).answer()
    assert (result.text, result.token_ids) == ("A", None)
    assert "only 1 of its 3" in result.withheld["token_ids"]
