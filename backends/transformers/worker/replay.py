"""Scoring a given answer in one forward pass, with the logits of a few tokens in memory at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from ...workers.server import Json
from ...workers.steps import LOWEST_LOGPROB, TOP

MOST_LOGITS = 2**25
Computing = Callable[[], AbstractContextManager[Any]]
"""Makes the context in which the model runs."""


def _finite(logprobs: Any) -> Any:
    return logprobs.nan_to_num_(LOWEST_LOGPROB).clamp_(min=LOWEST_LOGPROB)


def step(logprobs: Any, token: int) -> list[Any]:
    values, ids = _finite(logprobs).topk(TOP)
    return [token, logprobs[token].item(), list(zip(ids.tolist(), values.tolist(), strict=True))]


def replay(model: Any, inputs: Json, request: Json, computing: Computing) -> list[Any]:
    """For each forced token: its step, the logprobs of its candidates, and the log of the normaliser."""
    asked, scored = zip(request["token_ids"], request["candidates"], strict=True), []
    for logits in _logits(model, inputs, len(request["token_ids"]), computing):
        normalisers = logits.float().logsumexp(-1, keepdim=True)
        table = _finite(logits - normalisers)
        tops = zip(*(side.tolist() for side in reversed(table.topk(TOP))), strict=True)
        rows = zip(table.cpu().numpy(), tops, normalisers.nan_to_num().ravel().tolist(), strict=True)
        for (row, top, normaliser), (token, candidates) in zip(rows, asked, strict=False):
            pairs = [
                (candidate, float(row[candidate])) for candidate in candidates if 0 <= candidate < len(row)
            ]
            scored.append([[token, float(row[token]), list(zip(*top, strict=True))], pairs, normaliser])
    return scored


def _logits(model: Any, inputs: Json, count: int, computing: Computing) -> Iterator[Any]:
    """Those of the last `count` positions, in parts.

    The head's input is kept. Each later part of it goes to the head during a forward pass of one token, so
    that whatever the model does after its head, such as capping or scaling, is done to every part.
    """
    embedding, waiting = model.get_input_embeddings(), list[Any]()
    rows = max(1, MOST_LOGITS // embedding.num_embeddings)

    def next_part(_: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not waiting:
            waiting.extend(args[0][:, -count:].split(rows, 1))
        return (waiting.pop(0), *args[1:])

    def forward(given: Json) -> Any:
        with computing():
            return model(**given | {"use_cache": False, "return_dict": True}).logits[0, -count:]

    head = model.get_output_embeddings()
    hook = head.register_forward_pre_hook(next_part) if head is not None else None
    try:
        yield forward(inputs)
        one = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        while waiting:
            yield forward({"input_ids": one, "attention_mask": one + 1})
    finally:
        if hook:
            hook.remove()


def extended(model: Any, tensors: Json, tokens: list[int], scale: float = 1.0) -> Json:
    """The inputs with `tokens` after the prompt, and every per-token tensor grown to match.

    `scale` is the factor on a token's embedding, where the prompt comes as embeddings.
    """
    name = "inputs_embeds" if tensors.get("inputs_embeds") is not None else "input_ids"
    prompt = tensors[name]
    answer = torch.tensor([tokens], dtype=torch.long, device=prompt.device)
    if name == "inputs_embeds":
        answer = model.get_input_embeddings()(answer) * scale
    grown = tensors | {name: torch.cat([prompt, answer.to(prompt)], 1)}
    for other, tensor in tensors.items():
        per_token = torch.is_tensor(tensor) and tensor.shape[:2] == prompt.shape[:2]
        if per_token and other != name and not other.startswith(("pixel", "image")):
            tail = tensor[:, -1:].repeat_interleave(len(tokens), 1)
            if other == "position_ids":
                tail = tail + torch.arange(1, len(tokens) + 1, device=tail.device)
            marks_images = other.endswith(("token_type_ids", "im_mask"))
            grown[other] = torch.cat([tensor, torch.zeros_like(tail) if marks_images else tail], 1)
    return grown
