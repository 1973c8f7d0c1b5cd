"""Logprobs from TurboMind's raw logits, since its own logprobs are taken after top-k and penalties.

TurboMind writes each token's logits into one host buffer for the whole answer, and every response holds a
view of all the rows so far. The response for a stop token holds its row alone.
"""

import ctypes
import mmap
import os
import sys
from typing import Any

from ...workers.steps import TOP

_LOGIT_BYTES = 2


def buffer_fits(max_tokens: int, vocabulary_size: int) -> bool:
    """TurboMind reserves the buffer at once, and the system refuses a reservation beyond its memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE if hasattr(os, "sysconf") else 2**33
    return max_tokens * vocabulary_size * _LOGIT_BYTES <= memory / 2


def take_logprobs(logits: Any, ids: list[int]) -> list[dict[int, float]]:
    """For each new token, its own logprob and the likeliest. Their rows cannot be read again."""
    if logits is None or not ids or len(logits) < len(ids):
        return []
    rows, found = logits[-len(ids) :], []
    for row, token in zip(rows, ids, strict=True):
        logprobs = row.float().log_softmax(-1)
        values, tokens = logprobs.topk(min(TOP, len(logprobs)))
        found.append(
            dict(zip(tokens.tolist(), values.tolist(), strict=True)) | {token: float(logprobs[token])}
        )
    _give_back(rows)
    return found


def _give_back(rows: Any) -> None:
    """Return the pages that lie wholly within `rows` to the system: a row is 300 kB at 152,000 tokens."""
    if sys.platform != "linux" or rows.device.type != "cpu" or not rows.is_contiguous():
        return
    start = -(-rows.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (rows.data_ptr() + rows.numel() * rows.element_size()) // mmap.PAGESIZE * mmap.PAGESIZE
    if end > start:
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
