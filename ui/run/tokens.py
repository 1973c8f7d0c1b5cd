"""Tokens as chips: one small labelled box for each."""

import math
from typing import NamedTuple

from ui.run.text import Difference, visible, walk
from vlmdiff.diff.alignment import changes, prompt_spans, same_model
from vlmdiff.diff.divergence import divergent_token
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Step

BLOCK = 400
"""Chips come in blocks, most of them closed, so that a long prompt costs the browser no layout."""


class Chip(NamedTuple):
    text: str
    id: str
    position: int
    mark: Difference = "same"
    kind: str = ""
    first: bool = False
    top: str = ""
    outlier: bool = False


class Block(NamedTuple):
    chips: list[Chip]
    open: bool
    differs: bool


def in_blocks(chips: list[Chip]) -> list[Block]:
    groups = (chips[start : start + BLOCK] for start in range(0, len(chips), BLOCK))
    return [
        Block(
            group,
            index == 0 or any(c.first or c.outlier for c in group),
            any(c.mark != "same" or c.outlier for c in group),
        )
        for index, group in enumerate(groups)
    ]


def prompt_chips(reference: Result, result: Result) -> list[Chip]:
    actual = prompt_spans(result)
    expected = (
        prompt_spans(reference) if reference.prompt_token_ids and same_model(reference, result) else actual
    )
    chips: list[Chip] = []
    position, diverged = 1, False
    for mark, part in walk(
        changes([span.key for span in expected], [span.key for span in actual]), len(actual)
    ):
        owner, spans = (reference, expected) if mark == "missing" else (result, actual)
        for span in spans[part]:
            text = f"image × {span.length:,}" if span.image else _piece(owner, span.id)
            kind = "image" if span.image else "special" if span.id in owner.special_ids else ""
            chips.append(
                Chip(text, str(span.id), position, mark, kind, first=mark != "same" and not diverged)
            )
            diverged |= mark != "same"
            position += 0 if mark == "missing" else span.length
    return chips


def output_chips(reference: Result, result: Result, others: tuple[Result, ...]) -> list[Chip]:
    """Only the divergence and the outliers are marked, because later tokens follow different prefixes."""
    candidates = others if result is reference else (result,)
    divergence = min(
        (at for one in candidates if (at := divergent_token(reference, one)) is not None), default=None
    )
    steps = result.logprobs or ()
    tokens = result.token_ids or tuple(step.id for step in steps)
    outliers = set(result.drift.outliers if result.drift else ())
    return [
        Chip(
            _piece(result, token),
            str(token) if token >= 0 else "?",
            at + 1,
            "extra" if at == divergence else "same",
            "special" if token in result.special_ids else "",
            first=at == divergence,
            top=_top(result, steps[at]) if at < len(steps) and steps[at].id == token else "",
            outlier=at in outliers,
        )
        for at, token in enumerate(tokens)
    ]


def _piece(result: Result, token: int) -> str:
    return visible(result.pieces.get(token, "")) or "∅"


def _top(result: Result, step: Step) -> str:
    ranked = dict(step.top) | {step.id: step.logprob}
    return "\n".join(
        f"{'▸' if token == step.id else ' '} {math.exp(min(value, 0)):6.1%} {value:8.4f}  "
        f"{_piece(result, token)}{f'  ({token})' if token >= 0 else ''}"
        for token, value in ranked.items()
    )
