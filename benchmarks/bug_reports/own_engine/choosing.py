"""From logits to one token: penalties, a JSON grammar and sampling."""

import functools
import json
from typing import Any

import llguidance
import llguidance.hf
import torch

from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.settings import Settings
from benchmarks.bug_reports.own_engine.toy import Json, Tensor


def penalise(logits: Tensor, prompt: list[int], answer: list[int], settings: Settings) -> Tensor:
    scores, seen, penalty = logits.clone(), list({*prompt, *answer}), settings.repetition_penalty
    scores[seen] = torch.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    counts = torch.bincount(torch.tensor(answer, dtype=torch.long), minlength=len(scores))
    return scores - settings.frequency_penalty * counts - settings.presence_penalty * (counts > 0)


def pick(scores: Tensor, settings: Settings, dice: Any) -> int:
    if settings.temperature == 0:
        return int(scores.argmax())
    chances, order = (scores / settings.temperature).softmax(-1).sort(descending=True, stable=True)
    if settings.top_k > 0:
        chances = chances[: settings.top_k] / chances[: settings.top_k].sum()
    kept = (chances.cumsum(0) - chances < settings.top_p) & (chances >= settings.min_p * chances[0])
    return int(order[torch.multinomial(chances * kept, 1, generator=dice)])


@functools.cache
def _vocabulary() -> Any:
    return llguidance.hf.from_tokenizer(toy.processor().tokenizer)


class Grammar:
    def __init__(self, schema: Json) -> None:
        rules = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))
        self.matcher = llguidance.LLMatcher(_vocabulary(), rules, log_level=0)

    def restrict(self, scores: Tensor, answer: list[int]) -> Tensor:
        """Call it once for each token."""
        if answer:
            self.matcher.consume_token(answer[-1])
        allowed = torch.tensor(list(self.matcher.compute_logit_bias()))[: len(scores)]
        return scores.masked_fill(allowed == 0, -torch.inf)
