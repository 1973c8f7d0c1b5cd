"""Views of one buffer, cut as lmdeploy/turbomind/turbomind.py and serve/core/async_engine.py cut them."""

import math
import sys

import psutil
import pytest
import torch

from backends.lmdeploy.worker.logits import buffer_fits, take_logprobs


def test_each_token_gets_the_logprobs_of_its_own_row_however_many_come_at_once():
    buffer = torch.zeros(5, 9000, dtype=torch.bfloat16)
    for position in range(4):
        buffer[position, position] = 9
    likely, other = 9 - math.log(math.exp(9) + 8999), -math.log(math.exp(9) + 8999)
    responses = [(buffer[:1], [0]), (buffer[:3], [1, 8000]), (buffer[:3], []), (buffer[:4][-1:], [3])]
    found = [logprobs for logits, ids in responses for logprobs in take_logprobs(logits, ids)]
    assert [max(logprobs, key=logprobs.get) for logprobs in found] == [0, 1, 2, 3]
    assert [max(logprobs.values()) for logprobs in found] == pytest.approx([likely] * 4, abs=1e-4)
    assert found[2][8000] == pytest.approx(other, abs=1e-4)


def test_a_response_with_too_few_rows_gives_none():
    assert take_logprobs(None, [1]) == take_logprobs(torch.zeros(1, 9), [1, 2]) == []


@pytest.mark.skipif(sys.platform != "linux", reason="TurboMind's buffer is given back on Linux only")
def test_memory_does_not_grow_with_the_answer():
    buffer, before = torch.empty(150, 152_064, dtype=torch.bfloat16), psutil.Process().memory_info().rss
    for position in range(150):
        buffer[position] = 1
        take_logprobs(buffer[: position + 1], [7])
    assert psutil.Process().memory_info().rss - before < buffer.nbytes / 2


def test_a_buffer_beyond_the_machines_memory_is_not_asked_for():
    assert buffer_fits(512, 152_064) and not buffer_fits(10**8, 152_064)
