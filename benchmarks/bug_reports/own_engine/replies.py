"""One answer in two views: OpenAI's chat completions, and what a script backend gives."""

import base64
import os
from collections.abc import Iterator

import torch

from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.engine import Answer
from benchmarks.bug_reports.own_engine.toy import Json, Tensor

HEADER = {"id": "chatcmpl-0", "created": 0, "model": "toy"}


def _token(token: int, row: Tensor, habit: str) -> Json:
    raw, logprob = toy.token_bytes(token), float(row[token])
    logprob = round(logprob, 3) if habit == "rounded logprobs" else logprob
    return {"token": raw.decode(errors="replace"), "bytes": list(raw), "logprob": logprob}


def _logprobs(answer: Answer, body: Json, habit: str, start: int, end: int) -> Json | None:
    if not body.get("logprobs") or habit == "no logprobs":
        return None
    entries = []
    for token, row in zip(answer.ids[start:end], answer.logprobs[start:end], strict=True):
        top = [_token(i, row, habit) for i in row.topk(body.get("top_logprobs") or 0).indices.tolist()]
        if not (token == toy.END and habit == "no end token"):
            entries.append(_token(token, row, habit) | {"top_logprobs": top})
    return {"content": entries}


def _usage(answer: Answer) -> Json:
    read, written = len(answer.prompt_ids), len(answer.ids)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def whole(answer: Answer, body: Json, habit: str) -> Json:
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": answer.text},
        "logprobs": _logprobs(answer, body, habit, 0, len(answer.ids)),
        "finish_reason": answer.finish,
    }
    return HEADER | {"object": "chat.completion", "choices": [choice], "usage": _usage(answer)}


def chunks(answer: Answer, body: Json, habit: str) -> Iterator[Json]:
    """Text that a later token would change, such as the start of a stop string, is held back."""
    header = HEADER | {"object": "chat.completion.chunk"}
    size, sent = 3 if habit == "bursts" else 1, 0
    yield header | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]}
    for start in range(0, len(answer.ids), size):
        end = min(start + size, len(answer.ids))
        safe = max(sent, len(os.path.commonprefix([answer.texts[end - 1], answer.text])))  # noqa: RUF071
        choice = {
            "index": 0,
            "delta": {"content": answer.text[sent:safe]},
            "logprobs": _logprobs(answer, body, habit, start, end),
            "finish_reason": answer.finish if end == len(answer.ids) else None,
        }
        sent = safe
        yield header | {"choices": [choice]}
    if habit != "no usage":
        yield header | {"choices": [], "usage": _usage(answer)}


def full(answer: Answer) -> Json:
    reply: Json = {
        "text": answer.text,
        "token_ids": answer.ids,
        "logprobs": [
            [(i, float(row[i])) for i in (token, *row.topk(5).indices.tolist())]
            for token, row in zip(answer.ids, answer.logprobs, strict=True)
        ],
        "finish_reason": answer.finish,
        "stop_reason": answer.stopped_by,
        "prompt": answer.prompt,
        "prompt_token_ids": answer.prompt_ids,
    }
    if answer.pixels:
        reply["pixel_values"] = base64.b64encode(torch.cat(answer.pixels).numpy().tobytes()).decode()
        reply["image_grid_thw"] = answer.grids
        reply["image_processor"] = toy.processor().image_processor.to_dict() | answer.image_options
    return reply
